// Creating and destroying communicators, on either back end.
#include <stdlib.h>

#include "tests/nccl_shim/fixture.h"

NCCL_TEST(lifecycle, a_split_is_served_in_its_own_rank_order, 2) {
  ncclComm_t parent = connect_ranks(self);
  ncclComm_t child = NULL;
  NCCL(ncclCommSplit(parent, 5, -self->rank, &child, NULL));
  float *mine = ramp(SMALL, (float)self->rank + 1, self->stream);
  float *all = ramp(2 * SMALL, 0, self->stream);
  NCCL(ncclAllGather(mine, all, SMALL, ncclFloat32, child, self->stream));
  check_ramp(all, SMALL, 2, self->stream);
  check_ramp(all + SMALL, SMALL, 1, self->stream);
  destroy_and_expect(child, "all_gather 1/0");
  destroy_and_expect(parent, "all_gather 0/0");
}

NCCL_TEST(lifecycle, init_and_split_need_not_block, 2) {
  setenv("ALLSUM_SERVE_UP_TO", "4k", 1);
  ncclComm_t parent = start_without_blocking(self);
  NCCL(final_state(parent));
  check_sum(parent, SMALL, self->stream);
  check_forwarded_sum(parent, 2 * SMALL, self->stream);

  ncclComm_t child = NULL;
  if (self->rank > 0) job_barrier(self);
  ncclResult_t result = ncclCommSplit(parent, 0, self->rank, &child, NULL);
  CHECK(result == ncclSuccess || result == ncclInProgress);
  if (self->rank == 0) job_barrier(self);
  NCCL(final_state(parent));
  CHECK(child);
  NCCL(final_state(child));
  check_sum(child, SMALL, self->stream);
  destroy_and_expect(child, "all_reduce 1/0");
  destroy_and_expect(parent, "all_reduce 1/1");
}

static int device_of(int rank) { return rank % gpu_count(); }

static void drive_two_ranks(ncclComm_t comms[2]) {
  CUstream streams[2];
  float *tensors[2];
  for (int rank = 0; rank < 2; rank++) {
    gpu_use(device_of(rank));
    streams[rank] = gpu_new_stream();
    tensors[rank] = ramp(SMALL, (float)rank + 1, streams[rank]);
  }
  NCCL(ncclGroupStart());
  for (int call = 0; call < 4; call++) {
    int rank = call / 2;
    NCCL(enqueue_sum(comms[rank], tensors[rank], streams[rank]));
  }
  NCCL(ncclGroupEnd());
  for (int rank = 0; rank < 2; rank++) {
    gpu_use(device_of(rank));
    check_ramp(tensors[rank], SMALL, 6, streams[rank]);
  }
  for (int rank = 0; rank < 2; rank++) destroy_and_expect(comms[rank], "all_reduce 2/0");
}

NCCL_TEST(lifecycle, one_thread_makes_its_ranks_in_a_group, 1) {
  ncclComm_t comms[2];
  ncclUniqueId id = shared_id(self);
  NCCL(ncclGroupStart());
  for (int rank = 0; rank < 2; rank++) {
    gpu_use(device_of(rank));
    NCCL(ncclCommInitRank(&comms[rank], 2, id, rank));
  }
  NCCL(ncclGroupEnd());
  drive_two_ranks(comms);
}

NCCL_TEST(lifecycle, one_thread_makes_its_ranks_with_init_all, 1) {
  (void)self;
  ncclComm_t comms[2];
  NCCL(ncclCommInitAll(comms, 2, (int[]){device_of(0), device_of(1)}));
  drive_two_ranks(comms);
}

NCCL_TEST(lifecycle, destroy_lets_a_queued_call_finish, 2) {
  ncclComm_t comm = connect_ranks(self);
  float *tensor = ramp(SMALL, (float)self->rank + 1, self->stream);
  if (self->rank == 1) job_sleep(0.2);
  NCCL(enqueue_sum(comm, tensor, self->stream));
  destroy_and_expect(comm, "all_reduce 1/0");
  check_ramp(tensor, SMALL, 3, self->stream);
}

NCCL_TEST(lifecycle, abort_frees_a_call_that_waits, 2) {
  ncclComm_t comm = connect_ranks(self);
  float *tensor = ramp(SMALL, 1, self->stream);
  if (self->rank == 0) {
    NCCL(enqueue_sum(comm, tensor, self->stream));
    job_sleep(0.05);
    CHECK(gpu_cu.StreamQuery(self->stream) == CUDA_ERROR_NOT_READY);
    double start = job_seconds();
    NCCL(ncclCommAbort(comm));
    CU_CHECK(StreamSynchronize, self->stream);
    CHECK(job_seconds() < start + 5);
  }
  job_barrier(self);
  if (self->rank == 0) return;
  CHECK_NCCL(final_state(comm), ncclRemoteError);
  CHECK(strstr(ncclGetLastError(comm), "rank 0 aborted"));
  CHECK_NCCL(enqueue_sum(comm, tensor, self->stream), ncclRemoteError);
  NCCL(ncclCommAbort(comm));
}

NCCL_TEST(lifecycle, a_mismatch_is_an_async_error_that_nccl_does_not_see, 2) {
  ncclComm_t comm = connect_ranks(self);
  float *tensor = ramp(SMALL, 1, self->stream);
  job_barrier(self);
  NCCL(ncclAllReduce(tensor, tensor, SMALL - (size_t)self->rank, ncclFloat32, ncclSum, comm,
                     self->stream));
  finish(comm, self->stream);
  job_barrier(self);
  CHECK_NCCL(final_state(comm), ncclInvalidUsage);
  CHECK(strstr(ncclGetLastError(comm), "ranks disagree"));
  int size = 0;
  NCCL(ncclCommCount(comm, &size));
  destroy_and_expect(comm, "all_reduce 1/0");
}
