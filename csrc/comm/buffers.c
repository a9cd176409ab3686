#include <stdlib.h>

#include "csrc/comm/registry.h"

#define MAX_BUFFER_BYTES ((size_t)1 << 48)

static allsum_status check_request(allsum_communicator *comm, size_t bytes, void **buffer,
                                   bool *pushed) {
  ALLSUM_TRY(allsum_device_enter(&comm->device, pushed));
  if (!buffer) return ALLSUM_REFUSE("buffer is NULL");
  if (bytes > 0 && bytes <= MAX_BUFFER_BYTES) return allsum_comm_check(comm, NULL);
  return ALLSUM_REFUSE("bytes is %zu, outside 1 to 2^48", bytes);
}

allsum_status allsum_mem_alloc(allsum_comm *handle, size_t bytes, void **buffer) {
  if (buffer) *buffer = NULL;
  allsum_reclaim();
  allsum_communicator *comm = NULL;
  ALLSUM_TRY(allsum_lock(handle, ALLSUM_OPEN, &comm));
  bool pushed = false;
  allsum_buffer *entry = malloc(sizeof *entry);
  allsum_status status = entry ? check_request(comm, bytes, buffer, &pushed)
                               : ALLSUM_FAIL_OS("cannot allocate host memory");
  allsum_peer_memory memory = {
      .bytes = bytes, .number = ++comm->buffers_made, .is_private = comm->workspace.is_on_host};
  comm->segment.deadline = allsum_deadline_in(comm->settings.init_timeout_ms);
  status = allsum_peer_memory_alloc(&memory, &comm->segment, &comm->device, status);
  if (status == ALLSUM_OK && entry && buffer) {
    *entry = (allsum_buffer){.next = comm->buffers, .memory = memory};
    comm->buffers = entry;
    *buffer = memory.on[comm->rank];
  } else {
    allsum_peer_memory_free(&memory, &comm->segment, &comm->device);
    free(entry);
  }
  allsum_context_leave(pushed);
  allsum_unlock(comm);
  return status;
}

static allsum_status find_entry(const allsum_communicator *comm, const void *buffer,
                                allsum_buffer **entry) {
  for (*entry = comm->buffers; *entry; *entry = (*entry)->next) {
    if ((*entry)->memory.on[comm->rank] == buffer && !(*entry)->is_freed) return ALLSUM_OK;
  }
  return ALLSUM_REFUSE("rank %d: buffer %p is not from this communicator's allsum_mem_alloc",
                       comm->rank, buffer);
}

allsum_status allsum_mem_keep(allsum_comm *handle, void *buffer) {
  allsum_communicator *comm = NULL;
  ALLSUM_TRY(allsum_lock(handle, ALLSUM_OPEN, &comm));
  allsum_buffer *entry = NULL;
  allsum_status status = find_entry(comm, buffer, &entry);
  if (status == ALLSUM_OK) entry->is_kept = true;
  allsum_unlock(comm);
  return status;
}

static allsum_status give_up(allsum_communicator *comm, const void *buffer) {
  allsum_buffer *entry = NULL;
  ALLSUM_TRY(find_entry(comm, buffer, &entry));
  entry->is_freed = true;
  bool pushed = false;
  ALLSUM_TRY(allsum_device_enter(&comm->device, &pushed));
  allsum_status status = allsum_driver_check(allsum_cu.CtxSynchronize(), "cuCtxSynchronize");
  allsum_context_leave(pushed);
  return status;
}

allsum_status allsum_mem_free(allsum_comm *handle, void *buffer) {
  if (handle && (!buffer || allsum_is_inherited(handle))) return ALLSUM_OK;
  allsum_communicator *comm = NULL;
  ALLSUM_TRY(allsum_lock(handle, ALLSUM_DESTROYED, &comm));
  allsum_status status = give_up(comm, buffer);
  allsum_unlock(comm);
  allsum_reclaim();
  return status;
}

const allsum_peer_memory *allsum_find_buffer(const allsum_communicator *comm, const void *start,
                                             size_t bytes) {
  for (const allsum_buffer *entry = comm->buffers; entry; entry = entry->next) {
    const allsum_peer_memory *memory = &entry->memory;
    uintptr_t offset = (uintptr_t)start - (uintptr_t)memory->on[comm->rank];
    if (!entry->is_freed && offset < memory->bytes && bytes <= memory->bytes - offset)
      return memory;
  }
  return NULL;
}
