// What needs the simulator: more ranks, deaths, long waits, and counts of what is held or captured.
#include <glob.h>
#include <stdlib.h>

#include "sim/sim.h"
#include "tests/nccl_shim/fake_nccl.h"
#include "tests/nccl_shim/fixture.h"

// As the tensor-parallel groups of a job on several machines are.
NCCL_TEST(machine, children_are_served_though_their_parent_is_not, 5) {
  ncclUniqueId id = shared_id(self);
  ncclComm_t parent = NULL;
  ncclComm_t child = NULL;
  if (self->rank == 4) {
    NCCL(pncclCommInitRank(&parent, self->size, id, self->rank));
  } else {
    NCCL(ncclCommInitRankScalable(&parent, self->size, self->rank, 1, &id, NULL));
  }
  for (int split = 0; split < 2; split++) {
    int color = split ? self->rank / 2 : self->rank % 2;
    bool is_out = self->rank == 4 || (split && color == 1);
    NCCL(ncclCommSplit(parent, is_out ? NCCL_SPLIT_NOCOLOR : color, self->rank, &child, NULL));
    CHECK(is_out == !child);
    if (child) check_sum(child, SMALL, self->stream);
    NCCL(ncclCommDestroy(child));
  }
  check_forwarded_sum(parent, SMALL, self->stream);
  NCCL(ncclCommDestroy(parent));
}

static void survive_a_death(job_rank *self) {
  ncclComm_t parent = connect_ranks(self);
  float *tensor = ramp(SMALL, 1, self->stream);
  job_barrier(self);
  if (self->rank == 1) job_exit(JOB_KILLED);
  NCCL(enqueue_sum(parent, tensor, self->stream));
  do job_sleep(0.01);
  while (final_state(parent) == ncclSuccess);
  CHECK_NCCL(final_state(parent), ncclRemoteError);
  CHECK(strstr(ncclGetLastError(parent), "rank 1 died"));
  ncclComm_t child = NULL;
  NCCL(ncclCommShrink(parent, (int[]){1}, 1, &child, NULL, NCCL_SHRINK_ABORT));
  NCCL(final_state(parent));
  NCCL(ncclCommAbort(parent));
  check_sum(child, SMALL, self->stream);
  destroy_and_expect(child, "all_reduce 1/0");
}

TEST(machine, a_dead_rank_is_reported_and_can_be_shrunk_away) {
  on_nccl_ranks(3, 1, survive_a_death);
}

// NCCL's init ends, and allsum's then waits for a rank that will never come.
static void abort_during_init(job_rank *self) {
  ncclComm_t comm = start_without_blocking(self);
  if (self->rank == 0) job_exit(JOB_KILLED);
  job_sleep(1);
  ncclResult_t state = ncclSuccess;
  NCCL(ncclCommGetAsyncError(comm, &state));
  CHECK_NCCL(state, ncclInProgress);
  double start = job_seconds();
  NCCL(ncclCommAbort(comm));
  CHECK(job_seconds() < start + 0.5);
}

TEST(machine, an_abort_does_not_wait_for_a_rank_that_died_during_init) {
  on_nccl_ranks(2, 0, abort_during_init);
}

static int wait_for_an_hour(job_rank *self, void *unused) {
  (void)unused;
  test_on_rank(job_fail);
  backend_on_rank();
  ncclComm_t comm = connect_ranks(self);
  float *tensor = ramp(SMALL, 1, self->stream);
  if (self->rank == 1) job_sleep(3600);
  NCCL(enqueue_sum(comm, tensor, self->stream));
  check_ramp(tensor, SMALL, 2, self->stream);
  NCCL(ncclCommDestroy(comm));
  return 0;
}

TEST(machine, a_rank_may_be_an_hour_late) {
  backend_before_ranks();
  CHECK(job_run_ranks(2, wait_for_an_hour, NULL, 7200, NULL) == 0);
}

NCCL_TEST(machine, aborts_in_turn_do_not_wait_for_each_other, 2) {
  float *tensor = ramp(SMALL, 1, self->stream);
  CUstream other = gpu_new_stream();
  sim_resources before = sim_live_resources();
  ncclComm_t first = connect_ranks(self);
  ncclComm_t second = connect_ranks(self);
  if (self->rank == 0) {
    NCCL(enqueue_sum(second, tensor, other));
  } else {
    job_sleep(1);
  }
  double start = job_seconds();
  NCCL(ncclCommAbort(first));
  NCCL(ncclCommAbort(second));
  CHECK(job_seconds() < start + 0.5);
  sim_resources after = sim_live_resources();
  CHECK(after.events == before.events && after.imports == 0 && fake_nccl.live_comms == 0);
}

