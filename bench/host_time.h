// What one eager call costs the host.
#ifndef ALLSUM_BENCH_HOST_TIME_H
#define ALLSUM_BENCH_HOST_TIME_H

#include "bench/timing.h"

typedef struct {
  bench_time call;
  bench_time launch;  // of an empty kernel, with cuLaunchKernelEx
} bench_host_time;

// Collective. The contender is open, and does all of the call in its first variant.
bench_host_time bench_measure_host(const bench_world *world, const bench_contender *contender,
                                   const bench_call *call);

#endif  // ALLSUM_BENCH_HOST_TIME_H
