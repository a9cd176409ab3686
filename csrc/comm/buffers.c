// Buffers for zero copy.
#include <stdlib.h>

#include "csrc/comm/comm.h"
#include "csrc/ipc/agree.h"

#define MOST_BUFFER_BYTES ((size_t)1 << 48)

static allsum_status check_request(allsum_comm *comm, size_t bytes, void **buffer, bool *pushed) {
  ALLSUM_TRY(allsum_context_enter(comm->device.context, pushed));
  if (!buffer) return ALLSUM_REFUSE("buffer is NULL");
  if (bytes > 0 && bytes <= MOST_BUFFER_BYTES) return allsum_comm_check(comm, NULL);
  return ALLSUM_REFUSE("bytes is %zu, outside 1 to 2^48", bytes);
}

allsum_status allsum_mem_alloc(allsum_comm *comm, size_t bytes, void **buffer) {
  if (buffer) *buffer = NULL;
  if (!comm) return ALLSUM_REFUSE("comm is NULL");
  bool pushed = false;
  allsum_buffer *entry = malloc(sizeof *entry);
  allsum_status status = entry ? check_request(comm, bytes, buffer, &pushed)
                               : ALLSUM_FAIL_OS("cannot allocate host memory");
  allsum_peer_memory memory = {
      .bytes = bytes, .number = ++comm->buffers_made, .is_private = comm->workspace.is_on_host};
  comm->board.deadline = allsum_deadline_in(comm->settings.init_timeout_ms);
  status = allsum_peer_memory_alloc(&memory, &comm->board, &comm->device, status);
  if (status == ALLSUM_OK && entry && buffer) {
    *entry = (allsum_buffer){comm->buffers, memory};
    comm->buffers = entry;
    *buffer = memory.on[comm->rank];
  } else {
    allsum_peer_memory_free(&memory, &comm->board, &comm->device);
    free(entry);
  }
  allsum_context_leave(pushed);
  return status;
}

allsum_status allsum_mem_free(allsum_comm *comm, void *buffer) {
  if (!comm) return ALLSUM_REFUSE("comm is NULL");
  if (!buffer) return ALLSUM_OK;
  allsum_buffer **link = &comm->buffers;
  while (*link && (*link)->memory.on[comm->rank] != buffer) link = &(*link)->next;
  allsum_buffer *entry = *link;
  if (!entry) {
    return ALLSUM_REFUSE("rank %d: buffer %p is not from this communicator's allsum_mem_alloc",
                         comm->rank, buffer);
  }
  bool pushed = false;
  ALLSUM_TRY(allsum_context_enter(comm->device.context, &pushed));
  allsum_status status = allsum_driver_check(allsum_cu.CtxSynchronize(), "cuCtxSynchronize");
  *link = entry->next;
  allsum_peer_memory_free(&entry->memory, &comm->board, &comm->device);
  free(entry);
  allsum_context_leave(pushed);
  return status;
}

const allsum_peer_memory *allsum_find_buffer(const allsum_comm *comm, const void *start,
                                             size_t bytes) {
  for (const allsum_buffer *entry = comm->buffers; entry; entry = entry->next) {
    uintptr_t offset = (uintptr_t)start - (uintptr_t)entry->memory.on[comm->rank];
    if (offset < entry->memory.bytes && bytes <= entry->memory.bytes - offset)
      return &entry->memory;
  }
  return NULL;
}
