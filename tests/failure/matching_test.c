// Calls match by the order in which each host issues them, whoever captures what, and a call that
// fails on one rank never lets later calls pair up.
#include "tests/harness/harness.h"

COMM_TEST(matching, a_replay_matches_an_eager_call, 2) {
  for (int method = 0; method < METHODS; method++) {
    trial *t = trial_new(comm, self->stream, with_method(small_call, method));
    CUgraphExec graph = self->rank == 0 ? capture_trial(t, self->stream) : NULL;
    for (uint64_t step = 0; step < 3; step++) {
      trial_reseed(t, step, self->stream);
      if (graph) CU_CHECK(GraphLaunch, graph, self->stream);
      if (!graph) CHECK_OK(trial_call(t, self->stream));
      check_result(t, self->stream);
    }
    if (graph) CU_CHECK(GraphExecDestroy, graph);
    trial_free(t);
  }
}

COMM_TEST(matching, a_graph_that_is_never_replayed_does_no_harm, 2) {
  trial *t = trial_new(comm, self->stream, small_call);
  CUgraphExec unused = self->rank == 0 ? capture_trial(t, self->stream) : NULL;
  check_trial(self, comm, small_call);
  if (unused) CU_CHECK(GraphExecDestroy, unused);
  trial_free(t);
}

COMM_TEST(matching, different_graphs_of_the_same_call_match, 2) {
  trial *t = trial_new(comm, self->stream, small_call);
  CUgraphExec graphs[] = {capture_trial(t, self->stream), capture_trial(t, self->stream)};
  CU_CHECK(GraphLaunch, graphs[self->rank], self->stream);
  check_result(t, self->stream);
  for (int i = 0; i < 2; i++) CU_CHECK(GraphExecDestroy, graphs[i]);
  trial_free(t);
}

COMM_TEST(matching, different_calls_in_opposite_orders_are_a_mismatch, 2) {
  trial_spec other = small_call;
  other.tokens++;
  trial *trials[] = {trial_new(comm, self->stream, small_call),
                     trial_new(comm, self->stream, other)};
  CUgraphExec graphs[] = {capture_trial(trials[0], self->stream),
                          capture_trial(trials[1], self->stream)};
  for (int i = 0; i < 2; i++) CU_CHECK(GraphLaunch, graphs[i ^ self->rank], self->stream);
  for (int i = 0; i < 2; i++) {
    CHECK_POISONED(trials[i], self->stream);
    trial_free(trials[i]);
  }
  CHECK_ERROR(allsum_comm_status(comm, NULL), ALLSUM_ERROR_MISMATCH, "ranks disagree");
}

COMM_TEST(matching, a_plain_sum_compares_only_the_count_but_shows_the_shape, 2) {
  trial *t = trial_new(comm, self->stream,
                       (trial_spec){.dtype = ALLSUM_FLOAT32, .tokens = 4, .hidden = 256});
  allsum_args flat = t->args;
  flat.tokens = 1;
  flat.hidden = 1024;
  flat.input_stride = flat.output_stride = 0;
  CHECK_OK(allsum_all_reduce(comm, self->rank ? &flat : &t->args, self->stream));
  check_result(t, self->stream);
  t->args.tokens -= (size_t)self->rank;
  CUgraphExec graph = capture_on_all_ranks(self, t, 1);
  CU_CHECK(GraphLaunch, graph, self->stream);
  CU_CHECK(StreamSynchronize, self->stream);
  CHECK_ERROR(allsum_comm_status(comm, NULL), ALLSUM_ERROR_MISMATCH, " x 256 fp32");
  trial_free(t);
}

// ---- Skipped calls ------------------------------------------------------------------------------

enum { REFUSED, SKIPPED, EMPTY, WAYS };

static void skip(const trial *t, int way, CUstream stream) {
  allsum_args args = t->args;
  if (way == REFUSED) args.input = NULL;
  if (way == EMPTY) args.tokens = 0;
  CHECK_ERROR(way == SKIPPED ? allsum_skip(t->comm, stream)
                             : allsum_all_reduce_norm(t->comm, &args, &t->norm, stream),
              way == REFUSED ? ALLSUM_ERROR_ARGUMENT : ALLSUM_OK, "");
}

static CUgraphExec capture_skip_and_call(const trial *t, int way, CUstream stream) {
  gpu_begin_capture(stream);
  skip(t, way, stream);
  CHECK_OK(trial_call(t, stream));
  return gpu_end_capture(stream);
}

static void check_out_of_step(job_rank *self, trial *t, CUgraphExec graph) {
  job_barrier(self);
  CU_CHECK(GraphLaunch, graph, self->stream);
  CHECK_POISONED(t, self->stream);
  allsum_failure failure = ALLSUM_FAILURE_INIT;
  CHECK_ERROR(allsum_comm_status(t->comm, &failure), ALLSUM_ERROR_MISMATCH,
              "rank 1 has skipped a call");
  CHECK(failure.rank == 1);
  CU_CHECK(GraphExecDestroy, graph);
  free_trial_and_comm(t);
}

// The skips go to another stream, and no number of them cancels out.
RANK_TEST(matching, a_skip_on_one_rank_reaches_a_graph_captured_before_it, 3) {
  static const int counts[WAYS] = {1, 2, 256};
  CUstream other = gpu_new_stream();
  for (int way = 0; way < WAYS; way++) {
    trial *t = trial_new(test_comm(self), self->stream, with_method(small_call, way));
    CUgraphExec graph = capture_trial(t, self->stream);
    for (int i = 0; i < counts[way] && self->rank == 1; i++) skip(t, way, other);
    check_out_of_step(self, t, graph);
  }
}

RANK_TEST(matching, a_skip_in_one_ranks_capture_is_replayed, 2) {
  for (int way = 0; way < WAYS; way++) {
    trial *t = trial_new(test_comm(self), self->stream, small_call);
    check_out_of_step(self, t,
                      self->rank == 1 ? capture_skip_and_call(t, way, self->stream)
                                      : capture_trial(t, self->stream));
  }
}

// Rank 0 replays its skip, and the others each skip in another way, with calls still queued.
COMM_TEST(matching, a_skip_on_all_ranks_leaves_the_communicator_usable, 3) {
  trial *t = trial_new(comm, self->stream, small_call);
  CUgraphExec graph = capture_skip_and_call(t, REFUSED, self->stream);
  for (int step = 0; step < 2 * WAYS; step++) {
    trial_reseed(t, (uint64_t)step, self->stream);
    if (self->rank == step % 3) job_sleep(2e-3);
    for (int call = 0; call < 2; call++) {
      if (self->rank == 0) {
        CU_CHECK(GraphLaunch, graph, self->stream);
      } else {
        skip(t, (step + self->rank) % WAYS, self->stream);
        CHECK_OK(trial_call(t, self->stream));
      }
    }
    check_result(t, self->stream);
  }
  CU_CHECK(GraphExecDestroy, graph);
  trial_free(t);
}
