// Calls among other kernels, in graphs, and on several streams and communicators.
#include <stdlib.h>

#include "csrc/comm/registry.h"
#include "tests/harness/harness.h"
#include "tests/harness/kernels.h"

static const trial_spec small = {
    .dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = 2, .hidden = 1024};

static test_kernel_args copy_args(char *to, const char *from, size_t bytes, uint32_t delay_ns) {
  return (test_kernel_args){.to = (uint32_t *)to,
                            .from = (const uint32_t *)from,
                            .words = (uint32_t)(bytes / 4),
                            .delay_ns = delay_ns};
}

static void stall(CUstream stream, uint32_t delay_ns) {
  test_kernel_args args = copy_args(NULL, NULL, 0, delay_ns);
  gpu_launch(gpu_kernel(test_image, "late_copy"), 1, 32, &args, false, stream);
}

// The producer lets the call start, and writes all its operands 200 us later.
COMM_TEST(ordering, pdl_reads_nothing_before_the_producer_ends, 2) {
  CUfunction late_copy = gpu_kernel(test_image, "late_copy");
  trial_spec spec = small;
  spec.fusion = PRE_POST;
  spec.pdl = ALLSUM_PDL | ALLSUM_PDL_EARLY_TRIGGER;
  for (int method = 0; method < METHODS; method++) {
    trial *t = trial_new(comm, self->stream, with_method(spec, method));
    char *operands = gpu_alloc(t->bytes);
    gpu_upload(operands, t->before, t->bytes, self->stream);
    test_kernel_args args = copy_args(t->device, operands, t->bytes, 200000);
    gpu_begin_capture(self->stream);
    CU_CHECK(MemsetD8Async, (CUdeviceptr)t->device, 0, t->bytes, self->stream);
    gpu_launch(late_copy, 1, 128, &args, false, self->stream);
    CHECK_OK(trial_call(t, self->stream));
    CUgraphExec graph = gpu_end_capture(self->stream);
    for (int replay = 0; replay < 3; replay++) {
      CU_CHECK(GraphLaunch, graph, self->stream);
      check_result(t, self->stream);
    }
    CU_CHECK(GraphExecDestroy, graph);
    gpu_free(operands);
    trial_free(t);
  }
}

// Shows that the test above can fail: in the call's place, a kernel that does not wait reads too
// soon.
RANK_TEST(ordering, without_the_pdl_wait_the_producer_is_missed, 1) {
  enum { BYTES = 1024 };
  CUfunction late_copy = gpu_kernel(test_image, "late_copy");
  CUfunction copy_without_pdl_wait = gpu_kernel(test_image, "copy_without_pdl_wait");
  char *source = gpu_alloc((size_t)3 * BYTES);
  test_kernel_args produce = copy_args(source + BYTES, source, BYTES, 200000);
  test_kernel_args consume = copy_args(source + (size_t)2 * BYTES, source + BYTES, BYTES, 0);
  gpu_begin_capture(self->stream);
  CU_CHECK(MemsetD8Async, (CUdeviceptr)source, 1, BYTES, self->stream);
  CU_CHECK(MemsetD8Async, (CUdeviceptr)produce.to, 2, BYTES, self->stream);
  gpu_launch(late_copy, 1, 128, &produce, false, self->stream);
  gpu_launch(copy_without_pdl_wait, 1, 128, &consume, true, self->stream);
  CUgraphExec graph = gpu_end_capture(self->stream);
  char seen = 0;
  for (int replay = 0; replay < 20 && seen != 2; replay++) {
    CU_CHECK(GraphLaunch, graph, self->stream);
    gpu_download(&seen, consume.to, 1, self->stream);
  }
  CHECK(seen == 2);
}

COMM_TEST(ordering, graphs_replay_among_eager_calls, 3) {
  enum { CALLS = 1 + 2 + 3 };
  trial *trials[CALLS];
  CUgraphExec graphs[3];
  trial_spec spec = small;
  spec.pdl = ALLSUM_PDL;
  for (int call = 0; call < CALLS; call++)
    trials[call] = trial_new(comm, self->stream, with_method(spec, call));
  for (int graph = 0, call = 0; graph < 3; graph++) {
    gpu_begin_capture(self->stream);
    for (int i = 0; i <= graph; i++) CHECK_OK(trial_call(trials[call++], self->stream));
    graphs[graph] = gpu_end_capture(self->stream);
  }
  for (size_t replay = 0; replay < scaled(1000, 18); replay++) {
    size_t graph = replay % 3;
    trial **first = &trials[graph * (graph + 1) / 2];
    for (size_t i = 0; i <= graph; i++) trial_reseed(first[i], 3 * replay + i, self->stream);
    if (self->rank == 1 && replay % 7 == 0) job_sleep(1e-3);
    CU_CHECK(GraphLaunch, graphs[graph], self->stream);
    if (replay % 5 < 2) check_trial(self, comm, small);
    for (size_t i = 0; i <= graph; i++) check_result(first[i], self->stream);
  }
  for (int graph = 0; graph < 3; graph++) CU_CHECK(GraphExecDestroy, graphs[graph]);
  for (int call = 0; call < CALLS; call++) trial_free(trials[call]);
}

