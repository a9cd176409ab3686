// What launches, graphs and communicators take up on a GPU of an H100's size.
#include "tests/harness/kernels.h"
#include "tests/sim/machine.h"

enum { SMS = 132, COMMS = 8 };

static const trial_spec usual = {
    .dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = 40, .hidden = 256};

static allsum_comm *comm_with_blocks(job_rank *self, int max_blocks) {
  allsum_config config = test_config();
  config.max_blocks = max_blocks;
  return job_new_comm(self, &config);
}

static sim_graph_counts count_graph_of(const trial *t, int calls, CUstream stream) {
  CUgraphExec graph = capture_calls(t, calls, stream);
  sim_graph_counts counts = sim_count_graph(graph);
  CU_CHECK(GraphExecDestroy, graph);
  return counts;
}

static bool is_gated(allsum_comm *comm, CUstream stream) {
  trial *t = trial_new(comm, stream, usual);
  int kernels = count_graph_of(t, 1, stream).kernels;
  trial_free(t);
  return kernels == 2;
}

static void reserve_in_turn(job_rank *self) {
  allsum_comm *comms[3];
  for (int i = 0; i < 3; i++) {
    comms[i] = comm_with_blocks(self, 0);
    CHECK(info_of(comms[i]).max_blocks == (i < 2 ? 32 : 28) &&
          is_gated(comms[i], self->stream) == (i == 2));
  }
  for (int method = 0; method < METHODS; method++) {
    check_trial(self, comms[2], with_method(usual, method));
  }
  if (self->rank == 0) CHECK_OK(allsum_comm_destroy(comms[0]));
  CHECK(is_gated(comm_with_blocks(self, 0), self->stream));  // rank 1 still has no room
  if (self->rank == 1) CHECK_OK(allsum_comm_destroy(comms[0]));
  CHECK(!is_gated(comm_with_blocks(self, 0), self->stream));
  CHECK(info_of(comm_with_blocks(self, 100)).max_blocks == 100);
}

TEST(footprint, two_communicators_wait_in_full_and_later_ones_behind_a_gate) {
  on_machine((sim_machine){.sms = SMS}, 2, reserve_in_turn);
}

// Rank 1 calls only once another kernel of rank 0 has run.
static void run_kernel_among_waiters(job_rank *self) {
  CUfunction kernel = gpu_kernel(test_image, "late_copy");
  trial *trials[COMMS];
  CUstream streams[COMMS];
  trial_spec spec = usual;
  spec.tokens = 32;
  spec.pdl = ALLSUM_PDL | ALLSUM_PDL_EARLY_TRIGGER;
  for (int i = 0; i < COMMS; i++) {
    streams[i] = gpu_new_stream();
    trials[i] = trial_new(comm_with_blocks(self, 0), streams[i], spec);
  }
  if (self->rank == 1) job_barrier(self);
  // Two calls each, but one for the first communicator, which alone may start its next early.
  for (int i = 1; i < 2 * COMMS; i++) {
    CHECK_OK(trial_call(trials[i / 2], streams[i / 2]));
  }
  if (self->rank == 0) {
    job_sleep(0.01);
    gpu_launch(kernel, 1, 32, &(test_kernel_args){0}, false, self->stream);
    CU_CHECK(StreamSynchronize, self->stream);
    CHECK_OK(allsum_comm_status(trials[0]->comm, NULL));
    job_barrier(self);
  }
  for (int i = 0; i < COMMS; i++) check_result(trials[i], streams[i]);
  for (int i = 0; i < COMMS; i++) trial_free(trials[i]);
}

// There is room for half the SMs' blocks, the gates, and no more than one other.
TEST(footprint, eight_communicators_that_wait_leave_room) {
  on_machine((sim_machine){.sms = SMS, .resident_blocks = 2 * 32 + 6 + 1}, 2,
             run_kernel_among_waiters);
}

static void run_sm80_code(job_rank *self) {
  allsum_comm *comm = test_comm(self);
  check_every_method(self, comm,
                     (trial_spec){.dtype = ALLSUM_BFLOAT16,
                                  .fusion = LLAMA,
                                  .pdl = ALLSUM_PDL | ALLSUM_PDL_EARLY_TRIGGER,
                                  .tokens = 1,
                                  .hidden = 8192});
  CHECK_OK(allsum_comm_destroy(comm));
}

TEST(footprint, code_for_ampere_gets_no_clusters_or_pdl_on_hopper) {
  on_machine((sim_machine){.compiled_for = 80}, 2, run_sm80_code);
}

RANK_TEST(footprint, ordering_adds_two_nodes_to_a_graph_and_keeps_its_pdl_edges, 1) {
  trial_spec spec = usual;
  spec.pdl = ALLSUM_PDL;
  spec.tokens = 1;
  for (uint64_t flags = 0; flags <= ALLSUM_CALLER_ORDERS_GRAPHS; flags++) {
    trial *t = trial_new(test_comm_with(self, (test_settings){.flags = flags}), self->stream, spec);
    sim_graph_counts counts = count_graph_of(t, 5, self->stream);
    int events = flags ? 0 : 1;
    CHECK(counts.kernels == 5 && counts.pdl_edges == 4 && counts.plain_edges == 2 * events);
    CHECK(counts.event_waits == events && counts.event_records == events);
    trial_free(t);
  }
}

static sim_resources resources_at_rest(job_rank *self) {
  for (int round = 0; round < 2; round++) {  // a rank frees what its peers have closed
    job_barrier(self);
    allsum_comm *alone = NULL;
    CHECK_OK(allsum_comm_init_all(&alone, 1, &self->device, NULL));
    CHECK_OK(allsum_comm_destroy(alone));
  }
  return sim_live_resources();
}

static CUgraphExec outlive_communicator(job_rank *self, int method) {
  trial *t = trial_new(test_comm(self), self->stream, with_method(usual, method));
  CUgraphExec graph = capture_trial(t, self->stream);
  free_trial_and_comm(t);
  return graph;
}

// Only a graph with a copy or a buffer holds memory. The first leaves its local state to the rest.
RANK_TEST(footprint, destroyed_communicators_are_freed_with_or_before_their_graphs, 2) {
  CU_CHECK(GraphExecDestroy, outlive_communicator(self, 0));
  sim_resources before = resources_at_rest(self);
  for (int method = 0; method < METHODS; method++) {
    CUgraphExec graph = outlive_communicator(self, method);
    bool holds = with_method(usual, method).mode >= COPY_ENGINE;
    sim_resources with_graph = resources_at_rest(self);
    CHECK((with_graph.allocations > before.allocations) == holds);
    CHECK(with_graph.user_objects == holds);
    CU_CHECK(GraphExecDestroy, graph);
    sim_resources after = resources_at_rest(self);
    CHECK(memcmp(&before, &after, sizeof before) == 0);
  }
}
