// Streams and events. Neither is ever freed, so that the use of a destroyed one is caught.
#include "sim/driver/driver.h"
#include "sim/scheduler.h"
#include "sim/stream/graph.h"

static CUevent all_events;

// ---- Streams ------------------------------------------------------------------------------------

CUresult sim_resolve_stream(CUstream *stream) {
  if (*stream == CU_STREAM_PER_THREAD) sim_fault("the per-thread stream is not simulated");
  if (!*stream || *stream == CU_STREAM_LEGACY) {
    SIM_REQUIRE(sim_current_context(), INVALID_CONTEXT);
    *stream = sim_current_context()->legacy;
  }
  if ((*stream)->destroyed) sim_fault("uses a stream that has been destroyed");
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  SIM_CALL_IN_CONTEXT();
  *stream = sim_new_stream(&context->view);
  if (!(flags & CU_STREAM_NON_BLOCKING)) (*stream)->legacy = context->legacy;
  sim_resource_counts.streams++;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  SIM_CALL();
  SIM_REQUIRE(stream && stream != CU_STREAM_LEGACY, INVALID_HANDLE);
  SIM_TRY(sim_resolve_stream(&stream));
  stream->destroyed = true;
  sim_resource_counts.streams--;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
  SIM_CALL_ON_STREAM(stream);
  *id = stream->id;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  SIM_CALL_ON_STREAM(stream);
  SIM_TRY(sim_forbid_in_capture(stream));
  for (CUstream other = sim_first_stream(); other; other = other->next) {
    if (other != stream && other->legacy != stream) continue;
    sim_wait_for_position(sim_end_of(other), "cuStreamSynchronize");
  }
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  SIM_CALL_ON_STREAM(stream);
  SIM_TRY(sim_forbid_in_capture(stream));
  if (sim_is_reached(sim_end_of(stream))) return CUDA_SUCCESS;
  sim_sleep(2 * SIM_MICROSECOND);
  return CUDA_ERROR_NOT_READY;
}

// ---- Events -------------------------------------------------------------------------------------

CUresult sim_check_event(CUevent event) {
  SIM_REQUIRE(event, INVALID_HANDLE);
  if (event->destroyed) sim_fault("uses an event that has been destroyed");
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  SIM_CALL_IN_CONTEXT();
  (void)flags;
  *event = sim_new(sizeof **event);
  **event = (struct CUevent_st){.next = all_events, .view = &context->view};
  all_events = *event;
  sim_resource_counts.events++;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  SIM_CALL();
  SIM_TRY(sim_check_event(event));
  event->destroyed = true;
  sim_resource_counts.events--;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  SIM_CALL();
  SIM_TRY(sim_check_event(event));
  SIM_TRY(sim_resolve_stream(&stream));
  SIM_REQUIRE(event->view == stream->view, INVALID_HANDLE);
  event->capture = stream->capture;
  sim_nodes_clear(&event->nodes);
  sim_nodes_add_all(&event->nodes, stream->dependencies.at, stream->dependencies.count);
  if (stream->capture) return CUDA_SUCCESS;
  SIM_TRY(sim_submit(stream, &(sim_op){.kind = SIM_OP_RECORD, .timestamp = &event->time}, NULL, 0));
  event->position = sim_end_of(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  SIM_CALL();
  SIM_REQUIRE(flags <= CU_EVENT_WAIT_EXTERNAL, INVALID_VALUE);
  SIM_TRY(sim_check_event(event));
  SIM_TRY(sim_resolve_stream(&stream));
  if (flags == CU_EVENT_WAIT_EXTERNAL) {
    SIM_REQUIRE(stream->capture, ILLEGAL_STATE);
    return sim_capture_op(stream, sim_new_op(&(sim_op){.kind = SIM_OP_WAIT}, NULL, 0), event);
  }
  if (!event->capture && !event->position.stream) return CUDA_SUCCESS;  // never recorded
  if (event->capture || stream->capture) {
    return sim_join_capture(stream, event->capture, &event->nodes);
  }
  sim_wait_for_room(stream);
  sim_enqueue_wait(stream, event->position);
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  SIM_CALL();
  SIM_TRY(sim_check_event(event));
  sim_wait_for_position(event->position, "cuEventSynchronize");
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  SIM_CALL();
  SIM_TRY(sim_check_event(start));
  SIM_TRY(sim_check_event(end));
  SIM_REQUIRE(start->position.stream && end->position.stream, INVALID_HANDLE);
  SIM_REQUIRE(sim_is_reached(start->position) && sim_is_reached(end->position), NOT_READY);
  *milliseconds = (float)(((double)end->time - (double)start->time) / (double)SIM_MILLISECOND);
  return CUDA_SUCCESS;
}

// ---- Reset --------------------------------------------------------------------------------------

void sim_destroy_streams_and_events_of(CUcontext context) {
  for (CUstream stream = sim_first_stream(); stream; stream = stream->next) {
    if (stream->view != &context->view || stream == context->legacy) continue;
    sim_resource_counts.streams -= !stream->destroyed;
    stream->destroyed = true;
  }
  for (CUevent event = all_events; event; event = event->next) {
    if (event->view != &context->view) continue;
    sim_resource_counts.events -= !event->destroyed;
    event->destroyed = true;
  }
}
