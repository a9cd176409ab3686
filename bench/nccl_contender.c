#include "bench/nccl_contender.h"

#include <stdio.h>
#include <stdlib.h>

#include "bench/world.h"
#include "tools/rig/nccl.h"

static const bench_world *world;
static ncclComm_t comm;

static struct window {
  void *buffer;
  ncclWindow_t handle;
} input, output;

static void open_nccl(const bench_world *opened, bench_call *call) {
  (void)call;
  world = opened;
  if (comm) return;
  int version = rig_nccl_load();
  if (version == 0) bench_fail("NCCL did not load");
  if (world->ranks_per_gpu > 1 && version < RIG_NCCL_SHARES_GPUS) {
    bench_fail("NCCL %d has no fast path for ranks that share a GPU; that needs %d", version,
               RIG_NCCL_SHARES_GPUS);
  }
  if (world->max_blocks) {
    char blocks[16];
    (void)snprintf(blocks, sizeof blocks, "%d", world->sms);
    setenv("NCCL_MAX_CTAS", blocks, 1);
  }
  setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", 0);  // costs time, and only one graph is ever in flight
  comm = rig_nccl_comm(world->rig);
  if (world->rank == 0) {
    printf("  NCCL is %d.%d.%d\n", version / 10000, version / 100 % 100, version % 100);
  }
}

static void *open_window(struct window *window) {
  size_t granule = NCCL_WIN_REQUIRED_ALIGNMENT;
  size_t bytes = (world->max_bytes + granule - 1) / granule * granule;
  RIG_NCCL(MemAlloc, &window->buffer, bytes);
  RIG_NCCL(CommWindowRegister, comm, window->buffer, bytes, &window->handle,
           NCCL_WIN_COLL_SYMMETRIC);
  if (!window->handle) bench_fail("NCCL offers no symmetric windows on this machine");
  return window->buffer;
}

static void close_window(const struct window *window) {
  RIG_NCCL(CommWindowDeregister, comm, window->handle);
  RIG_NCCL(MemFree, window->buffer);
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

static bench_outcome run(const bench_call *call, int variant, bench_pdl pdl) {
  (void)variant;
  if (pdl != BENCH_PDL_OFF) return BENCH_UNSUPPORTED;  // NCCL decides that itself
  RIG_NCCL(AllReduce, call->input, call->output, call->tokens * call->hidden,
           rig_nccl_dtype(call->dtype), ncclSum, comm, world->stream);
  return BENCH_SUM_IN_OUTPUT;
}

void bench_nccl_unload(void) {
  if (comm) RIG_NCCL(CommDestroy, comm);
  comm = NULL;
}

static const char *const variants[] = {"nccl", NULL};
const bench_contender bench_nccl = {variants, open_nccl, run, NULL, NULL};
const bench_contender bench_nccl_symmetric = {variants, open_symmetric, run, NULL, close_symmetric};
