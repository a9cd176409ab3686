// allsum_bench: see docs/benchmark.md. This process makes no CUDA call. It starts the ranks, starts
// new ones when a contender takes them down, and reports.
#include <stdlib.h>
#include <sys/mman.h>

#include "bench/heat.h"
#include "bench/report.h"
#include "bench/summary.h"
#include "support/launcher/backend.h"

static const double host_goal_us = 0.5;

static int report_files(bench_results *results, const bench_words *files) {
  for (int i = 0; i < files->count; i++) {
    if (!bench_read_csv(results, files->at[i])) return EXIT_FAILURE;
  }
  for (int ranks = 1; ranks <= ALLSUM_MAX_RANKS; ranks++) bench_print_tables(results, ranks);
  bench_print_summary(results);
  return EXIT_SUCCESS;
}

// Notes each failure in `failures`.
static void run_heats(bench_run *run, int ranks, FILE *failures) {
  for (run->first = 0; run->first < run->roster.count; run->first = run->current + 1) {
    int endings[ALLSUM_MAX_RANKS] = {0};
    run->current = BENCH_STARTING;
    if (job_run_ranks(ranks, bench_run_heat, run, BENCH_START_DEADLINE_S, endings) == 0) return;
    if (run->current == BENCH_STARTING || run->current == run->roster.count) {
      (void)fprintf(failures, "FAILED: %d ranks could not %s\n", ranks,
                    run->current == BENCH_STARTING ? "start" : "shut down");
      break;
    }
    const bench_entrant *entrant = &run->roster.at[run->current];
    const char *how = endings[0] == JOB_KILLED ? "hung or crashed" : "stopped with an error";
    printf("  %s %s; going on without it\n", entrant->name, how);
    (void)fprintf(failures, "FAILED: %s %s at %d ranks\n", entrant->name, how, ranks);
    run->allsum_failed |= bench_is_allsum(entrant) && !entrant->allsum.library;
  }
}

static void print_host_times(const bench_run *run) {
  for (int ranks = 1; ranks <= ALLSUM_MAX_RANKS; ranks++) {
    for (int op = 0; op < BENCH_OPS; op++) {
      const bench_host_time *time = &run->host_times[ranks][op];
      if (time->call.us == 0) continue;
      double extra_us = time->call.us - time->launch.us;
      printf("Host time of %s at %d ranks: %.2f us, %+.2f on a bare launch; goal %+.2f %s\n",
             bench_ops[op].name, ranks, time->call.us, extra_us, host_goal_us,
             extra_us <= host_goal_us ? "met" : "MISSED");
    }
  }
}

static int run_all(bench_run *run) {
  const bench_options *options = &run->options;
  bench_fill_roster(&run->roster, options);
  if (run->roster.count == 0) bench_fail("None of these contenders can run these ops.");
  if (job_count_gpus() == 0) bench_fail("allsum_bench needs an NVIDIA GPU and its driver.");
  if (options->csv) run->csv = bench_create_csv(options->csv);
  if (options->csv && !run->csv) return EXIT_FAILURE;

  char *failure_text = NULL;
  size_t failure_bytes = 0;
  FILE *failures = open_memstream(&failure_text, &failure_bytes);
  if (!failures) abort();
  for (int i = 0; i < options->ranks.count; i++) {
    run_heats(run, options->ranks.at[i], failures);
    bench_print_tables(&run->results, options->ranks.at[i]);
  }
  if (run->wrong) (void)fprintf(failures, "FAILED: %d results were wrong\n", run->wrong);
  (void)fclose(failures);

  if (run->results.count > 0) bench_print_summary(&run->results);
  print_host_times(run);
  (void)fputs(failure_text, stdout);
  free(failure_text);
  return failure_bytes == 0 && run->results.count > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  bench_run *run =
      mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (run == MAP_FAILED) bench_fail("allsum_bench is out of memory.");
  run->options = bench_parse_options(argc, argv);
  return run->options.reports.count ? report_files(&run->results, &run->options.reports)
                                    : run_all(run);
}
