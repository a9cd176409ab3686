// Finds a contender's best setting for one call, and times it.
#pragma once

#include "bench/contenders/world.h"

typedef struct {
  const bench_world *world;
  const bench_contender *contender;  // NULL for the floor
  bench_call call;
  bool pdl;
  bool cold;
  bool verbose;
  double cutoff_us;  // a large call that probes slower than this is not timed; 0 for no limit
} bench_task;

typedef struct {
  timing time;  // 0 if no setting ran and was right
  int wrong;    // settings that gave a wrong result
} bench_measurement;

// Collective. The call's inputs hold the values of bench_fill, and do so again afterwards.
bench_measurement bench_measure(const bench_task *task);
