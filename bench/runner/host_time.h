// What one eager call costs the host.
#pragma once

#include "bench/contenders/world.h"

typedef struct {
  timing call;
  timing launch;  // of an empty kernel, with cuLaunchKernelEx
} bench_host_time;

// Collective. The contender is open, and does all of the call in its first variant.
bench_host_time bench_measure_host(const bench_world *world, const bench_contender *contender,
                                   const bench_call *call);
