#include "bench/timing.h"

#include <math.h>
#include <stdlib.h>

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

bench_time bench_median(double *samples, int count) {
  qsort(samples, (size_t)count, sizeof *samples, ascending);
  return (bench_time){samples[count / 2], samples[count - 1] - samples[0]};
}

// The replays are queued back to back. The first is not timed: it warms the graph, and its
// exchanges bring the ranks into step, which no barrier on the host can.
bench_time bench_time_graph(const bench_world *world, CUgraphExec graph, int calls, int replays) {
  CUevent ends[BENCH_MAX_REPLAYS + 1];
  for (int i = 0; i <= replays; i++) CU_CHECK(EventCreate, &ends[i], CU_EVENT_DEFAULT);
  job_barrier(world->rig);
  for (int i = 0; i <= replays; i++) {
    CU_CHECK(GraphLaunch, graph, world->stream);
    CU_CHECK(EventRecord, ends[i], world->stream);
  }
  CU_CHECK(StreamSynchronize, world->stream);

  float mine_ms[BENCH_MAX_REPLAYS] = {0};
  float all_ms[ALLSUM_MAX_RANKS][BENCH_MAX_REPLAYS];
  for (int i = 0; i < replays; i++) CU_CHECK(EventElapsedTime, &mine_ms[i], ends[i], ends[i + 1]);
  for (int i = 0; i <= replays; i++) CU_CHECK(EventDestroy, ends[i]);
  CU_CHECK(GraphExecDestroy, graph);
  job_all_gather(world->rig, mine_ms, all_ms, sizeof mine_ms);

  double slowest_us[BENCH_MAX_REPLAYS] = {0};
  for (int i = 0; i < replays; i++) {
    for (int rank = 0; rank < world->size; rank++) {
      slowest_us[i] = fmax(slowest_us[i], 1e3 * all_ms[rank][i] / calls);
    }
  }
  return bench_median(slowest_us, replays);
}
