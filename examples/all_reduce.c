// What follows each half of a transformer layer under tensor parallelism, as one kernel: sum the
// ranks' partial results, add the residual, and normalise.
//
// The allsum_* calls are the library. The rig_* calls stand in for your launcher and for the CUDA
// runtime, and the ref_* calls do the same arithmetic on the CPU.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "allsum.h"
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

enum { TOKENS = 4, HIDDEN = 4096, COUNT = TOKENS * HIDDEN };
enum { DEADLINE_S = 900 };  // for a newer GPU than the build's, the driver compiles for minutes
static const allsum_dtype dtype = ALLSUM_BFLOAT16;

typedef uint16_t tensor[COUNT];

// Made before the ranks start, so that each has a copy.
static tensor inputs[ALLSUM_MAX_RANKS], residual, weight;
static tensor expected_output, expected_residual;

static void work_out_on_cpu(int ranks) {
  const void *terms[ALLSUM_MAX_RANKS];
  for (int rank = 0; rank < ranks; rank++) {
    ref_fill_random(dtype, inputs[rank], COUNT, (uint64_t)rank);
    terms[rank] = inputs[rank];
  }
  ref_fill_random(dtype, residual, COUNT, 100);
  ref_fill_random(dtype, weight, HIDDEN, 101);

  tensor sum;
  allsum_norm norm = ALLSUM_NORM_INIT;
  norm.weight = weight;
  norm.residual = residual;
  norm.residual_out = expected_residual;
  ref_sum(dtype, ranks, terms, COUNT, sum);
  ref_norm(dtype, TOKENS, HIDDEN, sum, &norm, expected_output);
}

static void *to_gpu(const tensor values, CUstream stream) {
  void *on_gpu = gpu_alloc(sizeof(tensor));
  gpu_upload(on_gpu, values, sizeof(tensor), stream);
  return on_gpu;
}

static bool matches(const void *on_gpu, const tensor expected, CUstream stream) {
  tensor found;
  gpu_download(found, on_gpu, sizeof found, stream);
  return ref_first_difference(dtype, found, expected, COUNT) == COUNT;
}

static void print_plan(const allsum_comm *comm, const allsum_args *args, const allsum_norm *norm) {
  static const char *const algorithms[] = {"", "one-shot", "two-shot"};
  static const char *const transfers[] = {"", "push", "pull", "pull by copy engine"};
  allsum_plan plan = ALLSUM_PLAN_INIT;
  ALLSUM_CHECK(allsum_plan_all_reduce(comm, args, norm, &plan));
  printf("All-reduce + residual + RMSNorm of %d tokens x %d in bf16\n", TOKENS, HIDDEN);
  printf("  ran as %s %s: %zu x %d blocks of %d threads, in clusters of %d\n",
         algorithms[plan.algorithm], transfers[plan.transfer], plan.launches, plan.blocks,
         plan.threads, plan.cluster);
}

static int run_rank(job_rank *self, void *unused) {
  (void)unused;
  // The ranks meet through any all-gather of bytes: MPI's or torch.distributed's would do.
  allsum_comm *comm = NULL;
  ALLSUM_CHECK(allsum_comm_init(&comm, self->rank, self->size, job_all_gather, self, NULL));

  // Any device memory serves, and outputs may overwrite inputs.
  allsum_args args = ALLSUM_ARGS_INIT;
  args.dtype = dtype;
  args.tokens = TOKENS;
  args.hidden = HIDDEN;
  args.input = args.output = to_gpu(inputs[self->rank], self->stream);

  allsum_norm norm = ALLSUM_NORM_INIT;
  norm.weight = to_gpu(weight, self->stream);
  norm.residual = norm.residual_out = to_gpu(residual, self->stream);

  ALLSUM_CHECK(allsum_all_reduce_norm(comm, &args, &norm, self->stream));
  CU_CHECK(StreamSynchronize, self->stream);
  ALLSUM_CHECK(allsum_comm_status(comm, NULL));  // would name a rank that died or made another call

  if (self->rank == 0) print_plan(comm, &args, &norm);
  bool right = matches(args.output, expected_output, self->stream) &&
               matches(norm.residual_out, expected_residual, self->stream);
  if (!right) (void)fprintf(stderr, "Rank %d differs from the CPU reference.\n", self->rank);
  ALLSUM_CHECK(allsum_comm_destroy(comm));
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}

// The simulator's build of this file is a program of its own.
static int restart_on_simulator(char **argv) {
  char simulator[PATH_MAX];
  if (program_find_file(SIMULATOR_RUNFILE, simulator)) execv(simulator, argv);
  (void)fputs("Found no GPU, and no simulator to run on.\n", stderr);
  return EXIT_FAILURE;
}

int main(int argc, char **argv) {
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

  work_out_on_cpu(ranks);
  if (job_run_ranks(ranks, run_rank, NULL, DEADLINE_S, NULL) != 0) {
    (void)fputs("The example failed.\n", stderr);
    return EXIT_FAILURE;
  }
  printf("Every rank matches the CPU reference bit for bit.\n");
  return EXIT_SUCCESS;
}
