#include "support/reference/collectives.h"

#include <math.h>
#include <string.h>

#include "csrc/base/arithmetic.h"

// How many rows a tensor has.
typedef enum { PART, ALL_PARTS, PART_ON_ROOT, ALL_PARTS_ON_ROOT, OWNED_ROWS } extent;

static const struct {
  const char *name;
  extent input, output;
} kinds[REF_KINDS] = {
    [REF_ALL_REDUCE] = {"all_reduce", PART, PART},
    [REF_REDUCE_SCATTER] = {"reduce_scatter", ALL_PARTS, PART},
    [REF_REDUCE] = {"reduce", PART, PART_ON_ROOT},
    [REF_ALL_GATHER] = {"all_gather", PART, ALL_PARTS},
    [REF_BROADCAST] = {"broadcast", PART_ON_ROOT, PART},
    [REF_ALL_TO_ALL] = {"all_to_all", ALL_PARTS, ALL_PARTS},
    [REF_GATHER] = {"gather", PART, ALL_PARTS_ON_ROOT},
    [REF_SCATTER] = {"scatter", ALL_PARTS_ON_ROOT, PART},
    [REF_ALL_GATHER_ROWS] = {"all_gather_rows", OWNED_ROWS, PART},
};

static bool is_on_root(extent rows) { return rows == PART_ON_ROOT || rows == ALL_PARTS_ON_ROOT; }
static bool has_all_parts(extent rows) { return rows == ALL_PARTS || rows == ALL_PARTS_ON_ROOT; }

const char *ref_kind_name(ref_kind kind) { return kinds[kind].name; }
bool ref_reduces(ref_kind kind) { return kind <= REF_REDUCE; }
bool ref_is_float(allsum_dtype dtype) { return dtype <= ALLSUM_FLOAT32; }

bool ref_has_root(ref_kind kind) {
  return is_on_root(kinds[kind].input) || is_on_root(kinds[kind].output);
}

static size_t first_owned_row(const ref_collective *call, int rank) {
  size_t size = (size_t)call->size;
  size_t first = CEIL_DIV(call->tokens, size) * (size_t)rank;
  return first < call->tokens ? first : call->tokens;
}

static size_t count_rows(const ref_collective *call, int rank, extent rows) {
  if (rows == OWNED_ROWS) return first_owned_row(call, rank + 1) - first_owned_row(call, rank);
  if (is_on_root(rows) && rank != call->root) return 0;
  return has_all_parts(rows) ? call->tokens * (size_t)call->size : call->tokens;
}

size_t ref_input_rows(const ref_collective *call, int rank) {
  return count_rows(call, rank, kinds[call->kind].input);
}

size_t ref_output_rows(const ref_collective *call, int rank) {
  return count_rows(call, rank, kinds[call->kind].output);
}

size_t ref_own_row(const ref_collective *call, int rank) {
  if (call->kind == REF_ALL_GATHER_ROWS) return first_owned_row(call, rank);
  bool alike = has_all_parts(kinds[call->kind].input) == has_all_parts(kinds[call->kind].output);
  return alike ? 0 : call->tokens * (size_t)rank;
}

// ---- Reductions ---------------------------------------------------------------------------------

static bool is_less(float a, float b) { return a < b || (a == b && signbit(a) && !signbit(b)); }

static float combine_floats(allsum_op op, float a, float b) {
  if (op == ALLSUM_MIN) return isnan(a) || is_less(b, a) ? b : a;
  if (op == ALLSUM_MAX) return isnan(a) || is_less(a, b) ? b : a;
  return op == ALLSUM_PROD ? a * b : a + b;
}

static float reduce_floats(const ref_collective *call, const void *const *inputs, size_t index) {
  float result = ref_get(call->dtype, inputs[0], index);
  for (int rank = 1; rank < call->size; rank++) {
    result = combine_floats(call->op, result, ref_get(call->dtype, inputs[rank], index));
  }
  return call->op == ALLSUM_AVG ? result / (float)call->size : result;
}

static int64_t get_integer(allsum_dtype dtype, const void *array, size_t index) {
  return dtype == ALLSUM_INT32 ? ((const int32_t *)array)[index] : ((const int64_t *)array)[index];
}

static int64_t combine_integers(allsum_op op, int64_t a, int64_t b) {
  if (op == ALLSUM_MIN) return b < a ? b : a;
  if (op == ALLSUM_MAX) return a < b ? b : a;
  return (int64_t)(op == ALLSUM_PROD ? (uint64_t)a * (uint64_t)b : (uint64_t)a + (uint64_t)b);
}

static int64_t reduce_integers(const ref_collective *call, const void *const *inputs,
                               size_t index) {
  int64_t result = get_integer(call->dtype, inputs[0], index);
  for (int rank = 1; rank < call->size; rank++) {
    result = combine_integers(call->op, result, get_integer(call->dtype, inputs[rank], index));
  }
  if (call->dtype == ALLSUM_INT32) result = (int32_t)result;  // wraps before it is divided
  return call->op == ALLSUM_AVG ? result / call->size : result;
}

static void reduce(const ref_collective *call, int rank, const void *const *inputs, void *output) {
  size_t first = ref_own_row(call, rank) * call->hidden;
  size_t count = ref_output_rows(call, rank) * call->hidden;
  for (size_t i = 0; i < count; i++) {
    if (ref_is_float(call->dtype)) {
      ref_set(call->dtype, output, i, reduce_floats(call, inputs, first + i));
    } else if (call->dtype == ALLSUM_INT32) {
      ((int32_t *)output)[i] = (int32_t)reduce_integers(call, inputs, first + i);
    } else {
      ((int64_t *)output)[i] = reduce_integers(call, inputs, first + i);
    }
  }
}

// ---- Moves --------------------------------------------------------------------------------------

// Each rank that has an input sends it, or the receiver's part of it. They arrive in rank order.
static void move(const ref_collective *call, int rank, const void *const *inputs, char *output) {
  size_t row_bytes = call->hidden * ref_element_bytes(call->dtype);
  bool in_parts = has_all_parts(kinds[call->kind].input);
  size_t first = in_parts ? call->tokens * (size_t)rank : 0;
  for (int sender = 0; sender < call->size; sender++) {
    size_t rows = ref_input_rows(call, sender);
    if (rows == 0) continue;
    size_t bytes = (in_parts ? call->tokens : rows) * row_bytes;
    memcpy(output, (const char *)inputs[sender] + first * row_bytes, bytes);
    output += bytes;
  }
}

void ref_collect(const ref_collective *call, int rank, const void *const *inputs, void *output) {
  if (ref_output_rows(call, rank) == 0) return;
  if (ref_reduces(call->kind)) {
    reduce(call, rank, inputs, output);
  } else {
    move(call, rank, inputs, output);
  }
}
