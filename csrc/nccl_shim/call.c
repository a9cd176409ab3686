#include "csrc/nccl_shim/call.h"

#include "csrc/nccl_shim/report.h"

static allsum_status (*const collectives[])(allsum_comm *, const allsum_args *, allsum_stream) = {
    [SHIM_ALL_REDUCE] = allsum_all_reduce,
    [SHIM_REDUCE_SCATTER] = allsum_reduce_scatter,
    [SHIM_ALL_GATHER] = allsum_all_gather,
    [SHIM_ALL_TO_ALL] = allsum_all_to_all};

nccl_result shim_launch(shim_comm *comm, const shim_call *call) {
  if (call->collective == SHIM_SKIP) {
    allsum_skip(comm->allsum, call->stream);  // its failure shows in the next call
    return NCCL_SUCCESS;
  }
  allsum_status status = collectives[call->collective](comm->allsum, &call->args, call->stream);
  if (status != ALLSUM_OK) return shim_fail(shim_result_of(status), "%s", allsum_last_error());
  comm->served[call->collective]++;
  return NCCL_SUCCESS;
}
