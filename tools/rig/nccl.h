// NCCL as oracle and rival. It is loaded at run time, so one binary serves any version.
#ifndef ALLSUM_RIG_NCCL_H
#define ALLSUM_RIG_NCCL_H

#include <nccl.h>

#include "tools/rig/ranks.h"

// Older releases refuse to put several ranks on one GPU. The rig passes them off as separate hosts,
// which gives right results at the speed of a loopback socket.
#define RIG_NCCL_SHARES_GPUS NCCL_VERSION(2, 32, 0)

#define RIG_NCCL_CALLS(X) \
  X(GetVersion)           \
  X(GetErrorString)       \
  X(GetLastError)         \
  X(GetUniqueId)          \
  X(CommInitRank)         \
  X(CommDestroy)          \
  X(MemAlloc)             \
  X(MemFree)              \
  X(CommWindowRegister)   \
  X(CommWindowDeregister) \
  X(Send)                 \
  X(Recv)                 \
  X(AllReduce)            \
  X(AllGather)            \
  X(ReduceScatter)        \
  X(Broadcast)            \
  X(Reduce)               \
  X(AlltoAll)             \
  X(Gather)               \
  X(Scatter)

#define RIG_NCCL_FIELD(name) __typeof__(nccl##name) *(name);
typedef struct {
  RIG_NCCL_CALLS(RIG_NCCL_FIELD)
} rig_nccl_calls;

// Valid once rig_nccl_load has returned more than 0.
extern rig_nccl_calls rig_nccl;

void rig_check_nccl(ncclResult_t result, const char *call, const char *file, int line);

// Ends the process with a message if the call fails.
#define RIG_NCCL(name, ...) \
  rig_check_nccl(rig_nccl.name(__VA_ARGS__), "nccl" #name, __FILE__, __LINE__)

// Loads the file named by ALLSUM_NCCL, else Bazel's copy, else the system's libnccl.so.2. Returns
// its NCCL_VERSION, or 0 after printing why it did not load.
int rig_nccl_load(void);

// Collective. A communicator of all the ranks, each limited to its rig_sm_share unless
// NCCL_MAX_CTAS is set. Loads NCCL if need be, and ends the process if that fails.
ncclComm_t rig_nccl_comm(rig_rank *self);

// Collective. Passes each run of `node_size` ranks off as a host of its own, and returns a
// communicator of the ranks that have this one's place in theirs. They talk over loopback sockets.
// NCCL reads the host's name once, so a process cannot use both kinds of communicator.
ncclComm_t rig_nccl_comm_across(rig_rank *self, int node_size);

ncclDataType_t rig_nccl_dtype(allsum_dtype dtype);
ncclRedOp_t rig_nccl_op(allsum_op op);

#endif  // ALLSUM_RIG_NCCL_H
