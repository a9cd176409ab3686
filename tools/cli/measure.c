// All ranks see the same times, so they make the same choices.
#include "tools/cli/measure.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "support/launcher/backend.h"
#include "support/timing/timing.h"
#include "tools/cli/sizes.h"

enum { REPLAYS = 5, MIN_CALLS = 2, MAX_CALLS = 100, TIMEOUT_MS = 20000, DEADLINE_S = 600 };

// About how long one replay lasts, so that large messages and slow links take no longer.
static const double replay_us = 1500;

typedef struct {
  size_t max_tokens;
  bool verbose;
  measurement result;  // from rank 0
} shared_state;

// 1, 2, 3, 4, 6, 8, 12...
static size_t next_tokens(size_t tokens) {
  bool is_power_of_two = (tokens & (tokens - 1)) == 0;
  return tokens == 1 ? 2 : tokens + tokens / (is_power_of_two ? 2 : 3);
}

static double time_call(job_rank *self, call_runner *runner, call_spec call, double expected_us) {
  allsum_plan plan;
  if (!runner_plan(runner, call, &plan)) return INFINITY;
  runner_verify(runner, call);
  // The simulator is slow, and its clock means nothing.
  int calls =
      job_is_simulated() ? 1 : (int)fmin(fmax(replay_us / expected_us, MIN_CALLS), MAX_CALLS);
  gpu_begin_capture(self->stream);
  for (int i = 0; i < calls; i++) runner_enqueue(runner, call);
  CUgraphExec graph = gpu_end_capture(self->stream);
  return timing_of_graph(self, graph, calls, job_is_simulated() ? 1 : REPLAYS).us;
}

// Beyond a millisecond, time is all bandwidth, and a method that is far behind stays there.
static bool is_too_slow(const sweep_point *point, int method) {
  return point->us[method] > 1000 && point->us[method] > 2 * point->us[sweep_fastest(point)];
}

static void run_sweep(job_rank *self, call_runner *runner, int workload, size_t max_tokens,
                      sweep *times) {
  sweep_point last = {0};
  for (size_t tokens = 1; tokens <= max_tokens; tokens = next_tokens(tokens)) {
    sweep_point point = {.bytes = tokens * TOKEN_BYTES};
    for (int method = 0; method < METHOD_COUNT; method++) {
      call_spec call = {workload, all_methods[method], tokens};
      point.us[method] = is_too_slow(&last, method)
                             ? INFINITY
                             : time_call(self, runner, call, fmax(last.us[method], 1));
    }
    times->points[times->count++] = last = point;
  }
}

static void print_times(const sweep *times) {
  printf("  %9s", "us");
  for (const allsum_method *method = all_methods; method < all_methods + METHOD_COUNT; method++) {
    printf("  %s %s", allsum_algorithm_name(method->algorithm),
           allsum_transfer_name(method->transfer));
  }
  for (const sweep_point *point = times->points; point < times->points + times->count; point++) {
    printf("\n  %9s", size_as_text(point->bytes).text);
    for (int method = 0; method < METHOD_COUNT; method++) {
      int width = all_methods[method].transfer == ALLSUM_COPY_ENGINE ? 21 : 14;
      printf("%*.2f%c", width, point->us[method], method == sweep_fastest(point) ? '*' : ' ');
    }
  }
  printf("\n");
}

static int run_rank(job_rank *self, void *arg) {
  shared_state *shared = arg;
  timing_require_concurrent_ranks(self);
  allsum_config config = ALLSUM_CONFIG_INIT;
  config.timeout_ms = TIMEOUT_MS;
  config.profile = "";  // ALLSUM_PROFILE may name the very file that is still to be written
  allsum_comm *comm = job_new_comm(self, &config);
  allsum_info info = ALLSUM_INFO_INIT;
  ALLSUM_CHECK(allsum_comm_info(comm, &info));
  measurement mine = {.workspace_bytes = info.workspace_bytes};
  timing_describe_machine(self, mine.machine, sizeof mine.machine);

  call_runner *runner = runner_open(self, comm, shared->max_tokens);
  for (int workload = 0; workload < ALLSUM_WORKLOADS; workload++) {
    if (self->rank == 0)
      printf("Timing %s on %d ranks\n", allsum_workload_name(workload), self->size);
    run_sweep(self, runner, workload, shared->max_tokens, &mine.sweeps[workload]);
    if (self->rank == 0 && shared->verbose) print_times(&mine.sweeps[workload]);
  }
  runner_close(runner);
  if (self->rank == 0) shared->result = mine;
  return EXIT_SUCCESS;
}

bool measure(int ranks, size_t max_tokens, bool verbose, measurement *result) {
  shared_state *shared =
      mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) abort();
  shared->max_tokens = max_tokens;
  shared->verbose = verbose;
  bool passed = job_run_ranks(ranks, run_rank, shared, DEADLINE_S, NULL) == 0;
  *result = shared->result;
  munmap(shared, sizeof *shared);
  return passed;
}
