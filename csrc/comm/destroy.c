// The end of a communicator. Destroy ends its use, and its memory goes once nothing can reach it.
#include <stdlib.h>

#include "csrc/comm/registry.h"
#include "csrc/ipc/deferred_free.h"

// ---- Freeing ------------------------------------------------------------------------------------

// What a context owned has gone with it, and its addresses may be the program's by now.
static void forget_context(allsum_communicator *comm) {
  for (allsum_buffer *buffer = comm->buffers; buffer; buffer = buffer->next) {
    allsum_peer_memory_forget(&buffer->memory);
    buffer->is_freed = true;
  }
  allsum_workspace_forget(&comm->workspace);
  allsum_local_state_forget(&comm->local);
  allsum_order_prune(&comm->order, 0);
  comm->order.captures = NULL;  // CUDA may yet write to the tracked ones, which therefore stay
  comm->stream = NULL;
  comm->long_call = NULL;
  comm->long_call_done = NULL;
}

void allsum_free_long_call(allsum_communicator *comm) {
  if (comm->long_call) allsum_cu.GraphExecDestroy(comm->long_call);
  if (comm->long_call_done) allsum_cu.EventDestroy(comm->long_call_done);
  comm->long_call = NULL;
  comm->long_call_done = NULL;
}

static void free_buffers(allsum_communicator *comm) {
  uint64_t in_graphs = 0;
  for (const allsum_capture *capture = comm->order.captures; capture; capture = capture->next) {
    in_graphs |= capture->buffers;
  }
  for (allsum_buffer **link = &comm->buffers; *link;) {
    allsum_buffer *buffer = *link;
    if (buffer->is_freed && !(in_graphs & allsum_buffer_bit(&buffer->memory))) {
      *link = buffer->next;
      allsum_peer_memory_free(&buffer->memory, &comm->segment, &comm->device);
      free(buffer);
    } else {
      link = &buffer->next;
    }
  }
}

static bool has_unused_memory(const allsum_communicator *comm) {
  const allsum_buffer *buffer = comm->buffers;
  while (buffer && !buffer->is_freed) buffer = buffer->next;
  return buffer || comm->phase == ALLSUM_DESTROYED;
}

// Returns whether only the host's part is left.
static bool free_unreachable(allsum_communicator *comm) {
  bool pushed = false;
  if (allsum_device_has_lost_context(&comm->device)) {
    if (comm->phase != ALLSUM_DESTROYED) return false;
    forget_context(comm);
  } else if (comm->device.marker.address &&
             allsum_context_enter(comm->device.context, &pushed) != ALLSUM_OK) {
    return false;
  }
  bool is_destroyed = comm->phase == ALLSUM_DESTROYED;
  if (is_destroyed && comm->local) {
    comm->local->is_in_graphs |= comm->order.has_captured;
    allsum_local_state_release(&comm->local, comm->first_successor, comm->stream);
  }
  allsum_order_prune(&comm->order, is_destroyed ? 0 : INT_MAX);
  free_buffers(comm);
  bool is_unused = is_destroyed && !comm->local && !comm->order.captures;
  if (is_unused) {
    allsum_workspace_close(&comm->workspace, &comm->segment, &comm->device);
    if (comm->stream) allsum_cu.StreamDestroy(comm->stream);
    comm->stream = NULL;
    allsum_free_long_call(comm);
  }
  allsum_context_leave(pushed);
  return is_unused && !comm->buffers;
}

static void free_host_part(allsum_communicator *comm) {
  allsum_device_close(&comm->device);
  allsum_segment_close(&comm->segment);
  pthread_mutex_destroy(&comm->lock);
  free(comm);
}

// A communicator that another thread has locked is left for the next time.
void allsum_reclaim(void) {
  uintptr_t handle = 0;
  for (allsum_communicator *comm = NULL; (comm = allsum_acquire_next(handle));) {
    handle = comm->handle;
    bool is_empty = false;
    if (pthread_mutex_trylock(&comm->lock) == 0) {
      is_empty = has_unused_memory(comm) && free_unreachable(comm);
      pthread_mutex_unlock(&comm->lock);
    }
    if (is_empty && allsum_unregister(comm)) {
      free_host_part(comm);
    } else {
      allsum_release(comm);
    }
  }
  allsum_run_deferred_frees();
}

void allsum_comm_free(allsum_communicator *comm) {
  if (!comm) return;
  allsum_watchdog_stop(comm);
  allsum_footprint_release(&comm->footprint);
  comm->phase = ALLSUM_DESTROYED;
  free_unreachable(comm);
  free_host_part(comm);
}

// ---- Destroy ------------------------------------------------------------------------------------

static allsum_status finish_calls(const allsum_communicator *comm) {
  bool pushed = false;
  ALLSUM_TRY(allsum_device_enter(&comm->device, &pushed));
  allsum_status status = allsum_driver_check(allsum_cu.CtxSynchronize(), "cuCtxSynchronize");
  allsum_context_leave(pushed);
  return status;
}

// Programs abort as a way to shut down. That is a failure only where a peer's has cut a call short.
static allsum_status unreported_failure(allsum_communicator *comm) {
  if (comm->has_reported_failure) return ALLSUM_OK;
  allsum_find_outdated_replays();
  allsum_failure failure = ALLSUM_FAILURE_INIT;
  allsum_status status = allsum_comm_check(comm, &failure);
  bool lost_call = allsum_segment_record(&comm->segment, comm->rank)->status != ALLSUM_OK;
  bool is_shutdown = status == ALLSUM_ERROR_ABORTED && (failure.rank == comm->rank || !lost_call);
  return is_shutdown ? ALLSUM_OK : status;
}

// A peer fails only if it lacks this rank's header, so one that is finishing the last call may.
static void leave(allsum_communicator *comm) {
  for (int rank = 0; rank < comm->params.ranks; rank++) {
    allsum_segment_raise_alarm(&comm->segment, rank,
                               rank == comm->rank ? ALLSUM_ALARM_ABORT : 1U << comm->rank);
  }
  allsum_segment_leave(&comm->segment);
  allsum_footprint_release(&comm->footprint);
  for (allsum_buffer *buffer = comm->buffers; buffer; buffer = buffer->next) {
    buffer->is_freed |= !buffer->is_kept;
  }
  allsum_retire(comm);
}

allsum_status allsum_comm_destroy(allsum_comm *handle) {
  if (!handle || allsum_is_inherited(handle)) return ALLSUM_OK;
  allsum_communicator *comm = NULL;
  ALLSUM_TRY(allsum_lock(handle, ALLSUM_OPEN, &comm));
  comm->phase = ALLSUM_CLOSING;
  allsum_status status = finish_calls(comm);
  if (status == ALLSUM_OK) status = unreported_failure(comm);
  leave(comm);
  free_unreachable(comm);
  pthread_mutex_unlock(&comm->lock);
  allsum_watchdog_stop(comm);
  // Other threads are on their way out, and would keep this call from freeing the rest.
  while (comm->users > 1) nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
  allsum_release(comm);
  allsum_reclaim();
  return status;
}
