// Follows a communicator from just before NCCL's init until it has settled, with or without a twin.
//
// Each gets a thread for that time, since NCCL's init may not block, and since one thread of the
// program may be making several ranks that wait for each other.
#ifndef ALLSUM_NCCL_SHIM_BIRTH_H
#define ALLSUM_NCCL_SHIM_BIRTH_H

#include "csrc/nccl_shim/comm.h"

// Comes before NCCL's call, which is to write its handle to the place that this returns. `key` is
// the same on all ranks of the new communicator. `parent` may be NULL.
nccl_comm *shim_expect_birth(uint64_t key, shim_comm *parent, nccl_comm *destination);

// Comes after NCCL's call, and returns its `result`.
nccl_result shim_note_births(nccl_result result);

// Comes after NCCL has set to work, which within a group is at its end. Blocks if NCCL did.
nccl_result shim_start_births(nccl_result result);

#endif  // ALLSUM_NCCL_SHIM_BIRTH_H
