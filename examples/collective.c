// Runs one collective as one rank of a job that a launcher has started, and checks the result.
//
// The allsum_* calls are the library. The gpu_* calls stand in for the CUDA runtime, and the ref_*
// calls do the same work on the CPU.
#include <stdio.h>
#include <stdlib.h>

#include "allsum.h"
#include "support/launcher/gpu.h"
#include "support/program/options.h"
#include "support/reference/collectives.h"

static const char usage[] =
    "Usage: collective --op NAME\n"
    "Runs one collective, and checks it against the CPU. Start one process for each rank:\n"
    "\n"
    "  mpirun -np 2 collective --op all_gather\n"
    "  srun --nodes 1 --ntasks 2 collective --op all_gather\n"
    "  torchrun --nproc-per-node 2 --no-python collective --op all_gather\n"
    "\n"
    "With any other launcher, give each process these variables:\n"
    "\n"
    "  TRT_MY_RANK        its rank, from 0\n"
    "  TRT_WORLD_SIZE     the number of ranks, 1 to 16\n"
    "  TRT_NCCL_ID_FILE   a path that all share; it can be used again, and need not be deleted\n"
    "\n"
    "  --op NAME   all_reduce, all_gather, reduce_scatter, broadcast, reduce, all_to_all, gather,\n"
    "              scatter or barrier\n";

enum { TOKENS = 4, HIDDEN = 1024, MAX_ELEMENTS = ALLSUM_MAX_RANKS * TOKENS * HIDDEN };

typedef struct {
  const char *name;
  allsum_status (*call)(allsum_comm *comm, const allsum_args *args, allsum_stream stream);
  ref_kind kind;
} operation;

static const operation operations[] = {
    {"all_reduce", allsum_all_reduce, REF_ALL_REDUCE},
    {"all_gather", allsum_all_gather, REF_ALL_GATHER},
    {"reduce_scatter", allsum_reduce_scatter, REF_REDUCE_SCATTER},
    {"broadcast", allsum_broadcast, REF_BROADCAST},
    {"reduce", allsum_reduce, REF_REDUCE},
    {"all_to_all", allsum_all_to_all, REF_ALL_TO_ALL},
    {"gather", allsum_gather, REF_GATHER},
    {"scatter", allsum_scatter, REF_SCATTER},
    {.name = "barrier"},
};

static const operation *parse_operation(int argc, char **argv) {
  static const struct option known[] = {
      {"op", required_argument, NULL, 'o'}, {"help", no_argument, NULL, 'h'}, {0}};
  const char *name = NULL;
  while (options_next(argc, argv, known, usage)) name = optarg;
  if (!name) options_refuse("--op is missing");
  for (size_t i = 0; i < sizeof operations / sizeof *operations; i++) {
    if (allsum_text_is(allsum_text_of(name), operations[i].name)) return &operations[i];
  }
  options_refuse("There is no operation '%s'", name);
}

// ---- Finding the other ranks --------------------------------------------------------------------

typedef struct {
  int rank, size;
  int local_rank;  // picks the GPU, which must be done before init
  const char *path;
} identity;

static int read_number(const char *variable, int min, int max) {
  allsum_text text = allsum_text_of(getenv(variable));
  uint64_t value = 0;
  if (allsum_parse_count(text, &value) && value >= (uint64_t)min && value <= (uint64_t)max)
    return (int)value;
  options_refuse("%s is '%.*s'; expected %d to %d", variable, ALLSUM_SHOW(text), min, max);
}

static identity identity_from_variables(void) {
  int size = read_number("TRT_WORLD_SIZE", 1, ALLSUM_MAX_RANKS);
  int rank = read_number("TRT_MY_RANK", 0, size - 1);
  const char *path = getenv("TRT_NCCL_ID_FILE");
  if (!path || !*path) options_refuse("TRT_NCCL_ID_FILE is not set");
  return (identity){rank, size, rank, path};
}

