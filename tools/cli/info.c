// allsum-info: see docs/tuning.md.
#include <stdio.h>
#include <stdlib.h>

#include "support/launcher/backend.h"
#include "support/program/options.h"
#include "support/program/program.h"
#include "tools/cli/machine.h"
#include "tools/cli/runner.h"
#include "tools/cli/sizes.h"

static const char usage[] =
    "Usage: allsum-info [--ranks N]\n"
    "Prints the GPUs, their links and the method that each size would get, and runs a self-test.\n"
    "It obeys CUDA_VISIBLE_DEVICES and allsum's variables, such as ALLSUM_PROFILE.\n"
    "\n"
    "  --ranks N   1 to 16; default: one for each GPU, and at least 2\n";

enum { MAX_TOKENS = 4096, TIMEOUT_MS = 20000, COLUMN = 22 };
enum { DEADLINE_S = 900 };  // for a newer GPU than the build's, the driver compiles for minutes

static void print_choice(const call_runner *runner, int workload, size_t tokens) {
  char choice[64] = "does not fit";
  allsum_plan plan;
  if (runner_plan(runner, (call_spec){.workload = workload, .tokens = tokens}, &plan)) {
    int length = snprintf(choice, sizeof choice, "%s %s", allsum_algorithm_name(plan.algorithm),
                          allsum_transfer_name(plan.transfer));
    if (plan.launches > 1) {
      (void)snprintf(choice + length, sizeof choice - (size_t)length, " x%zu", plan.launches);
    }
  }
  printf("  %-*s", workload + 1 < ALLSUM_WORKLOADS ? COLUMN : 0, choice);
}

static void print_choices(const call_runner *runner, const allsum_comm *comm) {
  allsum_info info = ALLSUM_INFO_INIT;
  ALLSUM_CHECK(allsum_comm_info(comm, &info));
  printf("\n%d ranks, %d to a GPU; up to %d blocks a launch; %s of workspace\n", info.size,
         info.ranks_per_gpu, info.max_blocks, size_as_text(info.workspace_bytes).text);
  printf("Transport: %s memory%s%s\n", info.transport == ALLSUM_TRANSPORT_HOST ? "host" : "peer",
         *info.why_on_host ? ", because of " : "", info.why_on_host);
  printf("Serve up to: %s (%s)\n", size_as_text(info.serve_up_to).text, info.why_up_to);
  printf("Choices: %s; bf16, hidden %d; xN counts launches\n  %7s", info.tuning, TOKEN_VALUES,
         "size");
  for (int workload = 0; workload < ALLSUM_WORKLOADS; workload++) {
    printf("  %-*s", workload + 1 < ALLSUM_WORKLOADS ? COLUMN : 0, allsum_workload_name(workload));
  }
  for (size_t tokens = 1; tokens <= MAX_TOKENS; tokens *= 2) {
    printf("\n  %7s", size_as_text(tokens * TOKEN_BYTES).text);
    for (int workload = 0; workload < ALLSUM_WORKLOADS; workload++)
      print_choice(runner, workload, tokens);
  }
  printf("\n");
}

// Returns how many calls it checked.
static int test_all_methods(call_runner *runner, size_t tokens) {
  int checked = 0;
  for (int workload = 0; workload < ALLSUM_WORKLOADS; workload++) {
    for (int method = 0; method < METHOD_COUNT; method++) {
      call_spec call = {workload, all_methods[method], tokens};
      allsum_plan plan;
      if (!runner_plan(runner, call, &plan)) continue;
      runner_verify(runner, call);
      checked++;
    }
  }
  return checked;
}

static int run_rank(job_rank *self, void *unused) {
  (void)unused;
  allsum_config config = ALLSUM_CONFIG_INIT;
  config.timeout_ms = TIMEOUT_MS;
  allsum_comm *comm = job_new_comm(self, &config);
  call_runner *runner = runner_open(self, comm, MAX_TOKENS);
  if (self->rank == 0) print_choices(runner, comm);
  int checked =
      test_all_methods(runner, 1) + test_all_methods(runner, job_is_simulated() ? 3 : 200);
  runner_close(runner);
  if (self->rank == 0) printf("\nChecked %d calls bit for bit against the CPU.\n", checked);
  return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
  int ranks = options_parse_ranks_only(argc, argv, usage);
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  program_enter_user_folder();

  int gpus = machine_require_gpus();
  if (ranks == 0) ranks = machine_default_ranks(gpus);
  if (ranks > gpus) program_restart_under_mps(argc, argv);
  machine_print();
  bool passed = job_run_ranks(ranks, run_rank, NULL, DEADLINE_S, NULL) == 0;
  printf("Self-test of %d ranks: %s\n", ranks, passed ? "passed" : "FAILED");
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
