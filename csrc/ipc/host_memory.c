#include "csrc/ipc/host_memory.h"

#include <sys/mman.h>

#include "csrc/base/arithmetic.h"
#include "csrc/ipc/agree.h"

static allsum_status place_own(allsum_host_memory *host, size_t share,
                               const allsum_segment *segment, const allsum_device *device) {
  ALLSUM_TRY(allsum_segment_map_workspaces(segment, share, &host->pages));
  host->bytes = share * (size_t)segment->size;
  allsum_device_prefer_node(device, host->pages + share * (size_t)segment->rank, share);
  return allsum_segment_commit_workspace(segment, share);
}

static allsum_status pin_all(allsum_host_memory *host, allsum_peer_memory *memory, int ranks) {
  void *address = NULL;
  ALLSUM_TRY(allsum_pin(host->pages, host->bytes, &address));
  host->is_registered = true;
  for (int rank = 0; rank < ranks; rank++) {
    memory->on[rank] = (char *)address + host->bytes / (size_t)ranks * (size_t)rank;
  }
  return ALLSUM_OK;
}

// Pinning touches every page, so it waits until each rank has placed its own.
allsum_status allsum_host_memory_alloc(allsum_host_memory *host, allsum_peer_memory *memory,
                                       allsum_segment *segment, const allsum_device *device,
                                       allsum_status status) {
  size_t share = ROUND_UP(memory->bytes, ALLSUM_RECORD_BYTES);
  size_t sizes[ALLSUM_MAX_RANKS];
  if (status == ALLSUM_OK) status = place_own(host, share, segment, device);
  ALLSUM_TRY(allsum_agree(segment, status, &memory->bytes, sizes, sizeof *sizes));
  for (int rank = 1; rank < segment->size; rank++) {
    if (sizes[rank] == sizes[0]) continue;
    return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH,
                       "workspace_bytes in host memory is %zu on rank 0, but %zu on rank %d",
                       sizes[0], sizes[rank], rank);
  }
  return allsum_agree(segment, pin_all(host, memory, segment->size), NULL, NULL, 0);
}

void allsum_host_memory_free(allsum_host_memory *host) {
  if (host->is_registered) allsum_cu.MemHostUnregister(host->pages);
  if (host->pages) munmap(host->pages, host->bytes);
}