// Leaves the communicator as if it had run for a long time, with its clock and flags near `value`.
static void fast_forward(job_rank *self, allsum_comm *handle, uint32_t value) {
  allsum_communicator *comm = NULL;
  CHECK_OK(allsum_lock(handle, ALLSUM_OPEN, &comm));
  allsum_control *control = malloc(sizeof *control);
  allsum_control *both[] = {comm->args.control, comm->args.local};
  for (size_t i = 0; i < COUNT(both); i++) {
    gpu_download(control, both[i], sizeof *control, self->stream);
    // The headers that are there already need the epoch's two low bits to stay.
    control->started = (value / ALLSUM_GRID_BLOCKS - 4) / 4 * 4 + control->started % 4;
    control->epoch_counter = control->started * ALLSUM_GRID_BLOCKS;
    for (int block = 0; block < ALLSUM_GRID_BLOCKS; block++) {
      for (int rank = 0; rank < ALLSUM_MAX_RANKS; rank++) control->flags[block][rank] = value;
    }
    job_barrier(self);
    gpu_upload(both[i], control, sizeof *control, self->stream);
    job_barrier(self);
  }
  comm->calls = value;
  allsum_unlock(comm);
  free(control);
}

// Most blocks are idle while the first ones wrap.
COMM_TEST(ordering, counters_wrap, 3) {
  static const uint32_t starts[] = {(1U << 31) - 6, UINT32_MAX - 5};
  for (size_t i = 0; i < COUNT(starts); i++) {
    fast_forward(self, comm, starts[i]);
    check_every_method(self, comm,
                       (trial_spec){.dtype = ALLSUM_FLOAT16, .tokens = 1, .hidden = 64});
    check_every_method(
        self, comm,
        (trial_spec){.dtype = ALLSUM_FLOAT16, .tokens = scaled(128, 8), .hidden = 2048});
  }
}

// Left to themselves, the ranks would run the two calls in opposite orders.
COMM_TEST(ordering, eager_calls_keep_their_order_across_streams, 2) {
  for (int method = 0; method < 6; method++) {
    CUstream streams[] = {gpu_new_stream(), gpu_new_stream()};
    trial_spec spec = with_method(small, method);
    trial *first = trial_new(comm, self->stream, spec);
    spec.seed++;
    trial *second = trial_new(comm, self->stream, spec);
    stall(streams[self->rank], 2000000);
    CHECK_OK(trial_call(first, streams[0]));
    CU_CHECK(StreamDestroy, streams[0]);
    CHECK_OK(trial_call(second, streams[1]));
    check_result(second, streams[1]);
    check_result(first, streams[1]);
    CU_CHECK(StreamDestroy, streams[1]);
    trial_free(first);
    trial_free(second);
  }
}

COMM_TEST(ordering, the_default_stream_works, 2) {
  trial *t = trial_new(comm, NULL, small);
  check_call(t, NULL);
  trial_free(t);
}

// Calls of one shape, so that only their results can show a wrong order.
static void make_alike(allsum_comm *comm, CUstream stream, int method, trial **trials, int count) {
  trial_spec spec = {.dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = scaled(512, 2)};
  spec.hidden = scaled(4096, 1024);
  spec.pdl = method % 2 ? ALLSUM_PDL | ALLSUM_PDL_EARLY_TRIGGER : 0;
  for (int i = 0; i < count; i++, spec.seed++) {
    trials[i] = trial_new(comm, stream, with_method(spec, method));
  }
}

static void check_and_free(trial **trials, int count, CUstream stream) {
  for (int i = 0; i < count; i++) check_result(trials[i], stream);
  for (int i = 0; i < count; i++) trial_free(trials[i]);
}

