// Several nodes on one machine. A second communicator, of the ranks with the same number, stands in
// for the network.
#include <stdio.h>
#include <stdlib.h>

#include "tests/harness/collective.h"
#include "tests/harness/harness.h"

enum { NODES = 2, WORKSPACE_BYTES = 512 << 10 };

// Where the communicators meet, and this process's place.
static const char *folder;
static int node, node_size, local_rank;

typedef struct {
  allsum_comm *comm;
  int result;  // if not 0, the callback only returns this
} network;

static int sum_nodes(void *user, void *shard, size_t count, allsum_dtype dtype,
                     allsum_stream stream) {
  const network *net = user;
  allsum_args args = ALLSUM_ARGS_INIT;
  args.dtype = dtype;
  args.hidden = count;
  args.input = args.output = shard;
  return net->result ? net->result : (int)allsum_all_reduce(net->comm, &args, stream);
}

static allsum_comm *init_by_path(const char *name, int number, int rank, int size,
                                 allsum_config config) {
  char path[4096];
  (void)snprintf(path, sizeof path, "%s/%s-%d", folder, name, number);
  if (!config.max_blocks)
    config.max_blocks = 8;  // no communicator knows how many others share the GPU
  allsum_comm *comm = NULL;
  CHECK_OK(allsum_comm_init_path(&comm, rank, size, path, &config));
  return comm;
}

static allsum_config node_config(void) {
  allsum_config config = test_config();
  config.workspace_bytes = WORKSPACE_BYTES;
  return config;
}

static network connect_nodes(const job_rank *self) {
  node_size = self->size / NODES;
  node = self->rank / node_size;
  local_rank = self->rank % node_size;
  return (network){.comm = init_by_path("network", local_rank, node, NODES, node_config())};
}

static allsum_comm *init_node(allsum_config config) {
  return init_by_path("node", node, local_rank, node_size, config);
}

static allsum_comm *join(network *net, allsum_config config) {
  allsum_comm *comm = init_node(config);
  CHECK_OK(allsum_comm_join_nodes(comm, NODES, sum_nodes, net));
  return comm;
}

static void on_nodes(int ranks_per_node, rank_body body) {
  folder = test_folder();
  on_ranks(NODES * ranks_per_node, body);
}

// ---- Trials over all nodes ----------------------------------------------------------------------

static void make_input(const trial_spec *spec, int of_node, int rank, void *values) {
  uint64_t seed = (spec->seed * NODES + (uint64_t)of_node) * ALLSUM_MAX_RANKS + (uint64_t)rank;
  ref_fill_random(spec->dtype, values, spec->tokens * spec->hidden, ~seed);
}

// A trial knows one node. To make it expect the sum of the nodes' rounded sums, its rank 0 gets
// that and the others -0, which changes no sum.
static void fill_with_total(const trial_spec *spec, operand which, int rank, void *values,
                            size_t count) {
  if (which != INPUT) return;
  for (size_t i = 0; i < count; i++) ref_set(spec->dtype, values, i, -0.0F);
  if (rank != 0) return;
  size_t bytes = count * ref_element_bytes(spec->dtype);
  char *room = test_malloc((size_t)(node_size + NODES) * bytes);
  const void *inputs[ALLSUM_MAX_RANKS];
  const void *sums[NODES];
  for (int n = 0; n < NODES; n++) {
    for (int r = 0; r < node_size; r++) {
      make_input(spec, n, r, room + (size_t)r * bytes);
      inputs[r] = room + (size_t)r * bytes;
    }
    char *sum = room + (size_t)(node_size + n) * bytes;
    ref_sum(spec->dtype, node_size, inputs, count, sum);
    sums[n] = sum;
  }
  ref_sum(spec->dtype, NODES, sums, count, values);
  free(room);
}

// Replaces the input that fill_with_total made by this rank's true input.
static void upload_true_input(trial *t, CUstream stream) {
  const trial_spec *spec = &t->spec;
  size_t element = ref_element_bytes(spec->dtype);
  size_t row_bytes = spec->hidden * element;
  char *values = test_malloc(spec->tokens * row_bytes);
  make_input(spec, node, local_rank, values);
  bool survives = t->args.input != t->args.output && t->args.input != t->norm.residual_out;
  size_t offset = (size_t)((const char *)t->args.input - t->device);
  for (size_t row = 0; row < spec->tokens; row++, offset += row_bytes + spec->padding * element) {
    memcpy(t->before + offset, values + row * row_bytes, row_bytes);
    if (survives) memcpy(t->expected + offset, values + row * row_bytes, row_bytes);
  }
  gpu_upload(t->device, t->before, t->bytes, stream);
  free(values);
}

