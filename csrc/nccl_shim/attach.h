// Creates, stops and destroys the allsum communicator that serves an NCCL communicator.
#ifndef ALLSUM_NCCL_SHIM_ATTACH_H
#define ALLSUM_NCCL_SHIM_ATTACH_H

#include "csrc/nccl_shim/comm.h"
#include "csrc/nccl_shim/local_ranks.h"

// Collective and blocking, once NCCL's init has finished. If allsum cannot serve the ranks, all
// are left to NCCL. Only a bad setting is an error. It gives up once `*is_closing` is set.
nccl_result shim_attach(shim_comm *comm, shim_local_ranks local, const atomic_bool *is_closing);

// Stops its kernels for good. The program has asked for that, so it is no error to report.
void shim_revoke(shim_comm *comm);

// Waits for the device. Fails if a call did, and the program has neither been told nor aborted.
nccl_result shim_detach(shim_comm *comm);

#endif  // ALLSUM_NCCL_SHIM_ATTACH_H
