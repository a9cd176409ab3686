// Frees a communicator only after NCCL has acted on its destroy or abort, which a group defers.
#pragma once

#include "csrc/nccl_shim/comm.h"

void shim_defer_free(shim_comm *comm);

// Frees what this thread has deferred. Returns NCCL's `result`, or else a failure of allsum's that
// the program has not been told of.
nccl_result shim_run_deferred_frees(nccl_result result);
