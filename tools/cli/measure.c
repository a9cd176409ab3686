// All ranks see the same times, so they make the same choices.
#include "tools/cli/measure.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "bench/timing.h"
#include "support/launcher/backend.h"
#include "tools/cli/sizes.h"

enum { REPLAYS = 5, FEWEST_CALLS = 2, MOST_CALLS = 100, TIMEOUT_MS = 20000, DEADLINE_S = 600 };

// About how long one replay lasts, so that large messages and slow links take no longer.
static const double replay_us = 1500;

typedef struct {
  size_t most_tokens;
  bool verbose;
  measurement result;  // from rank 0
} job;

// 1, 2, 3, 4, 6, 8, 12...
static size_t next_tokens(size_t tokens) {
  bool is_power_of_two = (tokens & (tokens - 1)) == 0;
  return tokens == 1 ? 2 : tokens + tokens / (is_power_of_two ? 2 : 3);
}

static double time_call(const bench_world *world, workload *load, workload_call call,
                        double expected_us) {
  allsum_plan plan;
  if (!workload_plan(load, call, &plan)) return INFINITY;
  workload_verify(load, call);
  // The simulator is slow, and its clock means nothing.
  int calls =
      job_is_simulated() ? 1 : (int)fmin(fmax(replay_us / expected_us, FEWEST_CALLS), MOST_CALLS);
  gpu_begin_capture(world->stream);
  for (int i = 0; i < calls; i++) workload_enqueue(load, call);
  CUgraphExec graph = gpu_end_capture(world->stream);
  return bench_time_graph(world, graph, calls, job_is_simulated() ? 1 : REPLAYS).us;
}

// Beyond a millisecond, time is all bandwidth, and a method that is far behind stays there.
static bool is_hopeless(const ladder_rung *rung, int method) {
  return rung->us[method] > 1000 && rung->us[method] > 2 * rung->us[ladder_fastest(rung)];
}

static void climb(const bench_world *world, workload *load, int work, size_t most_tokens,
                  ladder *times) {
  ladder_rung last = {0};
  for (size_t tokens = 1; tokens <= most_tokens; tokens = next_tokens(tokens)) {
    ladder_rung rung = {.bytes = tokens * WORKLOAD_TOKEN_BYTES};
    for (int method = 0; method < WORKLOAD_METHODS; method++) {
      workload_call call = {work, workload_methods[method], tokens};
      rung.us[method] = is_hopeless(&last, method)
                            ? INFINITY
                            : time_call(world, load, call, fmax(last.us[method], 1));
    }
    times->rungs[times->count++] = last = rung;
  }
}

static void print_times(const ladder *times) {
  printf("  %9s", "us");
  for (const allsum_method *method = workload_methods; method < workload_methods + WORKLOAD_METHODS;
       method++) {
    printf("  %s %s", allsum_algorithm_name(method->algorithm),
           allsum_transfer_name(method->transfer));
  }
  for (const ladder_rung *rung = times->rungs; rung < times->rungs + times->count; rung++) {
    printf("\n  %9s", size_as_text(rung->bytes).text);
    for (int method = 0; method < WORKLOAD_METHODS; method++) {
      int width = workload_methods[method].transfer == ALLSUM_COPY_ENGINE ? 21 : 14;
      printf("%*.2f%c", width, rung->us[method], method == ladder_fastest(rung) ? '*' : ' ');
    }
  }
  printf("\n");
}

static int run_rank(job_rank *self, void *arg) {
  job *shared = arg;
  bench_world world = bench_world_of(self, 0, shared->most_tokens * WORKLOAD_TOKEN_BYTES);
  allsum_config config = ALLSUM_CONFIG_INIT;
  config.timeout_ms = TIMEOUT_MS;
  config.profile = "";  // ALLSUM_PROFILE may name the very file that is still to be written
  allsum_comm *comm = job_new_comm(self, &config);
  allsum_info info = ALLSUM_INFO_INIT;
  ALLSUM_CHECK(allsum_comm_info(comm, &info));
  measurement mine = {.workspace_bytes = info.workspace_bytes};
  bench_describe_machine(&world, mine.machine, sizeof mine.machine);

  workload *load = workload_open(self, comm, shared->most_tokens);
  for (int work = 0; work < ALLSUM_WORKLOADS; work++) {
    if (self->rank == 0) printf("Timing %s on %d ranks\n", allsum_workload_name(work), self->size);
    climb(&world, load, work, shared->most_tokens, &mine.works[work]);
    if (self->rank == 0 && shared->verbose) print_times(&mine.works[work]);
  }
  workload_close(load);
  if (self->rank == 0) shared->result = mine;
  return EXIT_SUCCESS;
}

bool measure(int ranks, size_t most_tokens, bool verbose, measurement *result) {
  job *shared =
      mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) abort();
  shared->most_tokens = most_tokens;
  shared->verbose = verbose;
  bool well = job_run_ranks(ranks, run_rank, shared, DEADLINE_S, NULL) == 0;
  *result = shared->result;
  munmap(shared, sizeof *shared);
  return well;
}
