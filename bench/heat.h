// A heat: one set of ranks times the entrants, one after another, on every shape.
#ifndef ALLSUM_BENCH_HEAT_H
#define ALLSUM_BENCH_HEAT_H

#include "bench/host_time.h"
#include "bench/roster.h"

enum { BENCH_STARTING = -1, BENCH_START_DEADLINE_S = 60 };

// Shared by the first process and the ranks, of which only rank 0 writes.
typedef struct {
  bench_options options;
  bench_roster roster;
  FILE *csv;
  int first;    // the entrant that the heat starts with
  int current;  // the one being timed, BENCH_STARTING, or the roster's count at the end
  bool allsum_failed;
  int wrong;                                                    // results
  bench_host_time host_times[ALLSUM_MAX_RANKS + 1][BENCH_OPS];  // by ranks and op
  bench_results results;
} bench_run;

// A job_rank_main whose argument is the bench_run.
int bench_run_heat(job_rank *self, void *arg);

#endif  // ALLSUM_BENCH_HEAT_H
