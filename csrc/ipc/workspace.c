#include "csrc/ipc/workspace.h"

#include <unistd.h>

#include "csrc/ipc/agree.h"

enum { CONTROL_BYTES = 32 << 10, REGION_ALIGNMENT = 1 << 10 };

_Static_assert(sizeof(allsum_control) <= CONTROL_BYTES, "the control words fit their region");

// Push serves small messages, so a staging buffer gets twice a push buffer's share.
allsum_regions allsum_regions_of(size_t workspace_bytes) {
  uint32_t eighth =
      (uint32_t)((workspace_bytes - CONTROL_BYTES) / 8 / REGION_ALIGNMENT * REGION_ALIGNMENT);
  return (allsum_regions){.push_offset = CONTROL_BYTES,
                          .push_bytes = eighth,
                          .staging_offset = CONTROL_BYTES + 2 * eighth,
                          .staging_bytes = 2 * eighth,
                          .copy_offset = CONTROL_BYTES + 6 * eighth};
}

static allsum_status map_record(allsum_workspace *workspace, const allsum_segment *segment,
                                const allsum_device *device) {
  allsum_status_record *record = allsum_segment_record(segment, segment->rank);
  allsum_device_prefer_node(device, record, ALLSUM_RECORD_BYTES);
  ALLSUM_TRY(allsum_segment_commit_record(segment));
  ALLSUM_TRY(allsum_pin(record, (size_t)getpagesize(), (void **)&workspace->record));
  workspace->registered = record;
  return ALLSUM_OK;
}

static allsum_status clear(allsum_workspace *workspace, int rank, CUstream stream) {
  CUdeviceptr own = (CUdeviceptr)workspace->memory.on[rank];
  ALLSUM_TRY(ALLSUM_CU(MemsetD8Async, own, 0, CONTROL_BYTES, stream));
  // Epoch 0 would match the cleared headers, so they start as another.
  ALLSUM_TRY(ALLSUM_CU(MemsetD8Async, own + offsetof(allsum_control, headers), 0xFF,
                       sizeof(((allsum_control *)0)->headers), stream));
  ALLSUM_TRY(ALLSUM_CU(MemsetD8Async, own + workspace->regions.push_offset, ALLSUM_SENTINEL_BYTE,
                       2 * (size_t)workspace->regions.push_bytes, stream));
  return ALLSUM_CU(StreamSynchronize, stream);
}

allsum_status allsum_workspace_open(allsum_workspace *workspace, allsum_segment *segment,
                                    const allsum_device *device, CUstream stream) {
  allsum_peer_memory *memory = &workspace->memory;
  workspace->regions = allsum_regions_of(memory->bytes);
  allsum_status mapped = map_record(workspace, segment, device);
  ALLSUM_TRY(workspace->is_on_host
                 ? allsum_host_memory_alloc(&workspace->host, memory, segment, device, mapped)
                 : allsum_peer_memory_alloc(memory, segment, device, mapped));
  return allsum_agree(segment, clear(workspace, segment->rank, stream), NULL, NULL, 0);
}

void allsum_workspace_close(allsum_workspace *workspace, const allsum_segment *segment,
                            const allsum_device *device) {
  if (workspace->is_on_host) {
    allsum_host_memory_free(&workspace->host);
  } else {
    allsum_peer_memory_free(&workspace->memory, segment, device);
  }
  if (workspace->registered) allsum_cu.MemHostUnregister(workspace->registered);
  *workspace = (allsum_workspace){0};
}

void allsum_workspace_forget(allsum_workspace *workspace) {
  allsum_peer_memory_forget(&workspace->memory);
  workspace->host.is_registered = false;
  workspace->registered = NULL;
}
