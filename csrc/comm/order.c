#include "csrc/comm/order.h"

#include <stdlib.h>

#include "csrc/base/error.h"

#define NO_CAPTURE UINT64_MAX  // as an id, so that the call after a failed one begins again

enum { MAX_OPEN_CAPTURES = 64 };

typedef struct {
  CUstreamCaptureStatus status;
  cuuint64_t id;
  CUgraph graph;
  const CUgraphNode *ends;  // what the stream's next node will depend on
  size_t end_count;
} capture_info;

static allsum_status get_capture_info(CUstream stream, capture_info *info) {
  const CUgraphEdgeData *edges = NULL;  // CUDA refuses to leave out any that are not plain
  return ALLSUM_CU(StreamGetCaptureInfo, stream, &info->status, &info->id, &info->graph,
                   &info->ends, &edges, &info->end_count);
}

void allsum_order_prune(allsum_order *order, int recent) {
  for (allsum_capture **link = &order->captures; *link;) {
    allsum_capture *capture = *link;
    if (capture->is_tracked ? capture->is_gone : recent-- <= 0) {
      *link = capture->next;
      free(capture);
    } else {
      link = &capture->next;
    }
  }
}

// ---- Eager calls --------------------------------------------------------------------------------

// A stream is known by its id, as a handle may be reused, or stand for a different stream on each
// thread. The event is recorded after every call, as its stream may be gone by the next one.
static allsum_status before_eager_call(allsum_order *order, CUstream stream) {
  unsigned long long id = 0;
  ALLSUM_TRY(ALLSUM_CU(StreamGetId, stream, &id));
  bool may_follow_graph = order->has_captured && order->spans_graphs;
  if (id != order->eager_stream || may_follow_graph) {
    ALLSUM_TRY(ALLSUM_CU(StreamWaitEvent, stream, order->idle, 0));
  }
  order->eager_stream = id;
  return ALLSUM_OK;
}

// ---- Captured calls -----------------------------------------------------------------------------

// CUDA calls this on a thread of its own, which may make no CUDA call.
static void note_graph_gone(void *capture) { ((allsum_capture *)capture)->is_gone = true; }

allsum_status allsum_order_track(allsum_capture *capture) {
  if (capture->is_tracked) return ALLSUM_OK;
  CUuserObject object = NULL;
  ALLSUM_TRY(ALLSUM_CU(UserObjectCreate, &object, capture, note_graph_gone, 1,
                       CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  capture->is_tracked = true;
  allsum_status status =
      ALLSUM_CU(GraphRetainUserObject, capture->graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (status == ALLSUM_OK) return ALLSUM_OK;
  capture->id = NO_CAPTURE;
  allsum_cu.UserObjectRelease(object, 1);
  return status;
}

static allsum_status begin_capture(allsum_order *order, const capture_info *info,
                                   allsum_capture **begun) {
  allsum_order_prune(order, MAX_OPEN_CAPTURES - 1);
  allsum_capture *capture = *begun = malloc(sizeof *capture);
  if (!capture) return ALLSUM_FAIL_OS("cannot allocate host memory");
  *capture = (allsum_capture){.next = order->captures, .id = NO_CAPTURE, .graph = info->graph};
  order->captures = capture;
  order->has_captured = true;
  if (order->spans_graphs) {
    ALLSUM_TRY(
        ALLSUM_CU(GraphAddEventWaitNode, &capture->last_node, info->graph, NULL, 0, order->idle));
  }
  capture->id = info->id;
  return ALLSUM_OK;
}

// A redundant edge would take the graph off the driver's fast path for straight lines.
static bool follows_last_node(const allsum_capture *capture, CUstream stream,
                              const capture_info *info) {
  for (size_t i = 0; i < info->end_count; i++) {
    if (info->ends[i] == capture->last_node) return true;
  }
  return !capture->last_node || (stream == capture->stream && stream != CU_STREAM_PER_THREAD);
}

static allsum_status before_captured_call(allsum_order *order, CUstream stream,
                                          const capture_info *info, allsum_capture **found) {
  allsum_capture *capture = order->captures;
  while (capture && capture->id != info->id) capture = capture->next;
  if (!capture) ALLSUM_TRY(begin_capture(order, info, &capture));
  *found = capture;
  if (follows_last_node(capture, stream, info)) return ALLSUM_OK;
  return ALLSUM_CU(StreamUpdateCaptureDependencies, stream, &capture->last_node, NULL, 1,
                   CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
}

// Any call may be the graph's last, so the one node that records the event moves along behind them.
static allsum_status after_captured_call(const allsum_order *order, CUstream stream,
                                         allsum_capture *capture) {
  capture_info info = {0};
  ALLSUM_TRY(get_capture_info(stream, &info));
  if (info.status != CU_STREAM_CAPTURE_STATUS_ACTIVE) {
    return allsum_driver_error(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture");
  }
  CUgraphNode previous = capture->last_node;
  CUgraphNode *call = &capture->last_node;
  CUgraphNode *record = &capture->records_idle;
  *call = info.ends[0];
  capture->stream = stream;
  if (!order->spans_graphs) return ALLSUM_OK;
  if (!*record) return ALLSUM_CU(GraphAddEventRecordNode, record, info.graph, call, 1, order->idle);
  // A graph that allocates memory refuses this. The old edge is redundant, and may stay.
  allsum_cu.GraphRemoveDependencies(info.graph, &previous, record, NULL, 1);
  return ALLSUM_CU(GraphAddDependencies, info.graph, call, record, NULL, 1);
}

// ---- Either -------------------------------------------------------------------------------------

allsum_status allsum_order_before_call(allsum_order *order, CUstream stream,
                                       allsum_capture **capture) {
  capture_info info = {0};
  *capture = NULL;
  ALLSUM_TRY(get_capture_info(stream, &info));
  if (info.status == CU_STREAM_CAPTURE_STATUS_NONE) return before_eager_call(order, stream);
  if (info.status == CU_STREAM_CAPTURE_STATUS_ACTIVE) {
    return before_captured_call(order, stream, &info, capture);
  }
  return allsum_driver_error(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture");
}

allsum_status allsum_order_after_call(allsum_order *order, CUstream stream,
                                      allsum_capture *capture) {
  return capture ? after_captured_call(order, stream, capture)
                 : ALLSUM_CU(EventRecord, order->idle, stream);
}
