// The end of a communicator.
#ifndef ALLSUM_NCCL_SHIM_END_H
#define ALLSUM_NCCL_SHIM_END_H

#include "csrc/nccl_shim/comm.h"

// Stops its kernels for good. The program has asked for that, so it is no error to report.
void front_revoke(front_comm *comm);

// Frees what this thread has destroyed or aborted, once NCCL has acted on that.
void front_free_ended(void);

#endif  // ALLSUM_NCCL_SHIM_END_H
