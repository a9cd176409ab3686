#include "csrc/ipc/peer_memory.h"

#include "csrc/base/arithmetic.h"
#include "csrc/ipc/agree.h"
#include "csrc/ipc/deferred_free.h"

// An IPC handle exposes whole blocks of this size, which must hold nothing of the caller's.
enum { EXPORT_GRANULE = 2 << 20 };

typedef struct {
  uint64_t bytes;
  uint64_t process;
  CUcontext context;
  CUuuid uuid;
  CUdeviceptr address;
  CUipcMemHandle handle;
} buffer_export;

static allsum_status allocate_and_export(allsum_peer_memory *memory, const allsum_segment *segment,
                                         const allsum_device *device, buffer_export *mine) {
  *mine = (buffer_export){.bytes = memory->bytes,
                          .process = device->process,
                          .context = device->context,
                          .uuid = device->uuid};
  if (!memory->is_private) ALLSUM_TRY(allsum_segment_lock_buffer(segment, memory->number));
  ALLSUM_TRY(ALLSUM_CU(MemAlloc, &mine->address, ROUND_UP(memory->bytes, EXPORT_GRANULE)));
  memory->on[segment->rank] = (char *)mine->address;
  if (memory->is_private) return ALLSUM_OK;
  CUresult result = allsum_cu.IpcGetMemHandle(&mine->handle, mine->address);
  if (result != CUDA_ERROR_NOT_SUPPORTED) return allsum_driver_check(result, "cuIpcGetMemHandle");
  return ALLSUM_FAIL(ALLSUM_ERROR_UNSUPPORTED, "its driver has no CUDA IPC");
}

static CUresult enable_peer_access(const buffer_export *mine, const buffer_export *theirs) {
  if (allsum_is_same_gpu(&mine->uuid, &theirs->uuid)) return CUDA_SUCCESS;
  CUresult result = allsum_cu.CtxEnablePeerAccess(theirs->context, 0);
  return result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? CUDA_SUCCESS : result;
}

static allsum_status accept_offer(allsum_peer_memory *memory, int peer, const buffer_export *mine,
                                  const buffer_export *theirs) {
  if (theirs->bytes != mine->bytes) {
    return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH, "bytes is %zu, but %zu on rank %d", memory->bytes,
                       (size_t)theirs->bytes, peer);
  }
  if (memory->is_private) return ALLSUM_OK;
  bool same_process = theirs->process == mine->process;
  CUdeviceptr address = theirs->address;
  CUresult result = same_process ? enable_peer_access(mine, theirs)
                                 : allsum_cu.IpcOpenMemHandle(&address, theirs->handle,
                                                              CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  if (result == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED || result == CUDA_ERROR_TOO_MANY_PEERS) {
    return ALLSUM_FAIL(ALLSUM_ERROR_UNSUPPORTED, "its GPU has no peer access to that of rank %d",
                       peer);
  }
  ALLSUM_TRY(
      allsum_driver_check(result, same_process ? "cuCtxEnablePeerAccess" : "cuIpcOpenMemHandle"));
  memory->on[peer] = (char *)address;
  if (!same_process) memory->imported |= 1U << peer;
  return ALLSUM_OK;
}

allsum_status allsum_peer_memory_alloc(allsum_peer_memory *memory, allsum_segment *segment,
                                       const allsum_device *device, allsum_status status) {
  buffer_export mine = {0};
  buffer_export exports[ALLSUM_MAX_RANKS];
  if (status == ALLSUM_OK) {
    allsum_run_deferred_frees();
    status = allocate_and_export(memory, segment, device, &mine);
  }
  ALLSUM_TRY(allsum_agree(segment, status, &mine, exports, sizeof mine));
  for (int peer = 0; peer < segment->size && status == ALLSUM_OK; peer++) {
    if (peer != segment->rank) status = accept_offer(memory, peer, &mine, &exports[peer]);
  }
  return allsum_agree(segment, status, NULL, NULL, 0);
}

void allsum_peer_memory_free(allsum_peer_memory *memory, const allsum_segment *segment,
                             const allsum_device *device) {
  if (memory->number == 0) return;
  for (int peer = 0; peer < segment->size; peer++) {
    if (memory->imported >> peer & 1) allsum_cu.IpcCloseMemHandle((CUdeviceptr)memory->on[peer]);
  }
  allsum_segment_unlock_buffer(segment, memory->number);
  CUdeviceptr own = (CUdeviceptr)memory->on[segment->rank];
  if (own && allsum_segment_is_buffer_locked(segment->fd, memory->number)) {
    allsum_defer_free(own, memory->number, segment, device);
  } else if (own) {
    allsum_cu.MemFree(own);
  }
  *memory = (allsum_peer_memory){0};
  allsum_run_deferred_frees();
}

void allsum_peer_memory_forget(allsum_peer_memory *memory) {
  memset(memory->on, 0, sizeof memory->on);
  memory->imported = 0;
}
