// NCCL as oracle and rival. It is loaded at run time, so one binary serves any version.
#pragma once

#include <nccl.h>

#include "support/launcher/ranks.h"

// Older releases refuse to put several ranks on one GPU. They are then passed off as separate
// hosts, which gives right results at the speed of a loopback socket.
#define NCCL_SHARES_GPUS_FROM NCCL_VERSION(2, 32, 0)

#define NCCL_CALLS(X)     \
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

#define NCCL_FIELD(name) __typeof__(nccl##name) *(name);
typedef struct {
  NCCL_CALLS(NCCL_FIELD)
} nccl_api_table;

// Valid once nccl_load has returned more than 0.
extern nccl_api_table nccl_api;

void nccl_check(ncclResult_t result, const char *call, const char *file, int line);

// Ends the process with a message if the call fails.
#define NCCL_CHECK(name, ...) \
  nccl_check(nccl_api.name(__VA_ARGS__), "nccl" #name, __FILE__, __LINE__)

// Loads the file named by ALLSUM_NCCL, else Bazel's copy, else the system's libnccl.so.2. Returns
// its NCCL_VERSION, or 0 after printing why it did not load.
int nccl_load(void);

// Collective. A communicator of all the ranks, each limited to its job_sm_share unless
// NCCL_MAX_CTAS is set. Loads NCCL if need be, and ends the process if that fails.
ncclComm_t nccl_new_comm(job_rank *self);

// Collective. Passes each run of `node_size` ranks off as a host of its own, and returns a
// communicator of the ranks that have this one's place in theirs. They talk over loopback sockets.
// NCCL reads the host's name once, so a process cannot use both kinds of communicator.
ncclComm_t nccl_new_comm_across(job_rank *self, int node_size);

ncclDataType_t nccl_dtype_of(allsum_dtype dtype);
ncclRedOp_t nccl_op_of(allsum_op op);
