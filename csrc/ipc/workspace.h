// The workspace: control words and buffers that peers reach, and the status record on the host.
//
//   | control | push 0 | push 1 | staging 0 | staging 1 | copy-engine staging |
#pragma once

#include "csrc/ipc/host_memory.h"

typedef struct {
  uint32_t push_offset;
  uint32_t push_bytes;  // of each of the two
  uint32_t staging_offset;
  uint32_t staging_bytes;  // of each of the three
  uint32_t copy_offset;
} allsum_regions;

typedef struct {
  bool is_on_host;
  allsum_peer_memory memory;
  allsum_host_memory host;  // what is behind `memory`, if it is on the host
  allsum_regions regions;
  allsum_status_record *registered;  // the host address, once CUDA knows it
  allsum_status_record *record;      // the device address
} allsum_workspace;

allsum_regions allsum_regions_of(size_t workspace_bytes);

// Collective, with `is_on_host` and the memory's `bytes` and `number` set. On return every rank's
// workspace is ready for a launch. Close it even if this fails.
allsum_status allsum_workspace_open(allsum_workspace *workspace, allsum_segment *segment,
                                    const allsum_device *device, CUstream stream);

void allsum_workspace_close(allsum_workspace *workspace, const allsum_segment *segment,
                            const allsum_device *device);

// Before it is closed, if its context has gone.
void allsum_workspace_forget(allsum_workspace *workspace);
