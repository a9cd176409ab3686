// The soak command, for the GPU and for the simulator.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/launcher/backend.h"
#include "support/program/options.h"
#include "tests/soak/soak.h"

static const char usage[] =
    "Usage: soak [--ranks N] [--calls N] [--seed FIRST] [--seeds COUNT]\n"
    "Runs random calls, graphs, failures and teardowns, and verifies every result. Each seed gets\n"
    "fresh processes; without --ranks it also picks from 2 to 8 of them.\n"
    "ALLSUM_TRANSPORT=host runs it through host memory.\n";

enum { RANKS = 1, CALLS, SEED, SEEDS, OPTIONS };

static int run_rank(job_rank *self, void *arg) {
  soak(self, *(const soak_options *)arg);
  return EXIT_SUCCESS;
}

static uint64_t parse_count(const char *option) {
  allsum_text text = allsum_text_of(optarg);
  uint64_t count = 0;
  if (allsum_parse_count(text, &count) && count >= 1 && count <= INT64_MAX) return count;
  options_refuse("--%s takes a whole number from 1 up, not '%.*s'", option, ALLSUM_SHOW(text));
}

static void parse(int argc, char **argv, uint64_t *values) {
  static const struct option known[] = {
      {"ranks", required_argument, NULL, RANKS}, {"calls", required_argument, NULL, CALLS},
      {"seed", required_argument, NULL, SEED},   {"seeds", required_argument, NULL, SEEDS},
      {"help", no_argument, NULL, 'h'},          {0}};
  for (int which = 0; (which = options_next(argc, argv, known, usage)) != 0;) {
    values[which] = which == RANKS ? (uint64_t)options_parse_ranks(allsum_text_of(optarg))
                                   : parse_count(known[which - RANKS].name);
  }
}

int main(int argc, char **argv) {
  bool simulated = job_is_simulated();
  uint64_t values[OPTIONS] = {[CALLS] = simulated ? 24 : 1000000, [SEED] = 1, [SEEDS] = 1};
  parse(argc, argv, values);
  for (uint64_t seed = values[SEED]; seed < values[SEED] + values[SEEDS]; seed++) {
    soak_options options = {.seed = seed,
                            .calls = values[CALLS],
                            .round_calls = simulated ? 12 : 1000000,
                            .cases = simulated ? 6 : 300,
                            .most_bytes = simulated ? 8 << 10 : 512 << 10,
                            .most_comms = 8,
                            .config = ALLSUM_CONFIG_INIT,
                            .shows_progress = !simulated};
    options.config.timeout_ms = 30000;
    if (simulated) options.config.workspace_bytes = 2 << 20;
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRIu64, seed);
    setenv("ALLSUM_SIM_SEED", text, 1);
    soak_use_machine((soak_machine)(seed % SOAK_MACHINES));
    int ranks = (int)(values[RANKS] ? values[RANKS] : 2 + seed % 7);
    if (job_run_ranks(ranks, run_rank, &options, INT32_MAX, NULL) != 0) {
      printf("FAILED: repeat it with --ranks %d --calls %" PRIu64 " --seed %s\n", ranks,
             values[CALLS], text);
      return EXIT_FAILURE;
    }
  }
  printf("Passed %" PRIu64 " seeds of %" PRIu64 " calls on the %s.\n", values[SEEDS], values[CALLS],
         simulated ? "CPU simulator" : "GPU");
  return EXIT_SUCCESS;
}
