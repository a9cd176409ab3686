// The NCCL shim's seam on the simulator: the stand-in NCCL.
#include <stdlib.h>

#include "csrc/nccl_shim/nccl_symbols.h"
#include "tests/nccl_shim/fixture.h"
#include "tests/nccl_shim/stand_in.h"

void *shim_nccl_symbol(const char *name) { return stand_in_symbol(name); }

bool shim_is_nccl_code(const void *address) {
  (void)address;
  return stand_in_is_calling();
}

void backend_before_ranks(void) { stand_in_reset(); }

void backend_on_rank(void) { setenv("ALLSUM_WORKSPACE", "1 MiB", 1); }
