// On the simulator, the NCCL shim finds the fake NCCL.
#include <stdlib.h>

#include "csrc/nccl_shim/nccl_symbols.h"
#include "tests/nccl_shim/fake_nccl.h"
#include "tests/nccl_shim/fixture.h"

void *shim_nccl_symbol(const char *name) { return fake_nccl_symbol(name); }

bool shim_is_nccl_code(const void *address) {
  (void)address;
  return fake_nccl_is_calling();
}

void backend_before_ranks(void) { fake_nccl_reset(); }

void backend_on_rank(void) { setenv("ALLSUM_WORKSPACE", "1 MiB", 1); }