NCCL_TEST(machine, an_abort_at_shutdown_is_no_error_for_the_peers, 2) {
  ncclComm_t comm = connect_ranks(self);
  check_sum(comm, SMALL, self->stream);
  job_barrier(self);
  if (self->rank == 0) NCCL(ncclCommAbort(comm));
  job_barrier(self);
  if (self->rank == 0) return;
  NCCL(final_state(comm));
  NCCL(ncclCommAbort(comm));
}

NCCL_TEST(machine, revoke_frees_a_call_and_reports_nothing, 2) {
  ncclComm_t comm = connect_ranks(self);
  if (self->rank == 0) {
    NCCL(enqueue_sum(comm, ramp(SMALL, 1, self->stream), self->stream));
    NCCL(ncclCommRevoke(comm, 0));
    finish(comm, self->stream);
    NCCL(final_state(comm));
  }
  job_barrier(self);
  NCCL(ncclCommDestroy(comm));
}

NCCL_TEST(machine, a_failure_of_nccl_comes_through, 2) {
  ncclComm_t comm = connect_ranks(self);
  fake_nccl_fail(comm, ncclSystemError);
  CHECK_NCCL(final_state(comm), ncclSystemError);
  NCCL(ncclCommAbort(comm));
}

// Other programs' files come and go, so only those that this process has open are counted.
static size_t open_shared_files(void) {
  glob_t descriptors;
  size_t count = 0;
  CHECK(glob("/proc/self/fd/*", 0, NULL, &descriptors) == 0);
  for (size_t i = 0; i < descriptors.gl_pathc; i++) {
    char *file = realpath(descriptors.gl_pathv[i], NULL);
    count += file && strstr(file, "allsum-nccl");
    free(file);
  }
  globfree(&descriptors);
  return count;
}

NCCL_TEST(machine, an_init_or_a_split_that_cannot_end_can_be_aborted, 2) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclUniqueId id = shared_id(self);
  ncclComm_t comm = NULL;
  CHECK_NCCL(ncclCommInitRank(&comm, 2, id, 2), ncclInvalidArgument);
  CHECK(open_shared_files() == 0);
  job_barrier(self);
  if (self->rank == 0) {
    CHECK_NCCL(ncclCommInitRankConfig(&comm, 2, id, 0, &config), ncclInProgress);
    job_sleep(0.01);
    CHECK(open_shared_files() == 1);
    NCCL(ncclCommAbort(comm));
  }
  comm = start_without_blocking(self);
  NCCL(final_state(comm));
  ncclComm_t child = NULL;
  if (self->rank == 0) NCCL(ncclCommSplit(comm, 0, 0, &child, NULL));
  job_barrier(self);
  NCCL(ncclCommAbort(comm));
  CHECK(!child && fake_nccl.live_comms == 0 && open_shared_files() == 0);
}

NCCL_TEST(machine, a_group_may_simulate_or_end_communicators, 2) {
  float *tensor = ramp(SMALL, 1, self->stream);
  int events = sim_live_resources().events;
  ncclComm_t comm = connect_ranks(self);
  CHECK_NCCL(ncclGroupEnd(), ncclInvalidUsage);
  NCCL(ncclGroupStart());
  NCCL(enqueue_sum(comm, tensor, self->stream));
  NCCL(ncclGroupSimulateEnd(NULL));
  NCCL(ncclGroupStart());
  NCCL(ncclGroupEnd());
  check_ramp(tensor, SMALL, 1, self->stream);
  NCCL(ncclGroupStart());
  NCCL(enqueue_sum(comm, tensor, self->stream));
  NCCL(ncclCommDestroy(comm));
  CHECK_NCCL(ncclGroupEnd(), ncclInvalidUsage);
  CHECK(sim_live_resources().events == events);
}

static void capture_and_count(job_rank *self, int event_nodes) {
  ncclComm_t comm = connect_ranks(self);
  float *tensor = ramp(SMALL, 1, self->stream);
  CUstream branch = gpu_new_stream();
  gpu_begin_capture(self->stream);
  gpu_stream_wait_for(branch, self->stream);
  for (int call = 0; call < 4; call++) {
    NCCL(enqueue_sum(comm, tensor, call < 2 ? self->stream : branch));
  }
  gpu_stream_wait_for(self->stream, branch);
  CUgraphExec graph = gpu_end_capture(self->stream);
  sim_graph_counts counts = sim_count_graph(graph);
  CHECK(counts.kernels == 4 && counts.event_waits + counts.event_records == event_nodes);
  CHECK(counts.plain_edges == 3 + event_nodes);
  CU_CHECK(GraphExecDestroy, graph);
  NCCL(ncclCommDestroy(comm));
}

NCCL_TEST(machine, a_graph_gains_two_nodes_and_an_edge_for_each_change_of_stream, 2) {
  capture_and_count(self, 2);
  setenv("NCCL_GRAPH_MIXING_SUPPORT", "0", 1);
  capture_and_count(self, 0);
}
