// A stand-in for NCCL on the simulator. Its communicators are made as NCCL's are: ranks meet, a
// group defers the meeting, and one that does not block is polled. Its collectives compute nothing.
#ifndef ALLSUM_TESTS_NCCL_SHIM_STAND_IN_H
#define ALLSUM_TESTS_NCCL_SHIM_STAND_IN_H

#include <nccl.h>
#include <stdbool.h>

// Before the ranks start.
void stand_in_reset(void);

// NULL for a name that it lacks.
void *stand_in_symbol(const char *name);

// Whether this thread is in a call that the stand-in has made to a public name, as NCCL does.
bool stand_in_is_calling(void);

// The rest is for this process alone.
typedef struct {
  int collectives;
  int live_comms;
  const char *lacks;  // a name, as an older NCCL would
} stand_in_state;

extern stand_in_state stand_in;

void stand_in_fail(ncclComm_t comm, ncclResult_t state);

#endif  // ALLSUM_TESTS_NCCL_SHIM_STAND_IN_H
