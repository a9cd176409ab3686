// The end of a communicator.
#include <stdlib.h>

#include "csrc/comm/comm.h"
#include "csrc/ipc/error.h"

static void release_device(allsum_comm *comm) {
  while (comm->buffers) {
    allsum_buffer *buffer = comm->buffers;
    comm->buffers = buffer->next;
    allsum_peer_memory_free(&buffer->memory, &comm->board, &comm->device);
    free(buffer);
  }
  allsum_workspace_close(&comm->workspace, &comm->board, &comm->device);
  if (comm->last_eager_call) allsum_cu.EventDestroy(comm->last_eager_call);
}

void allsum_comm_release(allsum_comm *comm) {
  if (!comm) return;
  bool pushed =
      comm->device.context && allsum_cu.CtxPushCurrent(comm->device.context) == CUDA_SUCCESS;
  if (pushed) release_device(comm);
  allsum_context_leave(pushed);
  allsum_device_close(&comm->device);
  allsum_board_close(&comm->board);
  free(comm);
}

static allsum_status drain(const allsum_comm *comm) {
  bool pushed = false;
  ALLSUM_TRY(allsum_context_enter(comm->device.context, &pushed));
  allsum_status status = allsum_driver_check(allsum_cu.CtxSynchronize(), "cuCtxSynchronize");
  allsum_context_leave(pushed);
  return status;
}

allsum_status allsum_comm_destroy(allsum_comm *comm) {
  if (!comm) return ALLSUM_OK;
  // A peer fails only if it lacks this rank's header, so one that is finishing the last call may.
  bool was_sound = allsum_comm_check(comm, NULL) == ALLSUM_OK;
  for (int rank = 0; rank < comm->terms.ranks; rank++) {
    allsum_board_raise_alarm(&comm->board, rank,
                             rank == comm->rank ? ALLSUM_ALARM_ABORT : 1U << comm->rank);
  }
  allsum_status status = drain(comm);
  if (status == ALLSUM_OK && was_sound && comm->workspace.registered->status != ALLSUM_OK) {
    status =
        ALLSUM_FAIL(ALLSUM_ERROR_ABORTED,
                    "rank %d: destroy cut short a call that was still waiting; its outputs are NaN",
                    comm->rank);
  }
  allsum_comm_release(comm);
  return status;
}
