// The end of a communicator.
#ifndef ALLSUM_NCCL_SHIM_END_H
#define ALLSUM_NCCL_SHIM_END_H

#include "csrc/nccl_shim/comm.h"

// Stops its kernels for good. The program has asked for that, so it is no error to report.
void shim_revoke(shim_comm *comm);

// Frees what this thread has destroyed or aborted, once NCCL has acted on that with `result`.
// Returns that, or else a failure of allsum's that the program has not been told of.
nccl_result shim_free_ended(nccl_result result);

#endif  // ALLSUM_NCCL_SHIM_END_H
