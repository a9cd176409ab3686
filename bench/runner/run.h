// What each rank does: it times the contenders, one after another, on every shape.
#pragma once

#include "bench/runner/contender_list.h"
#include "bench/runner/host_time.h"

enum { BENCH_STARTING = -1, BENCH_START_DEADLINE_S = 60 };

// Shared by the parent process and the ranks, of which only rank 0 writes.
typedef struct {
  bench_options options;
  bench_contender_list contenders;
  int first;    // the contender that new ranks start with
  int current;  // the one being timed, BENCH_STARTING, or the count of contenders at the end
  bool allsum_failed;
  int wrong_results;
  bench_host_time host_times[ALLSUM_MAX_RANKS + 1][BENCH_OPS];  // by ranks and op
  bench_results results;
} bench_run;

// A job_rank_main whose argument is the bench_run.
int bench_run_rank(job_rank *self, void *arg);
