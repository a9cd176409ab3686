#include "bench/world.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "csrc/base/arithmetic.h"
#include "support/launcher/backend.h"

enum { MAX_SHARED = 16, IPC_BLOCK_BYTES = 2 << 20 };

static void *shared[MAX_SHARED][ALLSUM_MAX_RANKS];
static int shared_count;

void bench_fail(const char *format, ...) {
  char line[512];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  (void)fprintf(stderr, "%s\n", line);
  job_exit(EXIT_FAILURE);
}

static void share(const bench_world *world, size_t bytes, void **buffers) {
  if (shared_count == MAX_SHARED) bench_fail("a contender may share %d buffers", MAX_SHARED);
  bytes = ROUND_UP(bytes, IPC_BLOCK_BYTES);
  CUdeviceptr mine = (CUdeviceptr)gpu_alloc(bytes);
  CU_CHECK(MemsetD8Async, mine, 0, bytes, world->stream);
  CU_CHECK(StreamSynchronize, world->stream);
  CUipcMemHandle handle;
  CUipcMemHandle handles[ALLSUM_MAX_RANKS];
  CU_CHECK(IpcGetMemHandle, &handle, mine);
  job_all_gather(world->rig, &handle, handles, sizeof handle);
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
  job_barrier(world->rig);
  while (shared_count > 0) gpu_free(shared[--shared_count][world->rank]);
}

static CUdevice device_of(int number) {
  CUdevice device = 0;
  CU_CHECK(DeviceGet, &device, number);
  return device;
}

int bench_attribute(const bench_world *world, CUdevice_attribute attribute) {
  const job_rank *self = world->rig;
  int value = 0;
  CU_CHECK(DeviceGetAttribute, &value, attribute, device_of(self->device));
  return value;
}

bool bench_has_pdl(const bench_world *world) {
  return bench_attribute(world, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 9;
}

bench_world bench_world_of(job_rank *self, int max_blocks, size_t max_bytes) {
  int sms = job_sm_share(self);
  bench_world world = {.rank = self->rank,
                       .size = self->size,
                       .ranks_per_gpu = job_ranks_per_gpu(self),
                       .sms = max_blocks && max_blocks < sms ? max_blocks : sms,
                       .max_blocks = max_blocks,
                       .max_bytes = max_bytes,
                       .stream = self->stream,
                       .rig = self,
                       .share = share};
  if (world.ranks_per_gpu > 1 && !getenv("CUDA_MPS_PIPE_DIRECTORY") &&
      !bench_attribute(&world, CU_DEVICE_ATTRIBUTE_MPS_ENABLED)) {
    if (self->rank != 0) job_exit(EXIT_FAILURE);
    bench_fail("%d ranks would take turns on one GPU. Run this under tools/mps.sh.",
               world.ranks_per_gpu);
  }
  return world;
}

// The weakest link from the first GPU to another.
static const char *link_name(int gpus) {
  const char *name = "NVLink";
  for (int gpu = 1; gpu < gpus; gpu++) {
    gpu_link link = gpu_link_between(0, gpu);
    if (link == GPU_NO_LINK) return "no peer access";
    if (link == GPU_PCIE) name = "PCIe";
  }
  return name;
}

void bench_describe_machine(const bench_world *world, char *text, size_t size) {
  char name[64] = "";
  int gpus = 0;
  CU_CHECK(DeviceGetName, name, sizeof name, device_of(0));
  CU_CHECK(DeviceGetCount, &gpus);
  if (gpus > world->size) gpus = world->size;
  if (gpus == 1) {
    (void)snprintf(text, size, "%s (%s)", name,
                   world->size > 1 ? "ranks sharing one GPU" : "one rank");
  } else {
    (void)snprintf(text, size, "%d x %s (%s%s)", gpus, name, link_name(gpus),
                   world->ranks_per_gpu > 1 ? "; ranks sharing GPUs" : "");
  }
}
