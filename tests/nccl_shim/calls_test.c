// Collectives, groups, streams and graphs, on either back end.
#include <stdlib.h>

#include "tests/nccl_shim/fixture.h"

enum { LARGE = 2000 };  // elements: over the limit below, which SMALL is not

static ncclComm_t connect_with_limit(job_rank *self) {
  setenv("ALLSUM_SERVE_UP_TO", "6 KiB", 1);
  return connect_ranks(self);
}

static void check_operations(job_rank *self, ncclComm_t comm) {
  static const struct {
    ncclRedOp_t op;
    int64_t result;
  } cases[] = {{ncclSum, 4}, {ncclProd, -21}, {ncclMax, 7}, {ncclMin, -3}, {ncclAvg, 2}};
  int64_t *tensor = gpu_alloc(sizeof *tensor);
  for (size_t i = 0; i < COUNT(cases); i++) {
    int64_t value = self->rank ? 7 : -3;
    gpu_upload(tensor, &value, sizeof value, self->stream);
    NCCL(ncclAllReduce(tensor, tensor, 1, ncclInt64, cases[i].op, comm, self->stream));
    gpu_download(&value, tensor, sizeof value, self->stream);
    CHECKF(value == cases[i].result, "operation %d gave %ld", cases[i].op, value);
  }
}

// 1 + 2, which comes out otherwise if the bits are taken for another type's.
static void check_types(job_rank *self, ncclComm_t comm) {
  static const struct {
    ncclDataType_t type;
    uint32_t terms[2], sum;
  } cases[] = {{ncclFloat16, {0x3C00, 0x4000}, 0x4200},
               {ncclBfloat16, {0x3F80, 0x4000}, 0x4040},
               {ncclInt32, {0x3F800000, 0x40000000}, 0x7F800000}};
  uint32_t *tensor = gpu_alloc(sizeof *tensor);
  for (size_t i = 0; i < COUNT(cases); i++) {
    uint32_t bits = cases[i].terms[self->rank];
    gpu_upload(tensor, &bits, sizeof bits, self->stream);
    NCCL(ncclAllReduce(tensor, tensor, 1, cases[i].type, ncclSum, comm, self->stream));
    gpu_download(&bits, tensor, sizeof bits, self->stream);
    CHECKF(bits == cases[i].sum, "type %d gave %#x", cases[i].type, bits);
  }
}

static void check_parts(job_rank *self, ncclComm_t comm) {
  CUstream stream = self->stream;
  float factor = (float)self->rank + 1;
  float *input = ramp(2 * SMALL, factor, stream);
  float *output = ramp(2 * SMALL, 0, stream);
  NCCL(ncclReduceScatter(input, output, SMALL, ncclFloat32, ncclSum, comm, stream));
  check_ramp(output, SMALL, 3, stream);
  NCCL(ncclAllGather(input, output, SMALL / 2, ncclFloat64, comm, stream));
  check_ramp(output, SMALL, 1, stream);
  check_ramp(output + SMALL, SMALL, 2, stream);
  input = ramp(2 * SMALL, 10 * factor, stream);
  NCCL(ncclAlltoAll(input, output, SMALL, ncclFloat32, comm, stream));
  check_ramp(output, SMALL, 10, stream);
  check_ramp(output + SMALL, SMALL, 20, stream);
}

NCCL_TEST(calls, small_ones_are_served_and_the_rest_forwarded, 2) {
  ncclComm_t comm = connect_with_limit(self);
  check_sum(comm, 1536, self->stream);
  check_forwarded_sum(comm, 1537, self->stream);
  check_operations(self, comm);
  check_types(self, comm);
  check_parts(self, comm);
  float *tensor = ramp(2 * LARGE, 1, self->stream);
  NCCL(ncclAllReduce(tensor, tensor, 8, ncclFloat64, ncclSum, comm, self->stream));
  NCCL(ncclAllReduce(tensor, tensor, 0, ncclFloat32, ncclSum, comm, self->stream));
  NCCL(ncclAllGather(tensor + self->rank * 769, tensor, 769, ncclFloat32, comm, self->stream));
  finish(comm, self->stream);
  destroy_and_expect(comm, "all_reduce 9/3, reduce_scatter 1/0, all_gather 1/1, all_to_all 1/0");
}

NCCL_TEST(calls, a_group_launches_both_kinds_at_its_outermost_end, 2) {
  ncclComm_t comm = connect_with_limit(self);
  CUstream stream = self->stream;
  float factor = (float)self->rank + 1;
  float *small = ramp(SMALL, factor, stream);
  float *large = ramp(LARGE, factor, stream);
  NCCL(ncclGroupStart());
  NCCL(ncclAllReduce(large, large, LARGE, ncclFloat32, ncclSum, comm, stream));
  NCCL(ncclGroupStart());
  for (int i = 0; i < 3; i++) {
    NCCL(enqueue_sum(comm, small, stream));
  }
  NCCL(ncclGroupEnd());
  check_ramp(small, SMALL, factor, stream);
  NCCL(ncclGroupEnd());
  finish(comm, stream);
  check_ramp(small, SMALL, 12, stream);
  check_ramp(large, LARGE, job_is_simulated() ? factor : 3, stream);
  destroy_and_expect(comm, "all_reduce 3/1");
}

