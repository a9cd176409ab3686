#include "csrc/nccl_shim/order.h"

nccl_result front_open_order(front_order *order, bool spans_graphs) {
  order->spans_graphs = spans_graphs;
  FRONT_TRY(FRONT_CU(EventCreate, &order->idle, CU_EVENT_DISABLE_TIMING));
  return FRONT_CU(EventCreate, &order->capture.event, CU_EVENT_DISABLE_TIMING);
}

void front_close_order(front_order *order) {
  if (order->idle) front_cu.EventDestroy(order->idle);
  if (order->capture.event) front_cu.EventDestroy(order->capture.event);
}

static nccl_result enter_capture(front_order *order, cuuint64_t id, CUstream stream) {
  order->has_captured = true;
  order->capture.id = id;
  order->capture.stream = stream;
  order->capture.records_idle = NULL;
  if (!order->spans_graphs) return NCCL_SUCCESS;
  return FRONT_CU(StreamWaitEvent, stream, order->idle, CU_EVENT_WAIT_EXTERNAL);
}

nccl_result front_order_before_call(front_order *order, CUstream stream, bool *is_captured) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  FRONT_TRY(FRONT_CU(StreamGetCaptureInfo, stream, &status, &id, NULL, NULL, NULL, NULL));
  *is_captured = status != CU_STREAM_CAPTURE_STATUS_NONE;
  if (!*is_captured) {
    bool may_follow_graph = order->has_captured && order->spans_graphs;
    return may_follow_graph ? FRONT_CU(StreamWaitEvent, stream, order->idle, 0) : NCCL_SUCCESS;
  }
  if (!order->has_captured || id != order->capture.id) return enter_capture(order, id, stream);
  if (stream == order->capture.stream && stream != CU_STREAM_PER_THREAD) return NCCL_SUCCESS;
  order->capture.stream = stream;
  return FRONT_CU(StreamWaitEvent, stream, order->capture.event, 0);
}

// Any call may be the graph's last. One node moves along behind them, off the stream, since a node
// between two kernels would cost more than the kernels do.
static nccl_result record_idle_behind_call(front_order *order, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUgraph graph = NULL;
  const CUgraphNode *ends = NULL;
  size_t count = 0;
  FRONT_TRY(FRONT_CU(StreamGetCaptureInfo, stream, &status, NULL, &graph, &ends, NULL, &count));
  if (count != 1) return front_check_driver(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture");
  CUgraphNode previous = order->capture.call;
  CUgraphNode *call = &order->capture.call;
  CUgraphNode *record = &order->capture.records_idle;
  *call = ends[0];
  if (!*record) return FRONT_CU(GraphAddEventRecordNode, record, graph, call, 1, order->idle);
  // A graph that allocates memory refuses this. The old edge is redundant, and may stay.
  front_cu.GraphRemoveDependencies(graph, &previous, record, NULL, 1);
  return FRONT_CU(GraphAddDependencies, graph, call, record, NULL, 1);
}

nccl_result front_order_after_call(front_order *order, CUstream stream, bool is_captured) {
  if (is_captured) FRONT_TRY(FRONT_CU(EventRecord, order->capture.event, stream));
  if (!order->spans_graphs) return NCCL_SUCCESS;
  return is_captured ? record_idle_behind_call(order, stream)
                     : FRONT_CU(EventRecord, order->idle, stream);
}
