// The local part of a call, within the rank's SM budget: the norm after a peer that does not fuse
// it, and all of the `floor` contender.
#pragma once

#include "bench/contenders/world.h"

// The benchmark's norm with 1, 2 or 4 packets a thread, or allsum on a communicator of one rank.
typedef enum {
  BENCH_LOCAL_NARROW,
  BENCH_LOCAL_MEDIUM,
  BENCH_LOCAL_WIDE,
  BENCH_LOCAL_ALLSUM,
  BENCH_LOCAL_KERNELS,
} bench_local_kernel;

const char *bench_local_name(bench_local_kernel kernel);

// A kernel that can do the call, and is likely to be near the best.
bench_local_kernel bench_local_default(const bench_call *call);

void bench_local_load(const bench_world *world, bool with_allsum);
void bench_local_unload(void);

// Enqueues the call's norm of `sum`, or a copy of it if there is no norm, into the call's output.
// False if this kernel cannot do that.
bool bench_local_run(const bench_call *call, const void *sum, bench_local_kernel kernel,
                     bench_pdl pdl);

// Enqueues work that empties the L2 cache when all ranks do it.
void bench_evict_cache(void);

CUfunction bench_empty_kernel(void);
