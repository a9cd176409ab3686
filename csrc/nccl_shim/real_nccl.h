// The program's own NCCL, to which the shim forwards.
#pragma once

#include <stdbool.h>

#include "csrc/nccl_shim/abi.h"

#define SHIM_NCCL_CALLS(X) \
  X(CommInitRank)          \
  X(CommInitRankConfig)    \
  X(CommInitRankScalable)  \
  X(CommInitAll)           \
  X(CommSplit)             \
  X(CommShrink)            \
  X(CommDestroy)           \
  X(CommAbort)             \
  X(CommRevoke)            \
  X(CommGetAsyncError)     \
  X(CommCount)             \
  X(CommUserRank)          \
  X(CommCuDevice)          \
  X(GetLastError)          \
  X(GroupStart)            \
  X(GroupEnd)              \
  X(GroupSimulateEnd)      \
  X(AllReduce)             \
  X(ReduceScatter)         \
  X(AllGather)             \
  X(AlltoAll)

#define SHIM_NCCL_FIELD(name) __typeof__(nccl##name) *name;
typedef struct {
  SHIM_NCCL_CALLS(SHIM_NCCL_FIELD)
} shim_nccl_calls;

// Valid once shim_find_nccl has returned true. A call that this NCCL lacks is NULL.
extern shim_nccl_calls shim_nccl;

bool shim_find_nccl(void);

// ncclCommGetAsyncError, for one thread at a time: it may free the job that it finds finished.
nccl_result shim_poll_nccl(nccl_comm handle, nccl_result *state);

nccl_result shim_report_missing(const char *call);

// The first statement of each intercepted call.
#define SHIM_REQUIRE(name) \
  if (!shim_find_nccl() || !shim_nccl.name) return shim_report_missing("nccl" #name)

static inline bool shim_is_error(nccl_result result) {
  return result != NCCL_SUCCESS && result != NCCL_IN_PROGRESS;
}
