// A fake NCCL for the simulator. As in NCCL, an init waits for all ranks, a group defers it, and a
// non-blocking one is polled. Its collectives compute nothing.
#pragma once

#include <nccl.h>

// For this process alone.
typedef struct {
  int collectives;
  int live_comms;
  const char *lacks;  // a name, as an older NCCL would
} fake_nccl_state;

extern fake_nccl_state fake_nccl;

void fake_nccl_fail(ncclComm_t comm, ncclResult_t state);
