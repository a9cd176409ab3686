// Which communicators and sizes allsum serves, on the simulator.
#include <stdlib.h>

#include "sim/sim.h"
#include "tests/nccl_shim/fake_nccl.h"
#include "tests/nccl_shim/fixture.h"

enum { MIB = 1 << 20 };

static ncclComm_t connect_and_expect(job_rank *self, ncclResult_t wanted, const char *words) {
  ncclComm_t comm = NULL;
  ncclUniqueId id = shared_id(self);
  start_recording_stderr();
  ncclResult_t result = ncclCommInitRank(&comm, self->size, id, self->rank);
  const char *text = stop_recording_stderr();
  CHECK_NCCL(result, wanted);
  CHECKF(strstr(text, words), "the log lacks \"%s\"", words);
  return comm;
}

// allsum would refuse these NULL tensors, which the fake never reads.
static bool is_served(ncclComm_t comm, size_t bytes, CUstream stream) {
  int before = fake_nccl.collectives;
  ncclResult_t result = ncclAllReduce(NULL, NULL, bytes / 4, ncclFloat32, ncclSum, comm, stream);
  CHECK((result == ncclInvalidArgument) == (fake_nccl.collectives == before));
  return result == ncclInvalidArgument;
}

static void expect_limit(job_rank *self, size_t bytes, const char *reason) {
  ncclComm_t comm = connect_and_expect(self, ncclSuccess, reason);
  CHECK(is_served(comm, bytes ? bytes : 1024 * MIB, self->stream));
  CHECK(!bytes || !is_served(comm, bytes + 4, self->stream));
  NCCL(ncclCommDestroy(comm));
}

NCCL_TEST(choice, the_library_sets_the_limit, 2) {
  expect_limit(self, 8 * MIB, "up to 8388608 bytes (no multicast)");
  setenv("ALLSUM_SERVE_UP_TO", self->rank ? " 5 MiB" : "5120k", 1);
  expect_limit(self, 5 * MIB, "(ALLSUM_SERVE_UP_TO)");
  setenv("ALLSUM_SERVE_UP_TO", "Max", 1);
  expect_limit(self, 0, "calls of any size");
}

NCCL_TEST(choice, batch_invariance_lifts_the_limit_of_reductions, 2) {
  const char *variables[] = {"ALLSUM_BATCH_INVARIANT", "VLLM_BATCH_INVARIANT",
                             "SGLANG_ENABLE_DETERMINISTIC_INFERENCE"};
  setenv("ALLSUM_SERVE_UP_TO", "0", 1);
  for (size_t i = 0; i < COUNT(variables); i++) {
    setenv(variables[i], "1", 1);
    expect_limit(self, 0, "and all reductions (batch invariance)");
    unsetenv(variables[i]);
  }
}

static void expect_refusal(job_rank *self, ncclResult_t wanted, const char *words) {
  ncclComm_t comm = connect_and_expect(self, wanted, words);
  CHECK(strstr(ncclGetLastError(NULL), words));
  CHECK_NCCL(final_state(comm), wanted);
  CHECK_NCCL(ncclAllReduce(NULL, NULL, 1, ncclFloat64, ncclSum, comm, self->stream), wanted);
  NCCL(ncclCommAbort(comm));
}

NCCL_TEST(choice, a_bad_setting_fails_init_on_every_rank, 2) {
  const char *sizes[] = {"-1", "2 0", "3 apples", "99999999999999999999", "99999999999G"};
  for (size_t i = 0; i < COUNT(sizes); i++) {
    setenv("ALLSUM_SERVE_UP_TO", sizes[i], 1);
    expect_refusal(self, ncclInvalidArgument, sizes[i]);
  }
  setenv("ALLSUM_SERVE_UP_TO", self->rank ? "1M" : "2M", 1);
  expect_refusal(self, ncclInvalidUsage, "size to serve up to is 2097152 on rank 0");
  unsetenv("ALLSUM_SERVE_UP_TO");
  setenv("ALLSUM_TIMEOUT", self->rank ? "soon" : "1s", 1);
  expect_refusal(self, ncclInvalidArgument, "ALLSUM_TIMEOUT is \"soon\"");
  if (self->rank) setenv("ALLSUM_BATCH_INVARIANT", "maybe", 1);
  expect_refusal(self, self->rank ? ncclInvalidArgument : ncclInvalidUsage,
                 self->rank ? "\"maybe\"; expected on or off" : "cannot be read");
}

