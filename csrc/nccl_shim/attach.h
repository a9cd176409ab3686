// Creates, polls, aborts and destroys the allsum communicator that serves an NCCL communicator.
#pragma once

#include "csrc/nccl_shim/comm.h"
#include "csrc/nccl_shim/local_ranks.h"

// Collective and blocking, once NCCL's init has finished. If allsum cannot serve the ranks, all
// are left to NCCL. Only a bad setting is an error. It gives up once `*is_closing` is set.
nccl_result shim_attach(shim_comm *comm, shim_local_ranks local, const atomic_bool *is_closing);

// allsum's state on one communicator, and whether it has failed on any. Both print the failure.
nccl_result shim_allsum_state(const shim_comm *comm);
bool shim_has_failed(void);

// Aborts the allsum communicator at the program's request, so that is not reported as an error.
void shim_revoke(shim_comm *comm);

// Waits for the device, and destroys the allsum communicator. Returns a call's failure unless the
// program has already seen it or has revoked the communicator.
nccl_result shim_detach(shim_comm *comm);
