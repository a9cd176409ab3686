// Memory lives as long as a queued call, a graph, the caller or another thread can reach it.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/harness/harness.h"

// ---- Destroy ------------------------------------------------------------------------------------

RANK_TEST(lifetime, destroy_lets_queued_calls_finish, 2) {
  allsum_comm *comm = test_comm(self);
  trial *t = trial_new(comm, self->stream, small_call);
  if (self->rank == 1) job_sleep(0.3);
  CHECK_OK(trial_call(t, self->stream));
  CHECK_OK(allsum_comm_destroy(comm));
  trial_fetch(t, self->stream);
  CHECK(trial_matches(t));
  trial_free(t);
}

// Rank 1 never calls. An abort, which the program has asked for, is no failure to report.
RANK_TEST(lifetime, destroy_reports_a_timeout_and_abort_cuts_it_short, 2) {
  for (int aborts = 0; aborts < 2; aborts++) {
    allsum_comm *comm =
        test_comm_with(self, (test_settings){.timeout_ms = aborts ? LONG_TIMEOUT_MS : 200});
    trial *t = trial_new(comm, self->stream, small_call);
    if (self->rank == 0) {
      pthread_t thread;
      CHECK_OK(trial_call(t, self->stream));
      if (aborts) CHECK(pthread_create(&thread, NULL, abort_soon, comm) == 0);
      CHECK_ERROR(allsum_comm_destroy(comm), aborts ? ALLSUM_OK : ALLSUM_ERROR_TIMEOUT,
                  aborts ? "" : "waiting for rank 1");
      if (aborts) CHECK(pthread_join(thread, NULL) == 0);
      CHECK_POISONED(t, self->stream);
    }
    job_barrier(self);
    if (self->rank == 1) {
      CHECK_ERROR(allsum_comm_destroy(comm), aborts ? ALLSUM_OK : ALLSUM_ERROR_TIMEOUT, "");
    }
    trial_free(t);
  }
}

RANK_TEST(lifetime, a_destroyed_handle_is_refused_and_never_reaches_a_successor, 1) {
  allsum_comm *old = test_comm(self);
  trial *t = trial_new(old, self->stream, small_call);
  CHECK_OK(allsum_comm_destroy(old));
  allsum_comm *comm = test_comm(self);
  allsum_info info = ALLSUM_INFO_INIT;
  void *buffer = NULL;
  CHECK_ERROR(trial_call(t, self->stream), ALLSUM_ERROR_ABORTED, "destroyed");
  CHECK_ERROR(allsum_comm_status(old, NULL), ALLSUM_ERROR_ABORTED, "destroyed");
  CHECK_ERROR(allsum_comm_info(old, &info), ALLSUM_ERROR_ABORTED, "destroyed");
  CHECK_ERROR(allsum_mem_alloc(old, 1, &buffer), ALLSUM_ERROR_ABORTED, "destroyed");
  CHECK_ERROR(allsum_comm_abort(old), ALLSUM_ERROR_ABORTED, "destroyed");
  CHECK_ERROR(allsum_comm_destroy(old), ALLSUM_ERROR_ABORTED, "destroyed");
  CHECK_ERROR(allsum_comm_abort((allsum_comm *)self), ALLSUM_ERROR_ARGUMENT, "no init returned");
  trial_free(t);
  check_trial(self, comm, small_call);
  CHECK_OK(allsum_comm_destroy(comm));
}

// ---- Graphs and buffers -------------------------------------------------------------------------

static bool is_allocated(const void *address) {
  unsigned long long id = 0;
  return gpu_cu.PointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (CUdeviceptr)address) ==
         CUDA_SUCCESS;
}

// CUDA reports late that a graph is gone, and the peers must close the memory too. Freeing a spare
// buffer makes the library retry its deferred frees.
static void check_freed(job_rank *self, const void *address, allsum_comm *other, void **spares,
                        int spare_count) {
  for (int i = 0; i < spare_count; i++) {
    job_sleep(0.05);
    CHECK_OK(allsum_mem_free(other, spares[i]));
    job_barrier(self);
  }
  CHECK(!is_allocated(address));
}

