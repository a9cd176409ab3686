// Runs all_reduce.c, unchanged, with no launcher. The linker's --wrap puts this file's main before
// the example's, to start the ranks, and lets it record their fused call for the CPU reference.
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/launcher/backend.h"
#include "support/launcher/ranks.h"
#include "support/program/options.h"
#include "support/program/program.h"
#include "support/reference/reference.h"

static const char usage[] =
    "Usage: all_reduce [--ranks N]\n"
    "Runs a fused all-reduce, residual add and RMSNorm, and checks it against the CPU.\n"
    "With no GPU, the kernels run on a CPU simulator.\n"
    "\n"
    "  --ranks N   1 to 16 processes; default: one for each GPU, or 4 without several GPUs\n";

enum { TENSOR_BYTES = 1 << 20 };
enum { DEADLINE_S = 900 };  // for a newer GPU than the build's, the driver compiles for minutes

typedef struct {
  allsum_args args;
  allsum_norm norm;
  allsum_plan plan;
  char input[TENSOR_BYTES], weight[TENSOR_BYTES], residual[TENSOR_BYTES];
  char output[TENSOR_BYTES], residual_out[TENSOR_BYTES];
} recorded_call;

static recorded_call *own_call;  // in a rank's process

int example_main(void) __asm__("__real_main");
int harness_main(int argc, char **argv) __asm__("__wrap_main");
__typeof__(allsum_all_reduce_norm) real_call __asm__("__real_allsum_all_reduce_norm");
__typeof__(allsum_all_reduce_norm) record_call __asm__("__wrap_allsum_all_reduce_norm");

static void record(char *to, const void *tensor, size_t rows, cudaStream_t stream) {
  size_t bytes = rows * own_call->args.hidden * ref_element_bytes(own_call->args.dtype);
  if (bytes > TENSOR_BYTES || cudaMemcpyAsync(to, tensor, bytes, cudaMemcpyDeviceToHost, stream) ||
      cudaStreamSynchronize(stream)) {
    (void)fprintf(stderr, "Cannot record a tensor of %zu bytes.\n", bytes);
    exit(EXIT_FAILURE);
  }
}

allsum_status record_call(allsum_comm *comm, const allsum_args *args, const allsum_norm *norm,
                          allsum_stream stream) {
  own_call->args = *args;
  own_call->norm = *norm;
  own_call->plan = (allsum_plan)ALLSUM_PLAN_INIT;
  ALLSUM_CHECK(allsum_plan_all_reduce(comm, args, norm, &own_call->plan));
  record(own_call->input, args->input, args->tokens, stream);
  record(own_call->weight, norm->weight, 1, stream);
  record(own_call->residual, norm->residual, args->tokens, stream);
  allsum_status status = real_call(comm, args, norm, stream);
  record(own_call->output, args->output, args->tokens, stream);
  record(own_call->residual_out, norm->residual_out, args->tokens, stream);
  return status;
}

static bool matches_reference(const recorded_call *calls, int ranks, int rank) {
  static char sum[TENSOR_BYTES], output[TENSOR_BYTES], residual_out[TENSOR_BYTES];
  const recorded_call *call = &calls[rank];
  allsum_dtype dtype = call->args.dtype;
  size_t count = call->args.tokens * call->args.hidden;
  const void *inputs[ALLSUM_MAX_RANKS];
  for (int peer = 0; peer < ranks; peer++) inputs[peer] = calls[peer].input;
  allsum_norm norm = call->norm;
  norm.weight = call->weight;
  norm.residual = call->residual;
  norm.residual_out = residual_out;
  ref_sum(dtype, ranks, inputs, count, sum);
  ref_norm(dtype, call->args.tokens, call->args.hidden, sum, &norm, output);
  return count > 0 && ref_first_difference(dtype, call->output, output, count) == count &&
         ref_first_difference(dtype, call->residual_out, residual_out, count) == count;
}

static void print_plan(const recorded_call *call) {
  static const char *const algorithms[] = {"", "one-shot", "two-shot"};
  static const char *const transfers[] = {"", "push", "pull", "pull by copy engine"};
  const allsum_plan *plan = &call->plan;
  printf("%zu tokens x %zu ran as %s %s: %zu x %d blocks of %d threads, in clusters of %d.\n",
         call->args.tokens, call->args.hidden, algorithms[plan->algorithm],
         transfers[plan->transfer], plan->launches, plan->blocks, plan->threads, plan->cluster);
}

static void set_variable(const char *name, int value) {
  char text[16];
  (void)snprintf(text, sizeof text, "%d", value);
  setenv(name, text, 1);
}

static int run_rank(int rank, void *calls) {
  own_call = (recorded_call *)calls + rank;
  set_variable("RANK", rank);
  set_variable("LOCAL_RANK", rank);
  return example_main();
}

// Sets the variables that torchrun would.
static bool run_and_check(int ranks) {
  recorded_call *calls = mmap(NULL, sizeof *calls * (size_t)ranks, PROT_READ | PROT_WRITE,
                              MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (calls == MAP_FAILED) return false;
  set_variable("WORLD_SIZE", ranks);
  set_variable("TORCHELASTIC_RUN_ID", getpid());
  int results[ALLSUM_MAX_RANKS];
  job_run_processes(ranks, run_rank, calls, DEADLINE_S, results);
  for (int rank = 0; rank < ranks; rank++) {
    if (results[rank] != 0) return false;
  }
  for (int rank = 0; rank < ranks; rank++) {
    if (matches_reference(calls, ranks, rank)) continue;
    (void)fprintf(stderr, "Rank %d differs from the CPU reference.\n", rank);
    return false;
  }
  print_plan(calls);
  return true;
}

static int restart_on_simulator(char **argv) {
  char simulator[PATH_MAX];
  if (program_find_file(SIMULATOR_RUNFILE, simulator)) execv(simulator, argv);
  (void)fputs("Found no GPU. //examples:all_reduce_sim runs on the simulator.\n", stderr);
  return EXIT_FAILURE;
}

int harness_main(int argc, char **argv) {
  int ranks = options_parse_ranks_only(argc, argv, usage);
  program_enter_user_folder();
  if (job_is_simulated()) {
    if (ranks == 0) ranks = 4;
    unsetenv("CUDA_VISIBLE_DEVICES");  // it speaks of real GPUs
    printf("No GPU in use: %d ranks run the real kernels on the CPU simulator.\n", ranks);
  } else {
    int gpus = job_count_gpus();
    if (gpus == 0) return restart_on_simulator(argv);
    if (ranks == 0) ranks = gpus > 1 ? gpus : 4;
    if (ranks > gpus) program_restart_under_mps(argc, argv);
    printf("Ranks: %d. GPUs in use: %d of %d.\n", ranks, ranks < gpus ? ranks : gpus, gpus);
  }
  if (!run_and_check(ranks)) {
    (void)fputs("The example failed.\n", stderr);
    return EXIT_FAILURE;
  }
  printf("Every rank matches the CPU reference bit for bit.\n");
  return EXIT_SUCCESS;
}
