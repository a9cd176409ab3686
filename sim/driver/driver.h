// What the simulated driver's calls have in common. They are defined under the names of cuda.h.
#pragma once

#include <cuda.h>

#include "sim/stream/queue.h"

struct CUctx_st {
  sim_gpu_view view;
  CUdevice device;
  int retains;
  CUstream legacy;
};

struct CUevent_st {
  CUevent next;
  const sim_gpu_view *view;
  bool destroyed;
  sim_position position;
  sim_capture *capture;  // if its latest record was captured
  sim_nodes nodes;       // and then the nodes that it stands for
  uint64_t time;
};

#define SIM_REQUIRE(condition, error) \
  if (!(condition)) return CUDA_ERROR_##error

#define SIM_TRY(expression)                      \
  do {                                           \
    CUresult outcome = (expression);             \
    if (outcome != CUDA_SUCCESS) return outcome; \
  } while (0)

// Starts every call: counts it, lets other threads run, and fails it if a test asked for that.
#define SIM_CALL()                                                                    \
  __attribute__((cleanup(sim_leave_call))) CUresult entry = sim_enter_call(__func__); \
  SIM_TRY(entry)

// The same for a call that needs the current context, which it names `context`.
#define SIM_CALL_IN_CONTEXT()                \
  SIM_CALL();                                \
  CUcontext context = sim_current_context(); \
  SIM_REQUIRE(context && context->retains, INVALID_CONTEXT)

// The same for a call on a stream, whose handle may be a special one.
#define SIM_CALL_ON_STREAM(stream) \
  SIM_CALL();                      \
  SIM_TRY(sim_resolve_stream(&(stream)))

CUresult sim_enter_call(const char *name);
void sim_leave_call(const CUresult *entry);

// device.c
CUcontext sim_current_context(void);
bool sim_can_access_peer(int gpu, int peer);

// memory.c
void sim_release_memory_of(CUcontext context);
void sim_reset_memory_of(CUcontext context);

// kernel.c
void sim_destroy_functions_of(CUcontext context);

// stream.c
CUresult sim_resolve_stream(CUstream *stream);  // turns the special handles into a stream
CUresult sim_check_event(CUevent event);
void sim_destroy_streams_and_events_of(CUcontext context);

// capture.c
CUresult sim_submit(CUstream stream, const sim_op *op, const void *payload, size_t bytes);
CUresult sim_capture_op(CUstream stream, sim_op *op, CUevent event);  // takes over `op`
CUresult sim_join_capture(CUstream stream, sim_capture *capture, const sim_nodes *nodes);

// Each fails, and invalidates the captures, if the call that makes it conflicts with any.
CUresult sim_forbid_in_capture(CUstream stream);
CUresult sim_forbid_in_captures_of(CUcontext context);
CUresult sim_forbid_unless_relaxed(void);

// graph.c
CUresult sim_check_nodes(CUgraph graph, const CUgraphNode *nodes, size_t count);
