// The little that a failed launch still touches: its rank's own control words, a page of host
// memory, and the event that orders its graph.
//
// Learning when a graph has gone would slow down each of its replays. So once a graph refers to a
// local state, that is never freed, but passed on to the context's next communicator. Its
// generation then no longer matches the graph's, whose launches fail and leave the freed workspace
// alone.
#ifndef ALLSUM_IPC_LOCAL_STATE_H
#define ALLSUM_IPC_LOCAL_STATE_H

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

// These two need the context to be current. Give the state back even if taking it fails. Giving it
// back clears `*state`, unless old graphs could not be stopped.
allsum_status allsum_local_state_take(allsum_local_state **state, const allsum_device *device,
                                      CUstream stream);
void allsum_local_state_give_back(allsum_local_state **state, uintptr_t first_successor,
                                  CUstream stream);

// In place of giving it back, if its context has gone.
void allsum_local_state_forget(allsum_local_state **state);

// Finds a state that an outdated graph has been replayed on since the last time.
bool allsum_next_outdated_replay(CUuuid *gpu, uintptr_t *first_successor);

#endif  // ALLSUM_IPC_LOCAL_STATE_H
