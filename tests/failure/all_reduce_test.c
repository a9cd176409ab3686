// Ranks that disagree, stall, die or abort.
#include <pthread.h>

#include "tests/harness/harness.h"

static const trial_spec usual = {
    .dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = 5, .hidden = 1024};

static allsum_comm *comm_with_timeout(job_rank *self, uint64_t timeout_ms) {
  return test_comm_with(self,
                        (test_settings){.timeout_ms = timeout_ms, .workspace_bytes = 2 << 20});
}

static allsum_failure check_failed(trial *t, CUstream stream, allsum_status status,
                                   const char *words) {
  allsum_failure failure = ALLSUM_FAILURE_INIT;
  trial_fetch(t, stream);
  CHECK_ERROR(allsum_comm_status(t->comm, &failure), status, words);
  CHECK(trial_is_poisoned(t));
  CHECK_ERROR(trial_call(t, stream), status, words);
  return failure;
}

static void disagree(trial *t, int way) {
  if (way == 0) t->args.tokens--;
  if (way == 1) t->args.dtype = ALLSUM_FLOAT16;
  if (way == 2)
    t->args.algorithm = t->args.algorithm == ALLSUM_ONE_SHOT ? ALLSUM_TWO_SHOT : ALLSUM_ONE_SHOT;
  if (way == 3) t->args.transfer = t->args.transfer == ALLSUM_PUSH ? ALLSUM_PULL : ALLSUM_PUSH;
  if (way == 4) t->norm.eps *= 2;
  if (way == 5) t->spec.fusion = PLAIN;
}

RANK_TEST(failure, ranks_that_disagree_are_told_so, 3) {
  static const char *const words[] = {"4 x 1024", "fp16", "one_shot", "push", "eps", "all_reduce"};
  for (int i = 0; i < 12; i++) {
    int way = i % 6;
    allsum_comm *comm = comm_with_timeout(self, 20000);
    trial *t = trial_new(comm, self->stream, with_method(usual, (i * 7 + i / 6) % METHODS));
    if (self->rank == 1) disagree(t, way);
    CU_CHECK(GraphLaunch, capture_on_all_ranks(self, t, 1), self->stream);
    trial_fetch(t, self->stream);
    job_barrier(self);
    CHECK_ERROR(allsum_comm_status(comm, NULL), ALLSUM_ERROR_MISMATCH, "ranks disagree");
    // Both calls are described, unless one rank was stopped before its kernel had begun.
    CHECKF(strstr(allsum_last_error(), words[way]) ||
               strstr(allsum_last_error(), "a call with another"),
           "%s", allsum_last_error());
    if (self->rank != 1 || (way != 0 && way != 5)) CHECK(trial_is_poisoned(t));
    free_trial_and_comm(t);
  }
}

RANK_TEST(failure, zero_copy_at_different_offsets_is_a_mismatch, 2) {
  allsum_comm *comm = comm_with_timeout(self, 20000);
  trial *t = trial_new(comm, self->stream,
                       (trial_spec){.dtype = ALLSUM_FLOAT32,
                                    .algorithm = ALLSUM_TWO_SHOT,
                                    .mode = ZERO_COPY_BOTH,
                                    .tokens = 2,
                                    .hidden = 512});
  t->args.input = (const char *)t->args.input + (size_t)16 * (size_t)self->rank;
  CU_CHECK(GraphLaunch, capture_on_all_ranks(self, t, 1), self->stream);
  check_failed(t, self->stream, ALLSUM_ERROR_MISMATCH, "ranks disagree");
  free_trial_and_comm(t);
}

RANK_TEST(failure, a_refusal_on_one_rank_never_pairs_different_calls, 2) {
  allsum_comm *comm = comm_with_timeout(self, 20000);
  trial *t = trial_new(comm, self->stream, usual);
  for (uint64_t call = 1; call < 4; call++) {
    trial_reseed(t, call, self->stream);
    check_call(t, self->stream);
  }
  if (self->rank == 0) {
    allsum_args args = t->args;
    args.input = NULL;
    CHECK_ERROR(allsum_all_reduce_norm(comm, &args, &t->norm, self->stream), ALLSUM_ERROR_ARGUMENT,
                "rank 0, call 4: input is NULL");
  }
  CHECK_OK(trial_call(t, self->stream));
  allsum_failure failure = check_failed(t, self->stream, ALLSUM_ERROR_MISMATCH, "ranks disagree");
  CHECK(failure.call == (self->rank == 0 ? 5 : 4));
  free_trial_and_comm(t);
}

// Twenty calls are queued, and all end within one timeout. The late rank then gets no sum either.
RANK_TEST(failure, a_missing_rank_is_named_and_a_new_communicator_works, 3) {
  for (int method = 0; method < METHODS; method++) {
    uint64_t timeout_ms = method == 0 ? 1000 : 100;
    allsum_comm *comm = comm_with_timeout(self, timeout_ms);
    trial *t = trial_new(comm, self->stream, with_method(usual, method));
    CUgraphExec graph = capture_on_all_ranks(self, t, 20);
    if (self->rank == 1) job_barrier(self);
    double start = job_seconds();
    CU_CHECK(GraphLaunch, graph, self->stream);
    allsum_failure failure = check_failed(t, self->stream, ALLSUM_ERROR_TIMEOUT,
                                          "waiting for rank 1 in call 1 (rmsnorm");
    CHECK(failure.rank == 1 && failure.call == 1);
    CHECK(job_seconds() - start < (double)timeout_ms / 1000 + 1.5);
    if (self->rank != 1) job_barrier(self);
    free_trial_and_comm(t);
  }
}

