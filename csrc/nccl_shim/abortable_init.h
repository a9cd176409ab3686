// Runs allsum's init on a thread, so that an abort need not wait if a rank has died.
#pragma once

#include "csrc/nccl_shim/comm.h"
#include "csrc/nccl_shim/report.h"

// Gives ALLSUM_ERROR_ABORTED as soon as `*is_closing` is set. After a failure, `error` says why.
allsum_status shim_init_allsum(const shim_comm *comm, const atomic_bool *is_closing,
                               allsum_comm **allsum, char error[SHIM_TEXT_BYTES]);
