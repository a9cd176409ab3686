// Gives a call its place among the communicator's calls, whether it is launched or skipped.
#include "csrc/comm/long_call.h"

static uint64_t buffers_of(const allsum_communicator *comm, const allsum_call *call) {
  uint64_t buffers = 0;
  for (const allsum_view *view = call->views; view < call->views + ALLSUM_OPERANDS; view++) {
    const allsum_peer_memory *buffer = view->data ? allsum_find_buffer(comm, view->data, 1) : NULL;
    if (buffer) buffers |= allsum_buffer_bit(buffer);
  }
  return buffers;
}

allsum_status allsum_enqueue(allsum_communicator *comm, const allsum_call *call,
                             const allsum_route *route, CUstream stream) {
  allsum_capture *capture = NULL;
  ALLSUM_TRY(allsum_order_before_call(&comm->order, stream, &capture));
  if (capture) capture->buffers |= buffers_of(comm, call);
  bool is_long = !capture && allsum_is_long_call(comm, route);
  ALLSUM_TRY((is_long ? allsum_launch_long_call : allsum_launch)(comm, call, route, stream));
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
