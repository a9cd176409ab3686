// What a failed launch still touches: its rank's local control words, a page of host memory, and
// the event that orders its graph.
//
// A graph may be replayed after its communicator is destroyed, and tracking its lifetime would slow
// down each replay. So a local state that a graph refers to is never freed, but reused by the
// context's next communicator under a new generation. The old graph's launches see that the
// generation differs, and fail without touching the freed workspace.
#pragma once

#include "csrc/ipc/device.h"
#include "csrc/kernels/layout.h"

typedef struct {
  uint32_t generation;  // for the copy to the device
  uint32_t saw_outdated_launch;
} allsum_local_page;

typedef struct allsum_local_state {
  struct allsum_local_state *next;
  CUcontext context;
  CUuuid gpu;
  allsum_allocation control;  // an allsum_control
  allsum_local_page *page;
  allsum_local_page *device_page;  // NULL until it is registered
  CUevent idle;
  bool is_taken;
  bool is_in_graphs;
  uintptr_t first_successor;  // the first handle that was issued after its last owner's end
} allsum_local_state;

// These two need the context to be current. Release the state even if acquiring it fails. Releasing
// clears `*state`, unless old graphs could not be stopped.
allsum_status allsum_local_state_acquire(allsum_local_state **state, const allsum_device *device,
                                         CUstream stream);
void allsum_local_state_release(allsum_local_state **state, uintptr_t first_successor,
                                CUstream stream);

// In place of releasing it, if its context has gone.
void allsum_local_state_forget(allsum_local_state **state);

// Finds a state that an outdated graph has been replayed on since the last time.
bool allsum_next_outdated_replay(CUuuid *gpu, uintptr_t *first_successor);
