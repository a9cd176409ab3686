#include "bench/contenders/world.h"

#include "csrc/base/arithmetic.h"

enum { MAX_SHARED = 16, IPC_BLOCK_BYTES = 2 << 20 };

static void *shared[MAX_SHARED][ALLSUM_MAX_RANKS];
static int shared_count;

static void share(const bench_world *world, size_t bytes, void **buffers) {
  if (shared_count == MAX_SHARED) job_fail_with("a contender may share %d buffers", MAX_SHARED);
  bytes = ROUND_UP(bytes, IPC_BLOCK_BYTES);
  CUdeviceptr mine = (CUdeviceptr)gpu_alloc(bytes);
  CU_CHECK(MemsetD8Async, mine, 0, bytes, world->stream);
  CU_CHECK(StreamSynchronize, world->stream);
  CUipcMemHandle handle;
  CUipcMemHandle handles[ALLSUM_MAX_RANKS];
  CU_CHECK(IpcGetMemHandle, &handle, mine);
  job_all_gather(world->job, &handle, handles, sizeof handle);
  for (int rank = 0; rank < world->size; rank++) {
    CUdeviceptr buffer = mine;
    if (rank != world->rank) {
      CU_CHECK(IpcOpenMemHandle, &buffer, handles[rank], CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    }
    shared[shared_count][rank] = buffers[rank] = (void *)buffer;
  }
  shared_count++;
}

void bench_unshare(const bench_world *world) {
  for (int i = 0; i < shared_count; i++) {
    for (int rank = 0; rank < world->size; rank++) {
      if (rank != world->rank) CU_CHECK(IpcCloseMemHandle, (CUdeviceptr)shared[i][rank]);
    }
  }
  job_barrier(world->job);
  while (shared_count > 0) gpu_free(shared[--shared_count][world->rank]);
}

bool bench_has_pdl(const bench_world *world) {
  return timing_gpu_attribute(world->job, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 9;
}

bench_world bench_world_of(job_rank *self, int max_blocks, size_t max_bytes) {
  timing_require_concurrent_ranks(self);
  int sms = job_sm_share(self);
  return (bench_world){.rank = self->rank,
                       .size = self->size,
                       .ranks_per_gpu = job_ranks_per_gpu(self),
                       .sms = max_blocks && max_blocks < sms ? max_blocks : sms,
                       .max_blocks = max_blocks,
                       .max_bytes = max_bytes,
                       .stream = self->stream,
                       .job = self,
                       .share = share};
}