RANK_TEST(failure, a_late_rank_is_waited_for, 2) {
  allsum_comm *comm = comm_with_timeout(self, 1000);
  trial *t = trial_new(comm, self->stream, usual);
  job_barrier(self);
  if (self->rank == 1) job_sleep(0.5);
  check_call(t, self->stream);
  free_trial_and_comm(t);
}

// Rank 2 never calls. First a waiting rank aborts, then the idle one.
RANK_TEST(failure, abort_from_another_thread_frees_every_rank, 3) {
  for (int aborter = 0; aborter <= 2; aborter += 2) {
    allsum_comm *comm = comm_with_timeout(self, LONG_TIMEOUT_MS);
    trial *t = trial_new(comm, self->stream, with_method(usual, aborter + 1));
    CUgraphExec graph = capture_on_all_ranks(self, t, 3);
    double start = job_seconds();
    pthread_t thread;
    if (self->rank == aborter) CHECK(pthread_create(&thread, NULL, abort_soon, comm) == 0);
    if (self->rank != 2) {
      CU_CHECK(GraphLaunch, graph, self->stream);
      CHECK(check_failed(t, self->stream, ALLSUM_ERROR_ABORTED, "aborted the communicator").rank ==
            aborter);
      CHECKF(job_seconds() - start < 0.05 + 0.1, "freed after %g s", job_seconds() - start);
    }
    if (self->rank == aborter) CHECK(pthread_join(thread, NULL) == 0);
    job_barrier(self);
    CHECK_ERROR(allsum_comm_status(comm, NULL), ALLSUM_ERROR_ABORTED, "aborted the communicator");
    free_trial_and_comm(t);
  }
}

RANK_TEST(failure, a_rank_that_destroys_early_is_named_at_once, 2) {
  allsum_comm *comm = comm_with_timeout(self, LONG_TIMEOUT_MS);
  trial *t = trial_new(comm, self->stream, usual);
  if (self->rank == 0) {
    CHECK_OK(trial_call(t, self->stream));
    CHECK(check_failed(t, self->stream, ALLSUM_ERROR_RANK_LOST, "rank 1 died or left").rank == 1);
  }
  free_trial_and_comm(t);
}

static void *die_soon(void *unused) {
  (void)unused;
  job_sleep(0.2);
  job_exit(JOB_KILLED);
}

// Rank 1 dies among a stream of calls, wherever its kernel happens to be.
static void survive_by_timeout(job_rank *self) {
  allsum_comm *comm = comm_with_timeout(self, 1000);
  trial *t = trial_new(comm, self->stream, with_method(usual, 3));
  CUgraphExec graph = capture_on_all_ranks(self, t, 4);
  double start = job_seconds();
  pthread_t thread;
  if (self->rank == 1) CHECK(pthread_create(&thread, NULL, die_soon, NULL) == 0);
  while (allsum_comm_status(comm, NULL) == ALLSUM_OK) {
    CU_CHECK(GraphLaunch, graph, self->stream);
    CU_CHECK(StreamSynchronize, self->stream);
    if (job_is_simulated()) job_sleep(0.05);
  }
  allsum_failure failure = ALLSUM_FAILURE_INIT;
  CHECK_ERROR(allsum_comm_status(comm, &failure), ALLSUM_ERROR_RANK_LOST, "rank 1 died");
  CHECK(failure.rank == 1 && failure.call > 0 && job_seconds() - start < 3);
  free_trial_and_comm(t);
}

TEST(failure, a_rank_killed_in_mid_run_is_named) { on_ranks_with_victim(3, 1, survive_by_timeout); }

// The timeout is ten minutes, and nothing here synchronises with the device before it has failed.
static void survive_by_polling(job_rank *self) {
  allsum_comm *comm = comm_with_timeout(self, LONG_TIMEOUT_MS);
  trial *t = trial_new(comm, self->stream, usual);
  job_barrier(self);
  if (self->rank == 0) job_exit(JOB_KILLED);
  CHECK_OK(trial_call(t, self->stream));
  while (allsum_comm_status(comm, NULL) == ALLSUM_OK) job_sleep(0.01);
  CHECK(check_failed(t, self->stream, ALLSUM_ERROR_RANK_LOST, "rank 0 died").rank == 0);
  void *buffer = NULL;
  CHECK_ERROR(allsum_mem_alloc(comm, 1, &buffer), ALLSUM_ERROR_RANK_LOST, "rank 0");
  free_trial_and_comm(t);
}

TEST(failure, polling_the_status_finds_a_dead_rank_before_the_timeout) {
  on_ranks_with_victim(2, 0, survive_by_polling);
}
