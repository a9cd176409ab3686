// A fake NCCL for the simulator. As in NCCL, an init waits for all ranks, a group defers it, and a
// non-blocking one is polled. Its collectives compute nothing.
#ifndef ALLSUM_TESTS_NCCL_SHIM_FAKE_NCCL_H
#define ALLSUM_TESTS_NCCL_SHIM_FAKE_NCCL_H

#include <nccl.h>
#include <stdbool.h>

// Before the ranks start.
void fake_nccl_reset(void);

// NULL for a name that it lacks.
void *fake_nccl_symbol(const char *name);

// Whether this thread is in a call that the fake has made to a public name, as NCCL does.
bool fake_nccl_is_calling(void);

// The rest is for this process alone.
typedef struct {
  int collectives;
  int live_comms;
  const char *lacks;  // a name, as an older NCCL would
} fake_nccl_state;

extern fake_nccl_state fake_nccl;

void fake_nccl_fail(ncclComm_t comm, ncclResult_t state);

#endif  // ALLSUM_TESTS_NCCL_SHIM_FAKE_NCCL_H
