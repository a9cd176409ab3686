// Group calls. As in NCCL, nothing is launched until the outermost group ends.
#ifndef ALLSUM_NCCL_SHIM_GROUP_H
#define ALLSUM_NCCL_SHIM_GROUP_H

#include "csrc/nccl_shim/call.h"

bool front_is_in_group(void);

nccl_result front_defer(const front_comm *comm, const front_call *call);

#endif  // ALLSUM_NCCL_SHIM_GROUP_H
