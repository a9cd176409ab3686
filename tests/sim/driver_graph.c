// Capture and graphs. A graph is a list in the order of capture, so its branches run in turn.
#include <stdlib.h>

#include "tests/sim/driver.h"

// Never freed, since events may go on naming it.
struct CUgraph_st {
  CUgraph next;
  CUstream origin;  // while it is being captured
  bool invalidated;
  sim_ops ops;
};

struct CUgraphExec_st {
  CUgraphExec next;
  sim_ops ops;
  sim_mark latest_launch;
};

static CUgraph all_graphs;
static CUgraphExec all_executables;
static _Thread_local CUgraph strict_capture;  // begun by this thread, and not in relaxed mode

static sim_op *duplicate(const sim_op *op) {
  return sim_new_op(op, op->payload, op->payload_bytes);
}

static void free_ops(sim_ops *ops) {
  while (ops->first) {
    sim_op *op = ops->first;
    ops->first = op->next;
    free(op);
  }
}

// ---- Capture ------------------------------------------------------------------------------------

CUresult sim_submit(CUstream stream, const sim_op *op, const void *payload, size_t bytes) {
  if (stream->capture) {
    SIM_REQUIRE(!stream->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    sim_append(&stream->capture->ops, sim_new_op(op, payload, bytes));
  } else {
    sim_enqueue(stream, sim_new_op(op, payload, bytes));
  }
  return CUDA_SUCCESS;
}

CUresult sim_forbid_in_capture(CUstream stream) {
  CUgraph capture = stream ? stream->capture : strict_capture;
  if (!capture) return CUDA_SUCCESS;
  capture->invalidated = true;
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult sim_join_capture(CUstream stream, CUgraph capture) {
  if (stream->capture && stream->capture != capture) {
    stream->capture->invalidated = true;
    return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
  }
  SIM_REQUIRE(capture->origin, INVALID_VALUE);
  stream->capture = capture;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  SIM_CALL();
  SIM_REQUIRE(stream && stream != CU_STREAM_LEGACY, STREAM_CAPTURE_UNSUPPORTED);
  SIM_TRY(sim_resolve_stream(&stream));
  SIM_REQUIRE(!stream->capture, ILLEGAL_STATE);
  CUgraph graph = sim_new(sizeof *graph);
  *graph = (struct CUgraph_st){.next = all_graphs, .origin = stream};
  all_graphs = stream->capture = graph;
  if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) strict_capture = graph;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  SIM_CALL();
  SIM_TRY(sim_resolve_stream(&stream));
  *status = !stream->capture               ? CU_STREAM_CAPTURE_STATUS_NONE
            : stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                           : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *result) {
  SIM_CALL();
  SIM_TRY(sim_resolve_stream(&stream));
  CUgraph graph = stream->capture;
  SIM_REQUIRE(graph && graph->origin == stream, ILLEGAL_STATE);
  for (CUstream other = sim_first_stream(); other; other = other->next) {
    if (other->capture == graph) other->capture = NULL;
  }
  if (strict_capture == graph) strict_capture = NULL;
  graph->origin = NULL;
  *result = graph->invalidated ? NULL : graph;
  SIM_REQUIRE(*result, STREAM_CAPTURE_INVALIDATED);
  sim_held.graphs++;
  return CUDA_SUCCESS;
}

// ---- Graphs -------------------------------------------------------------------------------------

CUresult cuGraphDestroy(CUgraph graph) {
  SIM_CALL();
  SIM_REQUIRE(graph, INVALID_VALUE);
  free_ops(&graph->ops);
  sim_held.graphs--;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *result, CUgraph graph, unsigned long long flags) {
  SIM_CALL();
  SIM_REQUIRE(graph && flags == 0, INVALID_VALUE);
  CUgraphExec executable = sim_new(sizeof *executable);
  for (sim_op *op = graph->ops.first; op; op = op->next) {
    sim_append(&executable->ops, duplicate(op));
  }
  executable->next = all_executables;
  *result = all_executables = executable;
  sim_held.graphs++;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  SIM_CALL();
  SIM_REQUIRE(executable, INVALID_VALUE);
  free_ops(&executable->ops);
  sim_held.graphs--;
  return CUDA_SUCCESS;
}

// The first wait keeps apart launches of one graph. Both keep PDL from reaching across its ends.
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  SIM_CALL();
  SIM_REQUIRE(executable, INVALID_VALUE);
  SIM_TRY(sim_resolve_stream(&stream));
  SIM_TRY(sim_forbid_in_capture(stream));
  sim_enqueue_wait(stream, executable->latest_launch);
  for (sim_op *op = executable->ops.first; op; op = op->next) sim_enqueue(stream, duplicate(op));
  sim_enqueue_wait(stream, sim_end_of(stream));
  executable->latest_launch = sim_end_of(stream);
  return CUDA_SUCCESS;
}