static void check_over_nodes(job_rank *self, allsum_comm *comm, trial_spec spec, int replays) {
  static uint64_t seed;
  spec.fill = fill_with_total;
  spec.seed = ++seed;
  trial *t = trial_new(comm, self->stream, spec);
  upload_true_input(t, self->stream);
  check_call(t, self->stream);
  CUgraphExec graph = replays ? capture_trial(t, self->stream) : NULL;
  for (int replay = 0; replay < replays; replay++) {
    trial_reseed(t, ++seed, self->stream);
    upload_true_input(t, self->stream);
    CU_CHECK(GraphLaunch, graph, self->stream);
    check_result(t, self->stream);
  }
  if (graph) CU_CHECK(GraphExecDestroy, graph);
  trial_free(t);
}

static void check_sums(job_rank *self, allsum_comm *comm, uint64_t random) {
  static const unsigned fusions[] = {PLAIN, LLAMA, PRE_POST};
  static const size_t hiddens[] = {1, 7, 256, 1237, 2880};
  for (size_t i = 0; i < METHODS * COUNT(fusions); i++) {
    trial_spec spec = with_method((trial_spec){.fusion = fusions[i / METHODS]}, (int)(i % METHODS));
    spec.dtype = float_dtype(random_below(&random, 3));
    spec.aliasing = (aliasing)random_below(&random, ALIASINGS);
    spec.tokens = 1 + random_below(&random, scaled(40, 4));
    spec.hidden = hiddens[random_below(&random, COUNT(hiddens))];
    collective_rank_options own = collective_draw_rank_options(&random, self->rank);
    spec.pdl = own.pdl;
    if (spec.mode < ZERO_COPY) {
      spec.misalignment = own.input.misalignment;
      spec.padding = own.input.padding;
    }
    check_over_nodes(self, comm, spec, i % 4 ? 0 : 2);
  }
  for (size_t i = 0; i < 2; i++) {  // in chunks
    trial_spec spec = {
        .dtype = ALLSUM_FLOAT32, .fusion = fusions[i], .tokens = scaled(200, 50), .hidden = 1028};
    check_over_nodes(self, comm, spec, (int)scaled(2, 0));
  }
}

static void run_sums(job_rank *self) {
  network net = connect_nodes(self);
  allsum_config config = node_config();
  for (config.transport = ALLSUM_TRANSPORT_PEER; config.transport <= ALLSUM_TRANSPORT_HOST;
       config.transport++) {
    allsum_comm *comm = join(&net, config);
    allsum_info info = info_of(comm);
    CHECK(info.nodes == NODES && info.size == node_size && info.rank == local_rank);
    check_sums(self, comm, 2 * (uint64_t)node_size + config.transport);
    CHECK_OK(allsum_comm_destroy(comm));
  }
  CHECK_OK(allsum_comm_destroy(net.comm));
}

TEST(nodes, two_of_1_rank_are_exact) { on_nodes(1, run_sums); }
TEST(nodes, two_of_2_ranks_are_exact) { on_nodes(2, run_sums); }
TEST(nodes, two_of_3_ranks_are_exact) { on_nodes(3, run_sums); }

// ---- Refusals and failures ----------------------------------------------------------------------

static void refuse_to_join(job_rank *self, network *net) {
  allsum_config config = node_config();
  config.workspace_bytes <<= node;
  allsum_comm *comm = init_node(config);
  CHECK_ERROR(allsum_comm_join_nodes(NULL, NODES, sum_nodes, net), ALLSUM_ERROR_ARGUMENT,
              "comm is NULL");
  CHECK_ERROR(allsum_comm_join_nodes(comm, NODES, NULL, net), ALLSUM_ERROR_ARGUMENT,
              "sum_nodes is NULL");
  CHECK_ERROR(allsum_comm_join_nodes(comm, 0, sum_nodes, net), ALLSUM_ERROR_ARGUMENT, "nodes is 0");
  CHECK_ERROR(allsum_comm_join_nodes(comm, NODES, sum_nodes, &(network){.result = 7}),
              ALLSUM_ERROR_SYSTEM, "returned 7");
  CHECK_ERROR(allsum_comm_join_nodes(comm, NODES, sum_nodes, net), ALLSUM_ERROR_MISMATCH,
              "nodes differ");
  CHECK_ERROR(allsum_comm_join_nodes(comm, 3, sum_nodes, net), ALLSUM_ERROR_MISMATCH, "nodes is 3");
  check_trial(self, comm, small_call);  // still that of one node
  CHECK_OK(allsum_comm_destroy(comm));
}

// Nodes with other GPUs differ in these without being asked to. They must be refused, or be exact.
static void join_unlike_nodes(job_rank *self, network *net) {
  for (int way = 0; way < 2; way++) {
    allsum_config config = node_config();
    if (node == 1 && way == 0) config.max_blocks = 3;
    if (node == 1 && way == 1) config.transport = ALLSUM_TRANSPORT_HOST;
    allsum_comm *comm = init_node(config);
    allsum_status status = allsum_comm_join_nodes(comm, NODES, sum_nodes, net);
    CHECKF(status == ALLSUM_OK || status == ALLSUM_ERROR_MISMATCH, "%s", allsum_last_error());
    if (status == ALLSUM_OK) check_sums(self, comm, (uint64_t)way);
    CHECK_OK(allsum_comm_destroy(comm));
  }
}

