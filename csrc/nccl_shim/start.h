// allsum's init, which may wait for a rank that has died, in a form that an abort need not wait
// for.
#ifndef ALLSUM_NCCL_SHIM_START_H
#define ALLSUM_NCCL_SHIM_START_H

#include "csrc/nccl_shim/comm.h"
#include "csrc/nccl_shim/report.h"

// Gives ALLSUM_ERROR_ABORTED as soon as `*is_ending` is set. After a failure, `error` says why.
allsum_status shim_start_allsum(const shim_comm *comm, const atomic_bool *is_ending,
                                allsum_comm **started, char error[SHIM_TEXT_BYTES]);

#endif  // ALLSUM_NCCL_SHIM_START_H