// The way to recover from a failure, with a graph from before that the program forgot to drop.
RANK_TEST(lifetime, a_replay_after_destroy_gives_nan_and_fails_the_successor, 2) {
  allsum_comm *bystander = test_comm(self);
  for (int method = 0; method < METHODS; method++) {
    allsum_comm *old = test_comm(self);
    trial *t = trial_new(old, self->stream, with_method(small_call, method));
    CUgraphExec graph = capture_trial(t, self->stream);
    CHECK_OK(allsum_comm_destroy(old));
    allsum_comm *comm = test_comm(self);
    check_trial(self, comm, small_call);
    job_barrier(self);
    CU_CHECK(GraphLaunch, graph, self->stream);
    CHECK_POISONED(t, self->stream);
    CHECK_ERROR(allsum_comm_status(comm, NULL), ALLSUM_ERROR_MISMATCH, "capture it again");
    CHECK_OK(allsum_comm_destroy(comm));
    CU_CHECK(GraphExecDestroy, graph);
    trial_free_host_part(t);
  }
  check_trial(self, bystander, small_call);
  CHECK_OK(allsum_comm_destroy(bystander));
}

COMM_TEST(lifetime, a_graph_keeps_a_freed_buffer_until_it_goes, 2) {
  void *spares[2];
  for (size_t i = 0; i < COUNT(spares); i++) CHECK_OK(allsum_mem_alloc(comm, 1, &spares[i]));
  trial *t = trial_new(comm, self->stream, with_method(small_call, STAGED_METHODS));
  CUgraphExec graph = capture_trial(t, self->stream);
  CHECK_OK(allsum_mem_free(comm, t->device));
  CHECK_ERROR(allsum_mem_free(comm, t->device), ALLSUM_ERROR_ARGUMENT, "is not from");
  job_barrier(self);
  CU_CHECK(GraphLaunch, graph, self->stream);
  check_result(t, self->stream);
  CU_CHECK(GraphExecDestroy, graph);
  check_freed(self, t->device, comm, spares, COUNT(spares));
  trial_free_host_part(t);
}

COMM_TEST(lifetime, a_kept_buffer_outlives_its_communicator, 2) {
  void *spares[2];
  for (size_t i = 0; i < COUNT(spares); i++) CHECK_OK(allsum_mem_alloc(comm, 1, &spares[i]));
  allsum_comm *old = test_comm(self);
  trial *t = trial_new(old, self->stream, with_method(small_call, STAGED_METHODS));
  CHECK_ERROR(allsum_mem_keep(old, t->device + 1), ALLSUM_ERROR_ARGUMENT, "is not from");
  CHECK_OK(allsum_mem_keep(old, t->device));
  CHECK_OK(trial_call(t, self->stream));
  CHECK_OK(allsum_comm_destroy(old));
  job_barrier(self);
  CHECK_OK(allsum_comm_destroy(test_comm(self)));  // which frees whatever can be
  trial_fetch(t, self->stream);
  CHECK(trial_matches(t));
  CHECK_OK(allsum_mem_free(old, t->device));
  check_freed(self, t->device, comm, spares, COUNT(spares));
  trial_free_host_part(t);
}

// The program's new memory takes the addresses that the communicator had.
RANK_TEST(lifetime, a_context_that_was_reset_is_left_alone, 1) {
  enum { BYTES = 2 << 20 };
  allsum_config config = test_config();
  config.workspace_bytes = BYTES;
  for (config.device = ALLSUM_CURRENT_DEVICE; config.device <= 0; config.device++) {
    allsum_comm *comm = job_new_comm(self, &config);
    trial *t = trial_new(comm, self->stream, with_method(small_call, STAGED_METHODS));
    CHECK_OK(allsum_mem_keep(comm, t->device));
    CU_CHECK(DevicePrimaryCtxReset, self->device);
    gpu_use(self->device);
    self->stream = gpu_new_stream();
    void *own[] = {gpu_alloc(1), gpu_alloc(BYTES), gpu_alloc(BYTES), gpu_alloc(BYTES)};
    CHECK_ERROR(trial_call(t, self->stream), ALLSUM_ERROR_CUDA, "reset or destroyed");
    CHECK_ERROR(allsum_comm_destroy(comm), ALLSUM_ERROR_CUDA, "reset or destroyed");
    CHECK_ERROR(allsum_mem_free(comm, t->device), ALLSUM_ERROR_ABORTED, "destroyed");
    trial_free_host_part(t);
    for (size_t i = 0; i < COUNT(own); i++) CHECK(is_allocated(own[i]));
    comm = test_comm(self);
    check_trial(self, comm, small_call);
    CHECK_OK(allsum_comm_destroy(comm));
  }
}

