// Gives a call its place among the communicator's calls, whether it is launched or skipped.
#include "csrc/call/long_call.h"

// Replayed after destroy, a kernel leaves the workspace alone. But a copy or the step between nodes
// does not, and a kernel still reaches the caller's tensors, which may lie in buffers.
static allsum_status keep_memory_for(allsum_capture *capture, const allsum_communicator *comm,
                                     const allsum_call *call, const allsum_launch_plan *plan) {
  for (const allsum_view *view = call->views; view < call->views + ALLSUM_OPERANDS; view++) {
    const allsum_peer_memory *buffer = view->data ? allsum_find_buffer(comm, view->data, 1) : NULL;
    if (buffer) capture->buffers |= allsum_buffer_bit(buffer);
  }
  bool uses_workspace = plan->method.transfer == ALLSUM_COPY_ENGINE || comm->nodes.count > 1;
  return capture->buffers || uses_workspace ? allsum_order_track(capture) : ALLSUM_OK;
}

allsum_status allsum_enqueue(allsum_communicator *comm, const allsum_call *call,
                             const allsum_launch_plan *plan, CUstream stream) {
  allsum_capture *capture = NULL;
  ALLSUM_TRY(allsum_order_before_call(&comm->order, stream, &capture));
  if (capture) ALLSUM_TRY(keep_memory_for(capture, comm, call, plan));
  bool is_long = !capture && allsum_is_long_call(comm, plan);
  ALLSUM_TRY((is_long ? allsum_launch_long_call : allsum_launch)(comm, call, plan, stream));
  __atomic_store_n(&comm->workspace.registered->enqueued,
                   comm->order.has_captured ? 0 : comm->calls, __ATOMIC_RELAXED);
  return allsum_order_after_call(&comm->order, stream, capture);
}

// ---- Skipped calls ------------------------------------------------------------------------------

static allsum_status skip_on(allsum_communicator *comm, CUstream stream) {
  allsum_capture *capture = NULL;
  ALLSUM_TRY(allsum_order_before_call(&comm->order, stream, &capture));
  CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, stream, NULL, 0};
  ALLSUM_TRY(ALLSUM_CU(LaunchKernelEx, &config, comm->kernels.skip, (void *[]){&comm->args}, NULL));
  return allsum_order_after_call(&comm->order, stream, capture);
}

static allsum_status skip_in_context(allsum_communicator *comm, CUstream stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  if (allsum_cu.StreamIsCapturing(stream, &capture) != CUDA_SUCCESS && comm->order.spans_graphs) {
    stream = comm->stream;  // the caller's may be what was wrong with the call
  }
  // Such a graph will never run.
  return capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED ? ALLSUM_OK : skip_on(comm, stream);
}

allsum_status allsum_enqueue_skip(allsum_communicator *comm, CUstream stream) {
  static const allsum_host_failure out_of_step = {
      ALLSUM_ERROR_CUDA, "could launch neither a call nor the mark that keeps the ranks in step"};
  bool pushed = false;
  allsum_status status = allsum_device_enter(&comm->device, &pushed);
  if (status == ALLSUM_OK) status = skip_in_context(comm, stream);
  allsum_context_leave(pushed);
  if (status != ALLSUM_OK) allsum_comm_fail(comm, &out_of_step);
  return status;
}
