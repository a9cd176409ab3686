// Stream capture, and the calls that it forbids.
#include <stdlib.h>

#include "sim/driver/driver.h"
#include "sim/stream/graph.h"

// Never freed, since events may go on naming it.
struct sim_capture {
  sim_capture *next;
  cuuint64_t id;
  CUstream origin;  // NULL once the capture has ended
  CUgraph graph;
  CUstreamCaptureMode mode;
  const void *thread;
  bool invalidated;
};

static sim_capture *all_captures;

// Its address tells threads apart.
static _Thread_local char this_thread;

// ---- Work ---------------------------------------------------------------------------------------

CUresult sim_capture_op(CUstream stream, sim_op *op, CUevent event) {
  if (stream->capture->invalidated) {
    free(op);
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  }
  sim_nodes *ends = &stream->dependencies;
  CUgraphNode node = sim_add_node(stream->capture->graph, op, ends->at, ends->count);
  node->view = stream->view;
  node->event = event;
  node->captured = true;
  sim_nodes_clear(ends);
  sim_nodes_add(ends, node);
  return CUDA_SUCCESS;
}

CUresult sim_submit(CUstream stream, const sim_op *op, const void *payload, size_t bytes) {
  if (stream->capture) return sim_capture_op(stream, sim_new_op(op, payload, bytes), NULL);
  sim_wait_for_room(stream);
  sim_enqueue(stream, sim_new_op(op, payload, bytes));
  return CUDA_SUCCESS;
}

CUresult sim_join_capture(CUstream stream, sim_capture *capture, const sim_nodes *nodes) {
  if (stream->capture && stream->capture != capture) {
    stream->capture->invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
  }
  SIM_REQUIRE(capture->origin, INVALID_VALUE);
  stream->capture = capture;
  sim_nodes_add_all(&stream->dependencies, nodes->at, nodes->count);
  return CUDA_SUCCESS;
}

// ---- Forbidden calls ----------------------------------------------------------------------------

static CUresult invalidate(sim_capture *capture) {
  capture->invalidated = true;
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult sim_forbid_in_capture(CUstream stream) {
  return stream->capture ? invalidate(stream->capture) : CUDA_SUCCESS;
}

CUresult sim_forbid_in_captures_of(CUcontext context) {
  CUresult result = CUDA_SUCCESS;
  for (CUstream stream = sim_first_stream(); stream; stream = stream->next) {
    if (stream->capture && stream->view == &context->view) result = invalidate(stream->capture);
  }
  return result;
}

static bool restricts_this_thread(const sim_capture *capture) {
  if (!capture->origin) return false;
  if (capture->thread == &this_thread) return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult sim_forbid_unless_relaxed(void) {
  CUresult result = CUDA_SUCCESS;
  for (sim_capture *capture = all_captures; capture; capture = capture->next) {
    if (restricts_this_thread(capture)) result = invalidate(capture);
  }
  return result;
}

// ---- Beginning and end --------------------------------------------------------------------------

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  SIM_CALL();
  SIM_REQUIRE(stream && stream != CU_STREAM_LEGACY, STREAM_CAPTURE_UNSUPPORTED);
  SIM_TRY(sim_resolve_stream(&stream));
  SIM_REQUIRE(!stream->capture, ILLEGAL_STATE);
  sim_capture *capture = sim_new(sizeof *capture);
  *capture = (sim_capture){.next = all_captures,
                           .id = all_captures ? all_captures->id + 1 : 1,
                           .origin = stream,
                           .graph = sim_new(sizeof *capture->graph),
                           .mode = mode,
                           .thread = &this_thread};
  all_captures = stream->capture = capture;
  return CUDA_SUCCESS;
}

static CUresult outcome_of(const sim_capture *capture) {
  SIM_REQUIRE(!capture->invalidated, STREAM_CAPTURE_INVALIDATED);
  SIM_REQUIRE(sim_is_joined(capture->graph, &capture->origin->dependencies),
              STREAM_CAPTURE_UNJOINED);
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  SIM_CALL_ON_STREAM(stream);
  sim_capture *capture = stream->capture;
  SIM_REQUIRE(capture && capture->origin == stream, ILLEGAL_STATE);
  CUresult result = outcome_of(capture);
  for (CUstream other = sim_first_stream(); other; other = other->next) {
    if (other->capture != capture) continue;
    other->capture = NULL;
    sim_nodes_clear(&other->dependencies);
  }
  if (result == CUDA_SUCCESS) {
    *graph = capture->graph;
    sim_resource_counts.graphs++;
  } else {
    *graph = NULL;
    sim_clear_graph(capture->graph);
    free(capture->graph);
  }
  capture->origin = NULL;
  capture->graph = NULL;
  return result;
}

// ---- A capture in progress ----------------------------------------------------------------------

static CUstreamCaptureStatus status_of(CUstream stream) {
  if (!stream->capture) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                      : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  SIM_CALL_ON_STREAM(stream);
  *status = status_of(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *graph, const CUgraphNode **dependencies,
                                const CUgraphEdgeData **edge_data, size_t *count) {
  SIM_CALL();
  static const CUgraphEdgeData plain_edges[256];
  SIM_REQUIRE(dependencies || !edge_data, INVALID_VALUE);
  SIM_TRY(sim_resolve_stream(&stream));
  *status = status_of(stream);
  if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
  if (id) *id = stream->capture->id;
  if (graph) *graph = stream->capture->graph;
  if (dependencies) *dependencies = stream->dependencies.at;
  if (edge_data) *edge_data = plain_edges;
  if (stream->dependencies.count > sizeof plain_edges / sizeof *plain_edges) {
    sim_fault("a captured stream has %zu dependencies", stream->dependencies.count);
  }
  if (count) *count = stream->dependencies.count;
  return CUDA_SUCCESS;
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes,
                                           const CUgraphEdgeData *edge_data, size_t count,
                                           unsigned flags) {
  SIM_CALL();
  if (edge_data || flags != CU_STREAM_ADD_CAPTURE_DEPENDENCIES) {
    sim_fault("only the adding of plain capture dependencies is simulated");
  }
  SIM_TRY(sim_resolve_stream(&stream));
  SIM_REQUIRE(stream->capture, ILLEGAL_STATE);
  SIM_REQUIRE(!stream->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
  SIM_TRY(sim_check_nodes(stream->capture->graph, nodes, count));
  sim_nodes_add_all(&stream->dependencies, nodes, count);
  return CUDA_SUCCESS;
}
