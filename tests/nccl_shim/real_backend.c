// Real GPUs and a real NCCL, behind liballsum_nccl.so.
#include <stdlib.h>

#include "tests/nccl_shim/fixture.h"

void backend_before_ranks(void) {}

// The ranks may have to share a GPU.
void backend_on_rank(void) {
  setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
  setenv("NCCL_MAX_CTAS", "8", 0);
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  setenv("ALLSUM_MAX_BLOCKS", "8", 0);
  setenv("ALLSUM_TIMEOUT", "10s", 0);
}
