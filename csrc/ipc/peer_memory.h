// Device memory that every rank allocates and maps from every other: through CUDA IPC between
// processes, and peer access within one.
#pragma once

#include "csrc/ipc/device.h"
#include "csrc/ipc/shared_segment.h"

typedef struct {
  char *on[ALLSUM_MAX_RANKS];  // rank r's buffer, at its address in this process
  size_t bytes;
  uint64_t number;    // counts the communicator's buffers, from 1
  uint32_t imported;  // a bit per rank
  bool is_private;    // the peers do not map it after all
} allsum_peer_memory;

// Collective, with the device's context current and `bytes`, `number` and `is_private` set. Fails
// everywhere if any rank brings a failed `status`. Free the memory even if this fails.
allsum_status allsum_peer_memory_alloc(allsum_peer_memory *memory, allsum_segment *segment,
                                       const allsum_device *device, allsum_status status);

// Local; no kernel of this rank may still use the memory. CUDA forbids freeing a buffer that a peer
// has mapped, so that is deferred until a later call finds that every peer has closed it or died.
void allsum_peer_memory_free(allsum_peer_memory *memory, const allsum_segment *segment,
                             const allsum_device *device);

// Before it is freed, if its context has gone.
void allsum_peer_memory_forget(allsum_peer_memory *memory);
