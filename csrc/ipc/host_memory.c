#include "csrc/ipc/host_memory.h"

#include <sys/mman.h>

#include "csrc/ipc/agree.h"

static allsum_status place_own(allsum_host_memory *host, size_t share, const allsum_board *board,
                               const allsum_device *device) {
  ALLSUM_TRY(allsum_board_map_annexes(board, share, &host->pages));
  host->bytes = share * (size_t)board->size;
  allsum_device_prefer_node(device, host->pages + share * (size_t)board->rank, share);
  return allsum_board_commit_annex(board, share);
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
                                       allsum_board *board, const allsum_device *device,
                                       allsum_status status) {
  size_t share = (memory->bytes + ALLSUM_RECORD_BYTES - 1) & ~(size_t)(ALLSUM_RECORD_BYTES - 1);
  size_t sizes[ALLSUM_MAX_RANKS];
  if (status == ALLSUM_OK) status = place_own(host, share, board, device);
  ALLSUM_TRY(allsum_agree(board, status, &memory->bytes, sizes, sizeof *sizes));
  for (int rank = 1; rank < board->size; rank++) {
    if (sizes[rank] == sizes[0]) continue;
    return ALLSUM_FAIL(ALLSUM_ERROR_MISMATCH,
                       "workspace_bytes in host memory is %zu on rank 0, but %zu on rank %d",
                       sizes[0], sizes[rank], rank);
  }
  return allsum_agree(board, pin_all(host, memory, board->size), NULL, NULL, 0);
}

void allsum_host_memory_free(allsum_host_memory *host) {
  if (host->is_registered) allsum_cu.MemHostUnregister(host->pages);
  if (host->pages) munmap(host->pages, host->bytes);
}
