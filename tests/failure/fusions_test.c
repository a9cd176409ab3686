// A fused call that fails on the device sets every bit of what it cannot finish, and touches
// nothing else.
#include "tests/harness/harness.h"

static const trial_spec usual = {
    .dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = 5, .hidden = 384};

static trial *new_trial(job_rank *self, trial_spec spec, uint64_t timeout_ms) {
  test_settings settings = {.timeout_ms = timeout_ms, .workspace_bytes = 1 << 20};
  return trial_new(test_comm_with(self, settings), self->stream, spec);
}

static void check_fails(job_rank *self, trial *t, CUgraphExec graph, allsum_status status) {
  CU_CHECK(GraphLaunch, graph, self->stream);
  trial_fetch(t, self->stream);
  CHECKF(allsum_comm_status(t->comm, NULL) == status, "rank %d, %s: not %s, but %s", self->rank,
         trial_describe(&t->spec), allsum_status_name(status),
         allsum_status_name(allsum_comm_status(t->comm, NULL)));
  CHECK(trial_is_poisoned(t));
  CU_CHECK(GraphExecDestroy, graph);
}

// Rank 1 comes only after the others have given up, and so starts on a failed communicator.
static void check_timeouts(job_rank *self) {
  static const size_t forms[] = {1, 4, 8, 15, 0, 3, 5, 17};
  for (size_t i = 0; i < COUNT(forms); i++) {
    trial_spec spec = usual;
    spec.quant = quant_form(forms[i]);
    spec.quant.without_output = i % 2;
    spec.padding = i % 3 == 2 ? 3 : 0;
    spec.sharding = i < 4 ? REPLICATED : i < 7 ? SHARDED : SCATTERED;
    if (i == 2) spec.compression = ALLSUM_COMPRESS_FP8;
    if (i % 4 == 3) spec.moe = moe_form(6, 2);
    trial *t = new_trial(self, with_usable_method(spec, i + i / 4), 30);
    CUgraphExec graph = capture_on_all_ranks(self, t, 1);
    if (self->rank == 1) job_barrier(self);
    check_fails(self, t, graph, ALLSUM_ERROR_TIMEOUT);
    if (self->rank != 1) job_barrier(self);
    job_barrier(self);
    free_trial_and_comm(t);
  }
}

// Each of these changes what crosses the links.
static void check_mismatches(job_rank *self) {
  for (int way = 0; way < 5; way++) {
    trial_spec spec = with_method(usual, way % 2 ? 1 : 3);
    spec.quant = (trial_quant){ALLSUM_FP8_PER_GROUP, ALLSUM_ROW_MAJOR, 64, .without_output = true};
    spec.sharding = way == 0 ? REPLICATED : SHARDED;
    if (self->rank == 1) {
      if (way == 0) spec.compression = ALLSUM_COMPRESS_FP8;
      if (way == 1) spec.sharding = REPLICATED;
      if (way == 2) spec.quant.without_output = false;
      if (way == 3) spec.quant.format = ALLSUM_FP8_PER_GROUP_UE8M0;
      if (way == 4) spec.quant.group = 128;
    }
    trial *t = new_trial(self, spec, 20000);
    check_fails(self, t, capture_on_all_ranks(self, t, 1), ALLSUM_ERROR_MISMATCH);
    job_barrier(self);
    free_trial_and_comm(t);
  }
}

static void set_last_index(trial *t, int32_t index, CUstream stream) {
  const trial_place *place = &t->places[MOE_INDICES];
  memcpy(t->before + place->offset + (place->columns - 1) * sizeof index, &index, sizeof index);
  gpu_upload(t->device, t->before, t->bytes, stream);
}

// In an allocation of their own, the simulator faults on any read beyond them.
static void *isolate_experts(trial *t, CUstream stream) {
  const trial_place *place = &t->places[INPUT];
  void *experts = gpu_alloc(place->rows * place->stride);
  gpu_upload(experts, t->before + place->offset, place->rows * place->stride, stream);
  t->args.input = experts;
  return experts;
}

// Only the last token must fail. A rank that has no part of it may even finish.
static void check_fails_at_last_token(job_rank *self, trial *t) {
  CUgraphExec graph = capture_on_all_ranks(self, t, 1);
  CU_CHECK(GraphLaunch, graph, self->stream);
  trial_fetch(t, self->stream);
  if (allsum_comm_status(t->comm, NULL) == ALLSUM_OK) CHECK(trial_matches(t));
  CHECK(trial_is_poisoned_from(t, t->spec.tokens - 1));
  CU_CHECK(GraphExecDestroy, graph);
  job_barrier(self);
  allsum_failure failure = ALLSUM_FAILURE_INIT;
  CHECK_ERROR(allsum_comm_status(t->comm, &failure), ALLSUM_ERROR_INDEX, "index");
  CHECK(failure.rank == 1);
}

// The wider rows are spread over a cluster, whose blocks need not fail together.
RANK_TEST(fusions, with_a_bad_index_fail_on_every_rank, 3) {
  for (size_t i = 0; i < scaled(6, 24); i++) {
    trial_spec spec = usual;
    spec.fusion = i % 6 == 2 ? PLAIN : LLAMA;
    spec.moe = moe_form(6, 2);
    spec.tokens = i % 7 < 4 ? 5 : 1 + i;
    spec.hidden = i % 5 < 3 ? 384 : 4096;
    if (i % 2) spec.quant = quant_form(i);
    if (i % 6 == 3) spec.sharding = SHARDED;
    if (i % 6 == 4) spec.sharding = SCATTERED;
    if (i % 6 == 5) spec.compression = ALLSUM_COMPRESS_FP8;
    trial *t = new_trial(self, with_method(spec, (int)(i + i / 6) % 4), 20000);
    const int32_t bad[] = {(int32_t)t->moe.rows, -2, INT32_MAX, INT32_MIN, (int32_t)t->moe.rows};
    if (self->rank == 1) set_last_index(t, bad[i % COUNT(bad)], self->stream);
    void *experts = isolate_experts(t, self->stream);
    check_fails_at_last_token(self, t);
    job_barrier(self);
    gpu_free(experts);
    job_barrier(self);
    free_trial_and_comm(t);
  }
}

RANK_TEST(fusions, that_fail_poison_their_results, 3) {
  check_timeouts(self);
  check_mismatches(self);
}