// Each rank holds back another branch. In between, a call goes into a second capture.
COMM_TEST(ordering, a_graphs_branches_keep_their_order, 2) {
  CUstream streams[] = {self->stream, gpu_new_stream(), gpu_new_stream()};
  CUfunction late_copy = gpu_kernel(test_image, "late_copy");
  for (int method = 0; method < STAGED_METHODS; method++) {
    trial *trials[3];
    make_alike(comm, self->stream, method, trials, 3);
    CU_CHECK(StreamBeginCapture, streams[0], CU_STREAM_CAPTURE_MODE_RELAXED);
    CU_CHECK(StreamBeginCapture, streams[2], CU_STREAM_CAPTURE_MODE_RELAXED);
    gpu_stream_wait_for(streams[1], streams[0]);
    gpu_launch(late_copy, 1, 32, &(test_kernel_args){.delay_ns = 2000000}, false,
               streams[self->rank]);
    for (int i = 0; i < 3; i++) CHECK_OK(trial_call(trials[2 * i % 3], streams[2 * i % 3]));
    gpu_stream_wait_for(streams[0], streams[1]);
    CUgraphExec graphs[] = {gpu_end_capture(streams[0]), gpu_end_capture(streams[2])};
    for (int i = 0; i < 2; i++) CU_CHECK(GraphLaunch, graphs[i], self->stream);
    check_and_free(trials, 3, self->stream);
    for (int i = 0; i < 2; i++) CU_CHECK(GraphExecDestroy, graphs[i]);
  }
}

// An eager call, two replays and an eager call, each on its own stream. The ranks hold back
// different ones.
COMM_TEST(ordering, replays_and_eager_calls_keep_their_order_across_streams, 2) {
  enum { CALLS = 4 };
  CUstream streams[CALLS] = {gpu_new_stream(), gpu_new_stream(), gpu_new_stream()};
  streams[3] = streams[0];
  for (int method = 0; method < STAGED_METHODS; method++) {
    trial *trials[CALLS];
    make_alike(comm, self->stream, method, trials, CALLS);
    CUgraphExec graphs[CALLS] = {NULL, capture_trial(trials[1], self->stream),
                                 capture_trial(trials[2], self->stream), NULL};
    stall(streams[(method + self->rank) % 3], 2000000);
    for (int i = 0; i < CALLS; i++) {
      if (graphs[i]) CU_CHECK(GraphLaunch, graphs[i], streams[i]);
      if (!graphs[i]) CHECK_OK(trial_call(trials[i], streams[i]));
    }
    check_and_free(trials, CALLS, streams[3]);
    for (int i = 1; i < 3; i++) CU_CHECK(GraphExecDestroy, graphs[i]);
  }
}

// Rank 0 starts two graphs at once. Rank 1 starts them in turn, and only when it is too late.
COMM_TEST_WITH(ordering, graphs_that_the_caller_fails_to_order_are_detected, 2,
               .flags = ALLSUM_CALLER_ORDERS_GRAPHS) {
  CUstream streams[] = {self->stream, self->rank == 0 ? gpu_new_stream() : self->stream};
  trial *trials[] = {trial_new(comm, streams[0], small), trial_new(comm, streams[1], small)};
  CUgraphExec graphs[] = {capture_trial(trials[0], streams[0]),
                          capture_trial(trials[1], streams[1])};
  job_barrier(self);
  if (self->rank == 1) job_barrier(self);
  for (int i = 0; i < 2; i++) CU_CHECK(GraphLaunch, graphs[i], streams[i]);
  for (int i = 0; i < 2; i++) trial_fetch(trials[i], streams[i]);
  if (self->rank == 0) job_barrier(self);
  CHECK_ERROR(allsum_comm_status(comm, NULL), ALLSUM_ERROR_OVERLAP, "rank 0 ran call");
  for (int i = 0; i < 2; i++) {
    CHECK(trial_is_poisoned(trials[i]));
    trial_free(trials[i]);
  }
}

// Each rank starts a different one first, at full width, so both must be resident together.
RANK_TEST(ordering, two_communicators_overlap, 2) {
  allsum_comm *comms[] = {test_comm(self), test_comm(self)};
  CUstream streams[] = {self->stream, gpu_new_stream()};
  trial_spec spec = {
      .dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = scaled(300, 16), .hidden = 4096};
  for (int method = 0; method < 4; method++) {
    trial *trials[2];
    for (int i = 0; i < 2; i++, spec.seed++)
      trials[i] = trial_new(comms[i], streams[i], with_method(spec, method));
    for (int i = 0; i < 2; i++)
      CHECK_OK(trial_call(trials[i ^ self->rank], streams[i ^ self->rank]));
    for (int i = 0; i < 2; i++) check_result(trials[i], streams[i]);
    for (int i = 0; i < 2; i++) trial_free(trials[i]);
  }
  for (int i = 0; i < 2; i++) CHECK_OK(allsum_comm_destroy(comms[i]));
}