static void refuse_call(job_rank *self, allsum_comm *comm, ref_kind kind, allsum_dtype dtype,
                        allsum_op op) {
  collective_spec spec = {
      .call = {.kind = kind, .dtype = dtype, .op = op, .tokens = 2, .hidden = 64}};
  collective *c = collective_new(comm, self->stream, spec);
  CHECK_ERROR(collective_call(c, self->stream), ALLSUM_ERROR_ARGUMENT, "nodes");
  collective_free(c);
}

static void refuse_other_calls(job_rank *self, network *net) {
  allsum_comm *comm = join(net, node_config());
  CHECK_ERROR(allsum_comm_join_nodes(comm, NODES, sum_nodes, net), ALLSUM_ERROR_ARGUMENT,
              "already");
  for (ref_kind kind = REF_ALL_REDUCE + 1; kind < REF_KINDS; kind++) {
    refuse_call(self, comm, kind, ALLSUM_FLOAT32, ALLSUM_SUM);
  }
  refuse_call(self, comm, REF_ALL_REDUCE, ALLSUM_INT32, ALLSUM_SUM);
  refuse_call(self, comm, REF_ALL_REDUCE, ALLSUM_FLOAT32, ALLSUM_AVG);
  CHECK_ERROR(allsum_barrier(comm, self->stream), ALLSUM_ERROR_ARGUMENT, "nodes");

  trial *t = trial_new(comm, self->stream, small_call);
  CHECK_ERROR(allsum_reduce_scatter_norm(comm, &t->args, &t->norm, self->stream),
              ALLSUM_ERROR_ARGUMENT, "nodes");
  t->norm.flags = ALLSUM_NORM_SHARDED;
  CHECK_ERROR(trial_call(t, self->stream), ALLSUM_ERROR_ARGUMENT, "nodes");
  t->norm.flags = 0;
  t->args.compression = ALLSUM_COMPRESS_FP8;
  CHECK_ERROR(trial_call(t, self->stream), ALLSUM_ERROR_ARGUMENT, "nodes");
  trial_free(t);

  check_over_nodes(self, comm, small_call, 0);
  CHECK_OK(allsum_comm_destroy(comm));
}

// Captured, since a rank that learns of the failure first would refuse the call, and leave the
// other node waiting in the callback.
static void fail_inside_one_node(job_rank *self, network *net) {
  allsum_comm *comm = join(net, node_config());
  trial *t = trial_new(comm, self->stream, small_call);
  if (self->rank == 1) t->norm.eps *= 2;
  CUgraphExec graph = capture_on_all_ranks(self, t, 1);
  CU_CHECK(GraphLaunch, graph, self->stream);
  trial_fetch(t, self->stream);
  job_barrier(self);
  CHECK(trial_is_poisoned(t));
  CHECK_ERROR(allsum_comm_status(comm, NULL),
              node == 0 ? ALLSUM_ERROR_MISMATCH : ALLSUM_ERROR_RANK_LOST,
              node == 0 ? "ranks disagree" : "another node failed");
  CU_CHECK(GraphExecDestroy, graph);
  free_trial_and_comm(t);
}

// Within each node the ranks agree.
static void skip_on_one_node(job_rank *self, network *net) {
  allsum_comm *comm = init_node(node_config());
  if (node == 0) CHECK_OK(allsum_skip(comm, self->stream));  // ignored: it precedes the join
  CHECK_OK(allsum_comm_join_nodes(comm, NODES, sum_nodes, net));
  check_over_nodes(self, comm, small_call, 0);
  trial *t = trial_new(comm, self->stream, small_call);
  CUgraphExec graph = capture_trial(t, self->stream);
  if (node == 0) CHECK_OK(allsum_skip(comm, self->stream));
  CU_CHECK(GraphLaunch, graph, self->stream);
  CHECK_POISONED(t, self->stream);
  CHECK_ERROR(allsum_comm_destroy(comm), ALLSUM_ERROR_MISMATCH, "the nodes disagree");
  CU_CHECK(GraphExecDestroy, graph);
  trial_free(t);
}

static void fail_in_callback(job_rank *self, network *net) {
  allsum_comm *comm = join(net, node_config());
  trial *t = trial_new(comm, self->stream, small_call);
  net->result = 7;
  CHECK_ERROR(trial_call(t, self->stream), ALLSUM_ERROR_SYSTEM, "returned 7");
  CU_CHECK(StreamSynchronize, self->stream);
  job_barrier(self);
  free_trial_and_comm(t);
}

static void run_failures(job_rank *self) {
  network net = connect_nodes(self);
  refuse_to_join(self, &net);
  join_unlike_nodes(self, &net);
  refuse_other_calls(self, &net);
  fail_inside_one_node(self, &net);
  skip_on_one_node(self, &net);
  fail_in_callback(self, &net);
  CHECK_OK(allsum_comm_destroy(net.comm));
}

TEST(nodes, refusals_and_failures_are_reported) { on_nodes(2, run_failures); }
