// Pinned host memory that stands in for peer memory, where GPUs cannot reach each other. Its pages
// last as long as any rank has them mapped, so a rank may leave at any time.
#pragma once

#include "csrc/ipc/peer_memory.h"

typedef struct {
  char *pages;  // of all ranks; NULL until mapped
  size_t bytes;
  bool is_registered;
} allsum_host_memory;

// As allsum_peer_memory_alloc, whose addresses it fills in. Each rank's pages lie on the NUMA node
// of its GPU. Free `host` even if this fails.
allsum_status allsum_host_memory_alloc(allsum_host_memory *host, allsum_peer_memory *memory,
                                       allsum_segment *segment, const allsum_device *device,
                                       allsum_status status);

void allsum_host_memory_free(allsum_host_memory *host);
