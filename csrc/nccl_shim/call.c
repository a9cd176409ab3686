#include "csrc/nccl_shim/call.h"

#include "csrc/nccl_shim/report.h"

static allsum_status (*const collectives[])(allsum_comm *, const allsum_args *, allsum_stream) = {
    [FRONT_ALL_REDUCE] = allsum_all_reduce,
    [FRONT_REDUCE_SCATTER] = allsum_reduce_scatter,
    [FRONT_ALL_GATHER] = allsum_all_gather,
    [FRONT_ALL_TO_ALL] = allsum_all_to_all};

static nccl_result launch_in_order(front_comm *comm, const front_call *call) {
  bool is_captured = false;
  FRONT_TRY(front_order_before_call(&comm->order, call->stream, &is_captured));
  allsum_status status = collectives[call->collective](comm->allsum, &call->args, call->stream);
  if (status != ALLSUM_OK) return front_fail(front_result_of(status), "%s", allsum_last_error());
  comm->served[call->collective]++;
  return front_order_after_call(&comm->order, call->stream, is_captured);
}

// As in NCCL, the default stream is that of the communicator's device, whichever is current.
nccl_result front_launch(front_comm *comm, const front_call *call) {
  CUcontext popped = NULL;
  FRONT_TRY(FRONT_CU(CtxPushCurrent, comm->context));
  nccl_result result = launch_in_order(comm, call);
  front_cu.CtxPopCurrent(&popped);
  return result;
}
