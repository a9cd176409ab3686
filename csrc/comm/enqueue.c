// Gives a call its place among the communicator's calls, whether it is launched or skipped.
#include "csrc/comm/call.h"

// Well within a stream's queue, which blocks the host at about a thousand entries.
enum { MOST_QUEUED_LAUNCHES = 128 };

// The thread may have yet to make the call for another rank, so it must not block on a queue full
// of kernels that wait for that rank. A graph takes one entry.
static bool needs_graph(const allsum_communicator *comm, const allsum_route *route) {
  return comm->shares_process && comm->nodes.count == 1 &&
         route->bytes > MOST_QUEUED_LAUNCHES * route->chunk_bytes;
}

static allsum_status launch_as_graph(allsum_communicator *comm, const allsum_call *call,
                                     const allsum_route *route, CUstream stream) {
  ALLSUM_TRY(ALLSUM_CU(StreamBeginCapture, comm->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  allsum_status status = allsum_launch(comm, call, route, comm->stream);
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  CUresult ended = allsum_cu.StreamEndCapture(comm->stream, &graph);
  if (status == ALLSUM_OK) status = allsum_driver_check(ended, "cuStreamEndCapture");
  if (status == ALLSUM_OK) status = ALLSUM_CU(GraphInstantiateWithFlags, &executable, graph, 0);
  if (status == ALLSUM_OK) status = ALLSUM_CU(GraphLaunch, executable, stream);
  if (executable) allsum_cu.GraphExecDestroy(executable);  // CUDA frees it once it has run
  if (graph) allsum_cu.GraphDestroy(graph);
  return status;
}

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
  ALLSUM_TRY(!capture && needs_graph(comm, route) ? launch_as_graph(comm, call, route, stream)
                                                  : allsum_launch(comm, call, route, stream));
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
