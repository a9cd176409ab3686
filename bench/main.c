// allsum_bench: see docs/benchmark.md. This process makes no CUDA call. It starts the ranks, starts
// new ones when a contender crashes them, and reports.
#include <stdlib.h>
#include <sys/mman.h>

#include "bench/runner/run.h"
#include "support/launcher/backend.h"

static const double host_goal_us = 0.5;

// After a contender fails, notes that in `failures` and starts new ranks for the next one.
static void run_contenders(bench_run *run, int ranks, FILE *failures) {
  for (run->first = 0; run->first < run->contenders.count; run->first = run->current + 1) {
    int endings[ALLSUM_MAX_RANKS] = {0};
    run->current = BENCH_STARTING;
    if (job_run_ranks(ranks, bench_run_rank, run, BENCH_START_DEADLINE_S, endings) == 0) return;
    if (run->current == BENCH_STARTING || run->current == run->contenders.count) {
      (void)fprintf(failures, "FAILED: %d ranks could not %s\n", ranks,
                    run->current == BENCH_STARTING ? "start" : "shut down");
      break;
    }
    const bench_contender_spec *spec = &run->contenders.at[run->current];
    const char *how = endings[0] == JOB_KILLED ? "hung or crashed" : "stopped with an error";
    printf("  %s %s; going on without it\n", spec->name, how);
    (void)fprintf(failures, "FAILED: %s %s at %d ranks\n", spec->name, how, ranks);
    run->allsum_failed |= bench_is_allsum(spec) && !spec->allsum.library;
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
  bench_list_contenders(&run->contenders, options);
  if (run->contenders.count == 0) job_fail_with("None of these contenders can run these ops.");
  if (job_count_gpus() == 0) job_fail_with("allsum_bench needs an NVIDIA GPU and its driver.");
  if (options->csv && !bench_create_csv(&run->results, options->csv)) return EXIT_FAILURE;

  char *failure_text = NULL;
  size_t failure_bytes = 0;
  FILE *failures = open_memstream(&failure_text, &failure_bytes);
  if (!failures) abort();
  for (int i = 0; i < options->ranks.count; i++)
    run_contenders(run, options->ranks.at[i], failures);
  if (run->wrong_results)
    (void)fprintf(failures, "FAILED: %d results were wrong\n", run->wrong_results);
  (void)fclose(failures);

  if (run->results.count > 0) bench_report_results(&run->results);
  print_host_times(run);
  (void)fputs(failure_text, stdout);
  free(failure_text);
  return failure_bytes == 0 && run->results.count > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  bench_run *run =
      mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (run == MAP_FAILED) job_fail_with("allsum_bench is out of memory.");
  run->options = bench_parse_options(argc, argv);
  if (run->options.reports.count == 0) return run_all(run);
  return bench_report_files(&run->options.reports) ? EXIT_SUCCESS : EXIT_FAILURE;
}
