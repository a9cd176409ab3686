// Times a CUDA graph on all ranks at once.
#ifndef ALLSUM_BENCH_TIMING_H
#define ALLSUM_BENCH_TIMING_H

#include "bench/world.h"

enum { BENCH_MAX_REPLAYS = 15 };

typedef struct {
  double us;         // the median over replays of the slowest rank
  double spread_us;  // the slowest replay less the fastest
} bench_time;

// Collective. Times one of the graph's `calls`, and destroys the graph.
bench_time bench_time_graph(const bench_world *world, CUgraphExec graph, int calls, int replays);

// Sorts the samples.
bench_time bench_median(double *samples, int count);

#endif  // ALLSUM_BENCH_TIMING_H
