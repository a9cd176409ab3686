// allsum-tune: see docs/tuning.md.
#include <stdio.h>
#include <stdlib.h>

#include "csrc/comm/settings.h"
#include "support/program/options.h"
#include "support/program/program.h"
#include "tools/cli/machine.h"
#include "tools/cli/measure.h"
#include "tools/cli/save.h"
#include "tools/cli/sizes.h"

static const char usage[] =
    "Usage: allsum-tune [OPTION...]\n"
    "Times every method on this machine, and saves the fastest as a profile for ALLSUM_PROFILE.\n"
    "Set CUDA_VISIBLE_DEVICES, ALLSUM_WORKSPACE and ALLSUM_MAX_BLOCKS as your jobs do.\n"
    "\n"
    "  --ranks LIST      such as 2,4,8; default: one for each GPU, and at least 2\n"
    "  --output FILE     default allsum-profile.txt; replaced only on success\n"
    "  --max-size SIZE   the largest message to time, 8 KiB to 1 GiB; default 32 MiB\n"
    "  --verbose         print every time\n"
    "  --predict         time nothing, and save the link model's plan for separate GPUs;\n"
    "                    needs no GPU, and --ranks defaults to 2,4,8\n";

typedef struct {
  uint32_t ranks;  // bit N for N ranks
  const char *output;
  size_t max_tokens;
  bool verbose;
  bool predict;
} tune_options;

static uint32_t parse_rank_list(allsum_text list) {
  uint32_t ranks = 0;
  do {
    ranks |= 1U << options_parse_ranks(allsum_take_until(&list, ','));
  } while (list.length);
  return ranks;
}

static size_t parse_size_as_tokens(const char *text) {
  uint64_t bytes = 0;
  if (!allsum_parse_bytes(allsum_text_of(text), &bytes) || bytes < TOKEN_BYTES || bytes > 1 << 30) {
    options_refuse("--max-size takes a size from 8 KiB to 1 GiB, not '%s'", text);
  }
  return bytes / TOKEN_BYTES;
}

static tune_options parse_options(int argc, char **argv) {
  static const struct option known[] = {{"ranks", required_argument, NULL, 'r'},
                                        {"output", required_argument, NULL, 'o'},
                                        {"max-size", required_argument, NULL, 's'},
                                        {"verbose", no_argument, NULL, 'v'},
                                        {"predict", no_argument, NULL, 'p'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  tune_options options = {.output = "allsum-profile.txt", .max_tokens = (32 << 20) / TOKEN_BYTES};
  for (int option = 0; (option = options_next(argc, argv, known, usage));) {
    if (option == 'r') options.ranks = parse_rank_list(allsum_text_of(optarg));
    if (option == 'o') options.output = optarg;
    if (option == 's') options.max_tokens = parse_size_as_tokens(optarg);
    options.verbose |= option == 'v';
    options.predict |= option == 'p';
  }
  return options;
}

static _Noreturn void give_up(const char *reason) {
  (void)fprintf(stderr, "No profile was saved: %s.\n", reason);
  exit(EXIT_FAILURE);
}

static void require(allsum_status status) {
  if (status != ALLSUM_OK) give_up(allsum_last_error());
}

static void write_rules(FILE *profile, int ranks, const allsum_tuning *tuning) {
  for (int workload = 0; workload < ALLSUM_WORKLOADS; workload++) {
    const allsum_rule *rule = tuning->rules[workload];
    do {
      (void)fprintf(profile, "%-7d  %-20s  %-9s  %-11s  %s\n", ranks,
                    allsum_workload_name(workload), allsum_algorithm_name(rule->method.algorithm),
                    allsum_transfer_name(rule->method.transfer),
                    size_as_text(rule->up_to_bytes).text);
    } while (rule++->up_to_bytes != UINT64_MAX);
  }
}

static void write_prediction(FILE *profile, int ranks) {
  allsum_settings settings;
  allsum_tuning tuning;
  require(allsum_read_settings(&settings, NULL));
  allsum_default_tuning(&tuning, ranks, false, allsum_regions_of(settings.workspace_bytes));
  (void)fprintf(profile,
                "\n# A prediction of the link model for H100s on NVLink; %s of workspace\n",
                size_as_text(settings.workspace_bytes).text);
  write_rules(profile, ranks, &tuning);
}

static void write_measurement(FILE *profile, int ranks, const tune_options *options) {
  measurement result;
  allsum_tuning tuning;
  if (!measure(ranks, options->max_tokens, options->verbose, &result)) give_up("a rank failed");
  for (int workload = 0; workload < ALLSUM_WORKLOADS; workload++) {
    sweep_to_rules(&result.sweeps[workload], tuning.rules[workload]);
  }
  (void)fprintf(profile, "\n# Measured on %s; %s of workspace\n", result.machine,
                size_as_text(result.workspace_bytes).text);
  write_rules(profile, ranks, &tuning);
}

int main(int argc, char **argv) {
  tune_options options = parse_options(argc, argv);
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  program_enter_user_folder();
  require(save_check(options.output));
  if (options.predict) {
    if (!options.ranks) options.ranks = 1 << 2 | 1 << 4 | 1 << 8;
  } else {
    int gpus = machine_require_gpus();
    if (!options.ranks) options.ranks = 1U << machine_default_ranks(gpus);
    int max_ranks = 31 - __builtin_clz(options.ranks);
    if (max_ranks > gpus) program_restart_under_mps(argc, argv);
  }

  char *text = NULL;
  size_t length = 0;
  FILE *profile = open_memstream(&text, &length);
  if (!profile) abort();
  (void)fputs("allsum-profile 1\n# ranks  workload              algorithm  transfer     up to\n",
              profile);
  for (int ranks = 1; ranks <= ALLSUM_MAX_RANKS; ranks++) {
    if (!(options.ranks >> ranks & 1)) continue;
    if (options.predict) {
      write_prediction(profile, ranks);
    } else {
      write_measurement(profile, ranks, &options);
    }
  }
  if (fclose(profile) != 0) abort();

  printf("%s\n", text);
  require(save_text(options.output, text));
  printf("Saved. To use it, set ALLSUM_PROFILE=%s on every rank.\n", options.output);
  free(text);
  return EXIT_SUCCESS;
}