static void expect_nccl_alone(job_rank *self, const char *reason) {
  ncclComm_t comm = connect_and_expect(self, ncclSuccess, reason);
  check_forwarded_sum(comm, SMALL, self->stream);
  destroy_and_expect(comm, "all_reduce 0/1");
}

NCCL_TEST(choice, a_size_of_zero_switches_it_off, 2) {
  setenv("ALLSUM_SERVE_UP_TO", "0", 1);
  expect_nccl_alone(self, "the size to serve up to is 0");
}

NCCL_TEST(choice, one_rank_stays_with_nccl, 1) { expect_nccl_alone(self, "there is one rank"); }

NCCL_TEST(choice, no_memory_on_one_rank_leaves_all_to_nccl, 3) {
  if (self->rank == 1) sim_fail_call("cuMemAlloc", 1);
  expect_nccl_alone(self, "NCCL serves every call: rank 1");
}

// A rank on another machine looks the same.
NCCL_TEST(choice, a_rank_without_the_shim_leaves_all_to_nccl_at_once, 3) {
  double start = job_seconds();
  if (self->rank < 2) {
    expect_nccl_alone(self, "not all ranks have the NCCL shim");
  } else {
    ncclComm_t comm = NULL;
    NCCL(pncclCommInitRank(&comm, self->size, shared_id(self), self->rank));
    check_forwarded_sum(comm, SMALL, self->stream);
    NCCL(ncclCommDestroy(comm));
  }
  CHECK(job_seconds() < start + 1);
}

NCCL_TEST(choice, too_many_ranks_stay_with_nccl, 1) {
  (void)self;
  ncclComm_t comms[ALLSUM_MAX_RANKS + 1];
  start_recording_stderr();
  NCCL(ncclCommInitAll(comms, COUNT(comms), (int[COUNT(comms)]){0}));
  CHECK(strstr(stop_recording_stderr(), "too many ranks"));
  for (size_t i = 0; i < COUNT(comms); i++) NCCL(ncclCommDestroy(comms[i]));
}

NCCL_TEST(choice, what_allsum_does_not_know_goes_to_nccl, 2) {
  ncclComm_t comm = connect_ranks(self);
  CUstream stream = self->stream;
  NCCL(ncclAllReduce(NULL, NULL, 1, ncclFloat32, (ncclRedOp_t)ncclNumOps, comm, stream));
  NCCL(ncclAllReduce(NULL, NULL, 1, ncclUint32, ncclMax, comm, stream));
  NCCL(ncclReduceScatter(NULL, NULL, 1, ncclInt8, ncclSum, comm, stream));
  NCCL(ncclAlltoAll(NULL, NULL, SIZE_MAX / 8 + 2, ncclFloat32, comm, stream));
  CHECK_NCCL(ncclAllGather(NULL, NULL, 1, ncclNumTypes, comm, stream), ncclInvalidArgument);
  CHECK_NCCL(ncclAllGather(NULL, NULL, 1, ncclInt8, NULL, stream), ncclInvalidArgument);
  destroy_and_expect(comm, "all_reduce 0/2, reduce_scatter 0/1, all_gather 0/1, all_to_all 0/1");
}

NCCL_TEST(choice, a_call_that_an_older_nccl_lacks_is_refused, 2) {
  fake_nccl.lacks = "pncclAlltoAll";
  ncclComm_t comm = connect_ranks(self);
  CHECK_NCCL(ncclAlltoAll(NULL, NULL, 1, ncclInt8, comm, self->stream), ncclInvalidUsage);
  CHECK(strstr(ncclGetLastError(comm), "too old to have ncclAlltoAll; NCCL: the fake's"));
  check_sum(comm, SMALL, self->stream);
  NCCL(ncclCommDestroy(comm));
}

NCCL_TEST(choice, nothing_is_printed_unasked, 2) {
  unsetenv("ALLSUM_NCCL_LOG");
  start_recording_stderr();
  NCCL(ncclCommDestroy(connect_ranks(self)));
  CHECK(*stop_recording_stderr() == '\0');
}
