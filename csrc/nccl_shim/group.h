// Group calls. As in NCCL, nothing is launched until the outermost group ends.
#ifndef ALLSUM_NCCL_SHIM_GROUP_H
#define ALLSUM_NCCL_SHIM_GROUP_H

#include "csrc/nccl_shim/call.h"

bool shim_is_in_group(void);

nccl_result shim_defer_call(const shim_comm *comm, const shim_call *call);

#endif  // ALLSUM_NCCL_SHIM_GROUP_H
