// A fused all-reduce over two nodes, with NCCL as the network between them.
//
// Both nodes run on this machine, and NCCL is told that they are different hosts. The job_* and
// gpu_* calls stand in for your launcher and for the CUDA runtime, and nccl_api.X is ncclX.
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "allsum.h"
#include "support/launcher/nccl.h"
#include "support/program/options.h"
#include "support/program/program.h"
#include "support/reference/reference.h"

static const char usage[] =
    "Usage: multi_node [--ranks N]\n"
    "Runs a fused all-reduce over two nodes on this machine, eagerly and in a CUDA graph, and "
    "checks\n"
    "it against the CPU. NCCL sums between the nodes, over loopback sockets.\n"
    "\n"
    "  --ranks N   1 to 8 processes on each node; default: 2, and then 1\n";

// The allsum_sum_nodes_fn. `user` is the NCCL communicator of the ranks that have this rank's
// number on each node.
static int sum_nodes_with_nccl(void *user, void *shard, size_t count, allsum_dtype dtype,
                               allsum_stream stream) {
  ncclDataType_t type = dtype == ALLSUM_FLOAT16    ? ncclFloat16
                        : dtype == ALLSUM_BFLOAT16 ? ncclBfloat16
                                                   : ncclFloat32;
  return (int)nccl_api.AllReduce(shard, shard, count, type, ncclSum, user, stream);
}

enum {
  NODES = 2,
  TOKENS = 4,
  HIDDEN = 4096,
  COUNT = TOKENS * HIDDEN,
  REPLAYS = 3,
  DEADLINE_S = 120
};
static const allsum_dtype dtype = ALLSUM_BFLOAT16;

typedef uint16_t tensor[COUNT];

static tensor inputs[ALLSUM_MAX_RANKS], residual, weight, expected_output, expected_residual;

// Each node's sum is rounded before it is sent. Two nodes leave NCCL no choice of order, so even
// the bits can be predicted.
static void compute_on_cpu(int node_size, int step) {
  uint64_t seed = 100 * (uint64_t)step;
  const void *terms[ALLSUM_MAX_RANKS];
  for (int rank = 0; rank < NODES * node_size; rank++) {
    ref_fill_random(dtype, inputs[rank], COUNT, seed++);
    terms[rank] = inputs[rank];
  }
  ref_fill_random(dtype, residual, COUNT, seed++);
  ref_fill_random(dtype, weight, COUNT, seed);

  tensor first, second, sum;
  ref_sum(dtype, node_size, terms, COUNT, first);
  ref_sum(dtype, node_size, terms + node_size, COUNT, second);
  ref_sum(dtype, NODES, (const void *[]){first, second}, COUNT, sum);
  allsum_norm norm = ALLSUM_NORM_INIT;
  norm.weight = weight;
  norm.residual = residual;
  norm.residual_out = expected_residual;
  ref_norm(dtype, TOKENS, HIDDEN, sum, &norm, expected_output);
}

static bool matches(const void *on_gpu, const tensor expected, CUstream stream) {
  tensor found;
  gpu_download(found, on_gpu, sizeof found, stream);
  return ref_first_difference(dtype, found, expected, COUNT) == COUNT;
}

// An eager call, and then replays of a graph, each with new data.
static bool run_and_check(const job_rank *self, allsum_comm *comm) {
  CUstream stream = self->stream;
  tensor *on_gpu = gpu_alloc(3 * sizeof(tensor));
  allsum_args args = ALLSUM_ARGS_INIT;
  args.dtype = dtype;
  args.tokens = TOKENS;
  args.hidden = HIDDEN;
  args.input = args.output = on_gpu[0];
  allsum_norm norm = ALLSUM_NORM_INIT;
  norm.residual = norm.residual_out = on_gpu[1];
  norm.weight = on_gpu[2];

  bool right = true;
  CUgraphExec graph = NULL;
  for (int step = 0; step <= REPLAYS; step++) {
    compute_on_cpu(self->size / NODES, step);
    gpu_upload(on_gpu[0], inputs[self->rank], sizeof(tensor), stream);
    gpu_upload(on_gpu[1], residual, sizeof(tensor), stream);
    gpu_upload(on_gpu[2], weight, sizeof(tensor), stream);
    if (graph) {
      CU_CHECK(GraphLaunch, graph, stream);
    } else {
      ALLSUM_CHECK(allsum_all_reduce_norm(comm, &args, &norm, stream));
    }
    right &= matches(args.output, expected_output, stream);
    right &= matches(norm.residual_out, expected_residual, stream);
    ALLSUM_CHECK(allsum_comm_status(comm, NULL));
    if (graph) continue;
    gpu_begin_capture(stream);
    ALLSUM_CHECK(allsum_all_reduce_norm(comm, &args, &norm, stream));
    graph = gpu_end_capture(stream);
  }
  CU_CHECK(GraphExecDestroy, graph);  // NCCL waits for that before it destroys its communicator
  gpu_free(on_gpu);
  return right;
}

static int run_rank(job_rank *self, void *unused) {
  (void)unused;
  int node_size = self->size / NODES;
  ncclComm_t nccl = nccl_new_comm_across(self, node_size);

  // On real nodes one path serves all, and the default config too.
  char path[64];
  (void)snprintf(path, sizeof path, "/tmp/allsum-%d-node-%d", (int)getppid(),
                 self->rank / node_size);
  allsum_config config = ALLSUM_CONFIG_INIT;
  config.max_blocks = job_sm_share(self);  // a node does not know that the other shares its GPU
  allsum_comm *comm = NULL;
  ALLSUM_CHECK(allsum_comm_init_path(&comm, self->rank % node_size, node_size, path, &config));
  ALLSUM_CHECK(allsum_comm_join_nodes(comm, NODES, sum_nodes_with_nccl, nccl));

  bool right = run_and_check(self, comm);
  if (!right) (void)fprintf(stderr, "Rank %d differs from the CPU reference.\n", self->rank);
  ALLSUM_CHECK(allsum_comm_destroy(comm));
  NCCL_CHECK(CommDestroy, nccl);
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}

static bool run_nodes(int node_size) {
  bool right = job_run_ranks(NODES * node_size, run_rank, NULL, DEADLINE_S, NULL) == 0;
  printf("%d nodes x %d: %s\n", NODES, node_size,
         right ? "every rank matches the CPU reference bit for bit." : "FAILED");
  return right;
}

int main(int argc, char **argv) {
  int node_size = options_parse_ranks_only(argc, argv, usage);
  if (NODES * node_size > ALLSUM_MAX_RANKS) {
    options_refuse("--ranks is %d, but a node has at most %d here", node_size,
                   ALLSUM_MAX_RANKS / NODES);
  }
  int gpus = job_count_gpus();
  if (gpus == 0) {
    (void)fputs("Found no GPU.\n", stderr);
    return EXIT_FAILURE;
  }
  if (NODES * (node_size ? node_size : 2) > gpus) program_restart_under_mps(argc, argv);
  bool right = node_size ? run_nodes(node_size) : run_nodes(2) && run_nodes(1);
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
