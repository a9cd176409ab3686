#include "python/native/options.h"

enum { FIELD_BITS = 4, FIELD_MASK = 15 };
enum { FLAGS, ALGORITHM, TRANSFER, COMPRESSION, FIELDS };

// Bit n of a field stands for the value n + 1 of its enum, so that two choices show as two bits.
static int choice_in(op_call *call, uint64_t options, int field, const char *name) {
  int bits = (int)(options >> field * FIELD_BITS & FIELD_MASK);
  if (bits & (bits - 1)) refuse(call, "options names more than one %s", name);
  return __builtin_ffs(bits);
}

void read_options(op_call *call, int index, allsum_args *args) {
  uint64_t options = (uint64_t)call->stack[index].integer;
  if (options >> FIELDS * FIELD_BITS) {
    refuse(call, "options is %#zx, which has unknown bits", (size_t)options);
  }
  args->flags = options & FIELD_MASK;
  args->algorithm = (allsum_algorithm)choice_in(call, options, ALGORITHM, "algorithm");
  args->transfer = (allsum_transfer)choice_in(call, options, TRANSFER, "transfer");
  args->compression = (allsum_compression)choice_in(call, options, COMPRESSION, "compression");
}
