// A pending init follows a new communicator from just before NCCL's init until the end of allsum's.
//
// Each gets a thread, since NCCL's init may be non-blocking, and since one thread of the program
// may be making several ranks that wait for each other.
#pragma once

#include "csrc/nccl_shim/comm.h"

// Call before NCCL's call, which is to write its handle to the place that this returns. `key` is
// the same on all ranks of the new communicator. `parent` may be NULL.
nccl_comm *shim_prepare_init(uint64_t key, shim_comm *parent, nccl_comm *destination);

// Call after NCCL's call, with its `result`. Saves the new handles, or drops failed inits.
void shim_record_inits(nccl_result result);

// Call once NCCL has started the inits, which in a group is at its end. Blocks if NCCL did.
nccl_result shim_start_inits(nccl_result result);