static CUgraphExec capture_two_branches(ncclComm_t comm, float *tensor, CUstream trunk,
                                        CUstream branch) {
  gpu_begin_capture(trunk);
  gpu_stream_wait_for(branch, trunk);
  NCCL(enqueue_sum(comm, tensor, trunk));
  NCCL(enqueue_sum(comm, tensor, branch));
  NCCL(enqueue_sum(comm, tensor, trunk));
  gpu_stream_wait_for(trunk, branch);
  return gpu_end_capture(trunk);
}

// Nothing but the communicator orders these calls. Rank 1 is late, so rank 0's would all overlap.
NCCL_TEST(calls, streams_branches_and_graphs_keep_their_order, 2) {
  ncclComm_t comm = connect_ranks(self);
  CUstream streams[] = {self->stream, gpu_new_stream(), gpu_new_stream()};
  float *tensor = ramp(SMALL, 1, streams[0]);
  CUgraphExec forked = capture_two_branches(comm, tensor, streams[0], streams[1]);
  gpu_begin_capture(streams[1]);
  CUdeviceptr scratch = 0;  // CUDA restricts the editing of a graph that allocates
  if (!job_is_simulated()) CU_CHECK(MemAllocAsync, &scratch, 256, streams[1]);
  NCCL(enqueue_sum(comm, tensor, streams[1]));
  NCCL(enqueue_sum(comm, tensor, streams[1]));
  if (scratch) CU_CHECK(MemFreeAsync, scratch, streams[1]);
  CUgraphExec straight = gpu_end_capture(streams[1]);
  check_ramp(tensor, SMALL, 1, streams[0]);
  job_barrier(self);
  if (self->rank == 1) job_sleep(0.05);
  for (int round = 0; round < 2; round++) {
    NCCL(enqueue_sum(comm, tensor, streams[2]));
    CU_CHECK(GraphLaunch, forked, streams[0]);
    CU_CHECK(GraphLaunch, straight, streams[1]);
    NCCL(enqueue_sum(comm, tensor, streams[2]));
    NCCL(enqueue_sum(comm, tensor, streams[0]));
  }
  for (size_t i = 0; i < COUNT(streams); i++) finish(comm, streams[i]);
  NCCL(final_state(comm));
  check_ramp(tensor, SMALL, 1 << 16, streams[0]);
  CU_CHECK(GraphExecDestroy, forked);
  CU_CHECK(GraphExecDestroy, straight);
  destroy_and_expect(comm, "all_reduce 11/0");
}

NCCL_TEST(calls, ranks_need_not_capture_alike, 2) {
  ncclComm_t comm = connect_ranks(self);
  float *tensor = ramp(SMALL, 1, self->stream);
  CUgraphExec graphs[2] = {0};  // the first is never replayed
  for (int i = 0; i < 2 && self->rank == 0; i++) {
    gpu_begin_capture(self->stream);
    NCCL(enqueue_sum(comm, tensor, self->stream));
    graphs[i] = gpu_end_capture(self->stream);
  }
  for (int call = 0; call < 3; call++) {
    if (self->rank == 0) CU_CHECK(GraphLaunch, graphs[1], self->stream);
    if (self->rank == 1) NCCL(enqueue_sum(comm, tensor, self->stream));
  }
  finish(comm, self->stream);
  check_ramp(tensor, SMALL, 8, self->stream);
  for (int i = 0; i < 2 && self->rank == 0; i++) CU_CHECK(GraphExecDestroy, graphs[i]);
  NCCL(ncclCommDestroy(comm));
}

// One way each: refused by allsum, refused by NCCL, and empty.
static void fail_to_call(ncclComm_t comm, float *tensor, int way, CUstream stream) {
  ncclResult_t result = ncclAllReduce(way == 0 ? NULL : tensor, tensor, way == 2 ? 0 : SMALL,
                                      way == 1 ? ncclNumTypes : ncclFloat32, ncclSum, comm, stream);
  CHECK_NCCL(result, way == 2 ? ncclSuccess : ncclInvalidArgument);
}

// The program never polls, so it hears of the mismatch from destroy.
NCCL_TEST(calls, one_that_fails_on_one_rank_never_pairs_with_the_next, 2) {
  for (int way = 0; way < 3; way++) {
    ncclComm_t comm = connect_ranks(self);
    float *tensor = ramp(SMALL, 1, self->stream);
    fail_to_call(comm, tensor, (way + self->rank) % 3, self->stream);
    check_sum(comm, SMALL, self->stream);
    if (self->rank == 0) fail_to_call(comm, tensor, way, self->stream);
    NCCL(enqueue_sum(comm, tensor, self->stream));
    CU_CHECK(StreamSynchronize, self->stream);
    CHECK_NCCL(ncclCommDestroy(comm), ncclInvalidUsage);
    CHECK(strstr(ncclGetLastError(NULL), "rank 0 has skipped a call"));
  }
}
