// The soak command, for the GPU and for the simulator.
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "csrc/comm/text.h"
#include "tests/soak/soak.h"
#include "tools/rig/backend.h"

static const char usage[] =
    "Usage: soak [--ranks N] [--calls N] [--seed FIRST] [--seeds COUNT]\n"
    "Runs random calls with random skew, and verifies every result on the device. Each seed gets\n"
    "fresh processes; without --ranks it also picks from 2 to 8 of them.\n";

enum { RANKS, CALLS, SEED, SEEDS, OPTIONS };

static int run_rank(rig_rank *self, void *arg) {
  const soak_options *options = arg;
  allsum_config config = ALLSUM_CONFIG_INIT;
  config.timeout_ms = 30000;
  if (rig_is_simulated()) {
    config.workspace_bytes = 2 << 20;
    config.max_blocks = 1 << options->seed % 5;
  }
  allsum_comm *comm = rig_comm(self, &config);
  bool well = soak(self, comm, *options);
  return allsum_comm_destroy(comm) == ALLSUM_OK && well ? EXIT_SUCCESS : EXIT_FAILURE;
}

static bool parse(int argc, char **argv, uint64_t *values) {
  static const struct option options[] = {{"ranks", required_argument, NULL, RANKS},
                                          {"calls", required_argument, NULL, CALLS},
                                          {"seed", required_argument, NULL, SEED},
                                          {"seeds", required_argument, NULL, SEEDS},
                                          {0}};
  for (int which = 0; (which = getopt_long(argc, argv, "", options, NULL)) != -1;) {
    if (which >= OPTIONS) return false;
    uint64_t most = which == RANKS ? ALLSUM_MAX_RANKS : INT64_MAX;
    if (!allsum_parse_count(allsum_text_of(optarg), &values[which]) || values[which] < 1 ||
        values[which] > most) {
      (void)fprintf(stderr, "--%s is \"%s\"; expected 1 to %" PRIu64 "\n", options[which].name,
                    optarg, most);
      return false;
    }
  }
  return optind == argc;
}

int main(int argc, char **argv) {
  bool simulated = rig_is_simulated();
  uint64_t values[OPTIONS] = {[CALLS] = simulated ? 12 : 1000000, [SEED] = 1, [SEEDS] = 1};
  if (!parse(argc, argv, values)) return (void)fputs(usage, stderr), 2;
  for (uint64_t seed = values[SEED]; seed < values[SEED] + values[SEEDS]; seed++) {
    soak_options options = {.seed = seed,
                            .calls = values[CALLS],
                            .kinds = simulated ? 5 : 300,
                            .most_bytes = simulated ? 8 << 10 : 512 << 10,
                            .shows_progress = true};
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRIu64, seed);
    setenv("ALLSUM_SIM_SEED", text, 1);
    int ranks = (int)(values[RANKS] ? values[RANKS] : 2 + seed % 7);
    if (rig_run_ranks(ranks, run_rank, &options, INT32_MAX, NULL) != 0) {
      printf("FAILED: repeat it with --ranks %d --calls %" PRIu64 " --seed %s\n", ranks,
             values[CALLS], text);
      return EXIT_FAILURE;
    }
  }
  printf("Passed %" PRIu64 " seeds of %" PRIu64 " calls on the %s.\n", values[SEEDS], values[CALLS],
         simulated ? "CPU simulator" : "GPU");
  return EXIT_SUCCESS;
}
