// Gives an NCCL communicator its allsum twin, and takes it away.
#ifndef ALLSUM_NCCL_SHIM_ATTACH_H
#define ALLSUM_NCCL_SHIM_ATTACH_H

#include "csrc/nccl_shim/comm.h"

// Collective and blocking, once NCCL's init has ended. Where allsum cannot serve the ranks, none
// gets a twin. Only a bad setting is an error. It gives up once `*is_ending` is set.
nccl_result shim_attach(shim_comm *comm, shim_attendance attendance, const atomic_bool *is_ending);

// Waits for the device. Fails if a call did, and the program has neither been told nor aborted.
nccl_result shim_detach(shim_comm *comm);

#endif  // ALLSUM_NCCL_SHIM_ATTACH_H