// ---- Threads ------------------------------------------------------------------------------------

static void *poll_until_destroyed(void *comm) {
  while (allsum_comm_status(comm, NULL) == ALLSUM_OK) job_sleep(2e-5);
  CHECK_ERROR(allsum_comm_status(comm, NULL), ALLSUM_ERROR_ABORTED, "destroyed");
  return NULL;
}

RANK_TEST(threads, one_may_poll_while_another_destroys, 2) {
  for (size_t round = 0; round < scaled(10, 3); round++) {
    allsum_comm *comm = test_comm(self);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, poll_until_destroyed, comm) == 0);
    check_trial(self, comm, small_call);
    CHECK_OK(allsum_comm_destroy(comm));
    CHECK(pthread_join(thread, NULL) == 0);
  }
}

typedef struct {
  trial *t;
  CUstream stream;
} caller;

static void *call_often(void *argument) {
  const caller *c = argument;
  for (size_t i = 0; i < scaled(2000, 20); i++) CHECK_OK(trial_call(c->t, c->stream));
  return NULL;
}

// Their calls are alike, so any order of them gives the same sums. Neither has a current context.
COMM_TEST(threads, two_take_turns_on_one_communicator, 2) {
  caller callers[2];
  pthread_t threads[2];
  for (int i = 0; i < 2; i++) {
    callers[i] = (caller){trial_new(comm, self->stream, small_call), gpu_new_stream()};
  }
  for (int i = 0; i < 2; i++)
    CHECK(pthread_create(&threads[i], NULL, call_often, &callers[i]) == 0);
  for (int i = 0; i < 2; i++) CHECK(pthread_join(threads[i], NULL) == 0);
  for (int i = 0; i < 2; i++) {
    check_result(callers[i].t, callers[i].stream);
    trial_free(callers[i].t);
  }
}

// ---- Forked children ----------------------------------------------------------------------------

COMM_TEST(fork, a_child_harms_nothing, 2) {
  trial *t = trial_new(comm, self->stream, with_method(small_call, STAGED_METHODS));
  pid_t child = fork();
  if (child == 0) {
    _exit(trial_call(t, self->stream) != ALLSUM_ERROR_ARGUMENT ||
          allsum_comm_abort(comm) != ALLSUM_ERROR_ARGUMENT ||
          !strstr(allsum_last_error(), "fork") || allsum_mem_free(comm, t->device) != ALLSUM_OK ||
          allsum_comm_destroy(comm) != ALLSUM_OK);
  }
  int result = -1;
  CHECK(waitpid(child, &result, 0) == child && result == 0);
  if (self->rank == 1) job_sleep(0.1);
  check_call(t, self->stream);
  trial_free(t);
}

// Nothing polls the status, and the timeout is far off.
static void die_with_a_child(job_rank *self) {
  allsum_comm *comm = test_comm(self);
  trial *t = trial_new(comm, self->stream, small_call);
  int started[2];
  char byte = 0;
  CHECK(pipe(started) == 0);
  if (self->rank == 1 && fork() == 0) _exit(write(started[1], &byte, 1) != 1 || sleep(3));
  if (self->rank == 1) CHECK(read(started[0], &byte, 1) == 1);
  job_barrier(self);
  if (self->rank == 1) job_exit(JOB_KILLED);
  double start = job_seconds();
  CHECK_OK(trial_call(t, self->stream));
  trial_fetch(t, self->stream);
  CHECKF(job_seconds() - start < 1, "it took %g s", job_seconds() - start);
  CHECK_ERROR(allsum_comm_destroy(comm), ALLSUM_ERROR_RANK_LOST, "rank 1 died");
  trial_free(t);
}

TEST(fork, a_child_does_not_hide_its_parents_death) {
  on_ranks_with_victim(2, 1, die_with_a_child);
}
