#include "bench/contenders/nccl_contender.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/contenders/world.h"
#include "csrc/base/arithmetic.h"
#include "support/launcher/nccl.h"

static const bench_world *world;
static ncclComm_t comm;

static struct window {
  void *buffer;
  ncclWindow_t handle;
} input, output;

static bool file_mentions(FILE *file, const char *text) {
  char line[1024];
  while (fgets(line, sizeof line, file)) {
    if (strstr(line, text)) return true;
  }
  return false;
}

// NCCL_P2P_DISABLE limits the distance between peers, so it may not part ranks that share a GPU.
// Only NCCL's log tells which transport it took.
static void connect_through_host(void *buffer) {
  char path[] = "/tmp/allsum-nccl.XXXXXX";
  int descriptor = mkstemp(path);
  FILE *log = descriptor < 0 ? NULL : fdopen(descriptor, "r");
  if (!log) job_fail_with("cannot make a file for NCCL's log in /tmp");
  setenv("NCCL_P2P_DISABLE", "1", 1);
  setenv("NCCL_DEBUG", "INFO", 1);
  setenv("NCCL_DEBUG_SUBSYS", "INIT,SHM", 1);
  setenv("NCCL_DEBUG_FILE", path, 1);
  comm = nccl_new_comm(world->job);
  NCCL_CHECK(AllReduce, buffer, buffer, 1, ncclUint8, ncclSum, comm, world->stream);  // connects
  CU_CHECK(StreamSynchronize, world->stream);
  bool through_host = world->size == 1 || file_mentions(log, "via SHM");
  (void)fclose(log);
  if (through_host || world->rank != 0) (void)unlink(path);
  if (job_max(world->job, !through_host) == 0) return;
  if (world->rank != 0) job_fail();
  job_fail_with("NCCL did not go through host memory, in spite of NCCL_P2P_DISABLE. See %s.", path);
}

static void open_nccl(const bench_world *opened, bench_call *call) {
  world = opened;
  if (comm) return;
  int version = nccl_load();
  if (version == 0) job_fail_with("NCCL did not load");
  if (world->ranks_per_gpu > 1 && version < NCCL_SHARES_GPUS_FROM) {
    job_fail_with("NCCL %d has no fast path for ranks that share a GPU; that needs %d", version,
                  NCCL_SHARES_GPUS_FROM);
  }
  if (world->max_blocks) {
    char blocks[16];
    (void)snprintf(blocks, sizeof blocks, "%d", world->sms);
    setenv("NCCL_MAX_CTAS", blocks, 1);
  }
  setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", 0);  // costs time, and only one graph is ever in flight
  if (world->host_memory) {
    connect_through_host(call->output);
  } else {
    comm = nccl_new_comm(world->job);
  }
  if (world->rank == 0) {
    printf("  NCCL is %d.%d.%d\n", version / 10000, version / 100 % 100, version % 100);
  }
}

static void *open_window(struct window *window) {
  size_t granule = NCCL_WIN_REQUIRED_ALIGNMENT;
  size_t bytes = ROUND_UP(world->max_bytes, granule);
  NCCL_CHECK(MemAlloc, &window->buffer, bytes);
  NCCL_CHECK(CommWindowRegister, comm, window->buffer, bytes, &window->handle,
             NCCL_WIN_COLL_SYMMETRIC);
  if (!window->handle) job_fail_with("NCCL offers no symmetric windows on this machine");
  return window->buffer;
}

static void close_window(const struct window *window) {
  NCCL_CHECK(CommWindowDeregister, comm, window->handle);
  NCCL_CHECK(MemFree, window->buffer);
}

static void open_symmetric(const bench_world *opened, bench_call *call) {
  open_nccl(opened, call);
  call->input = open_window(&input);
  call->output = open_window(&output);
}

static void close_symmetric(void) {
  close_window(&input);
  close_window(&output);
}

static ncclResult_t enqueue(const bench_call *call) {
  const void *from = call->input;
  void *to = call->output;
  size_t count = call->count;
  ncclDataType_t dtype = nccl_dtype_of(call->dtype);
  CUstream stream = world->stream;
  switch (call->op.collective) {
    case BENCH_ALL_GATHER:
      return nccl_api.AllGather(from, to, count, dtype, comm, stream);
    case BENCH_REDUCE_SCATTER:
      return nccl_api.ReduceScatter(from, to, count, dtype, ncclSum, comm, stream);
    case BENCH_BROADCAST:
      return nccl_api.Broadcast(from, to, count, dtype, BENCH_ROOT, comm, stream);
    case BENCH_REDUCE:
      return nccl_api.Reduce(from, to, count, dtype, ncclSum, BENCH_ROOT, comm, stream);
    case BENCH_ALL_TO_ALL:
      return nccl_api.AlltoAll(from, to, count, dtype, comm, stream);
    case BENCH_GATHER:
      return nccl_api.Gather(from, to, count, dtype, BENCH_ROOT, comm, stream);
    case BENCH_SCATTER:
      return nccl_api.Scatter(from, to, count, dtype, BENCH_ROOT, comm, stream);
    default:  // NCCL has no barrier, but that op's shape is one element
      return nccl_api.AllReduce(from, to, count, dtype, ncclSum, comm, stream);
  }
}

static bench_outcome run(const bench_call *call, int variant, bench_pdl pdl) {
  (void)variant;
  if (pdl != BENCH_PDL_OFF) return BENCH_UNSUPPORTED;  // NCCL decides that itself
  nccl_check(enqueue(call), call->op.name, __FILE__, __LINE__);
  return call->op.norm ? BENCH_SUM_IN_OUTPUT : BENCH_DONE;
}

void bench_nccl_unload(void) {
  if (comm) NCCL_CHECK(CommDestroy, comm);
  comm = NULL;
}

static const char *const variants[] = {"nccl", NULL};
const bench_contender bench_nccl = {sizeof(bench_call), variants, open_nccl, run, NULL, NULL};
const bench_contender bench_nccl_symmetric = {
    sizeof(bench_call), variants, open_symmetric, run, NULL, close_symmetric};