// The library reads a launcher's rank and size, and its job id keeps jobs on one path apart.
static identity find_identity(void) {
  static const char *const local_ranks[] = {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
                                            "SLURM_LOCALID"};
  if (getenv("TRT_MY_RANK") || getenv("TRT_WORLD_SIZE")) return identity_from_variables();
  for (size_t i = 0; i < sizeof local_ranks / sizeof *local_ranks; i++) {
    if (!getenv(local_ranks[i])) continue;
    return (identity){ALLSUM_FROM_LAUNCHER, ALLSUM_FROM_LAUNCHER,
                      read_number(local_ranks[i], 0, ALLSUM_MAX_RANKS - 1),
                      "/tmp/allsum-collective"};
  }
  options_refuse("Start this under mpirun, srun or torchrun, or set TRT_MY_RANK");
}

// ---- The collective -----------------------------------------------------------------------------

static float inputs[ALLSUM_MAX_RANKS][MAX_ELEMENTS], expected[MAX_ELEMENTS], found[MAX_ELEMENTS];

static void compute_on_cpu(const ref_collective *call, int rank) {
  const void *terms[ALLSUM_MAX_RANKS];
  for (int peer = 0; peer < call->size; peer++) {
    ref_fill_random(call->dtype, inputs[peer], ref_input_rows(call, peer) * HIDDEN, (uint64_t)peer);
    terms[peer] = inputs[peer];
  }
  ref_collect(call, rank, terms, expected);
}

static bool run_and_check(allsum_comm *comm, const allsum_info *info, const operation *op,
                          CUstream stream) {
  ref_collective call = {op->kind,   ALLSUM_FLOAT32, ALLSUM_SUM, info->size - 1,
                         info->size, TOKENS,         HIDDEN};
  compute_on_cpu(&call, info->rank);
  void *input = gpu_alloc(sizeof found);
  void *output = gpu_alloc(sizeof found);
  gpu_upload(input, inputs[info->rank], sizeof found, stream);

  // `tokens` and `hidden` describe one rank's part, as NCCL's count does.
  allsum_args args = ALLSUM_ARGS_INIT;
  args.dtype = call.dtype;
  args.tokens = TOKENS;
  args.hidden = HIDDEN;
  args.input = input;
  args.output = output;
  if (ref_has_root(op->kind)) args.root = call.root;
  ALLSUM_CHECK(op->call(comm, &args, stream));

  gpu_download(found, output, sizeof found, stream);
  gpu_free(input);
  gpu_free(output);
  size_t count = ref_output_rows(&call, info->rank) * HIDDEN;
  return ref_first_difference(call.dtype, found, expected, count) == count;
}

int main(int argc, char **argv) {
  const operation *op = parse_operation(argc, argv);
  identity mine = find_identity();
  program_enter_user_folder();
  int gpus = gpu_count();
  if (gpus == 0) {
    (void)fputs("Found no GPU.\n", stderr);
    return EXIT_FAILURE;
  }
  gpu_use(mine.local_rank % gpus);
  CUstream stream = gpu_new_stream();

  allsum_comm *comm = NULL;
  allsum_info info = ALLSUM_INFO_INIT;
  ALLSUM_CHECK(allsum_comm_init_path(&comm, mine.rank, mine.size, mine.path, NULL));
  ALLSUM_CHECK(allsum_comm_info(comm, &info));

  bool right = true;
  if (op->call) {
    right = run_and_check(comm, &info, op, stream);
  } else {
    ALLSUM_CHECK(allsum_barrier(comm, stream));
  }
  CU_CHECK(StreamSynchronize, stream);
  ALLSUM_CHECK(allsum_comm_status(comm, NULL));  // would name a rank that died or made another call
  ALLSUM_CHECK(allsum_comm_destroy(comm));

  printf("Rank %d of %d: %s %s (GPU %d, %s memory)\n", info.rank, info.size, op->name,
         right ? "passed" : "FAILED", info.device,
         info.transport == ALLSUM_TRANSPORT_HOST ? "host" : "peer");
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
