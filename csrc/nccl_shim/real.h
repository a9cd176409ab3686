// The application's own NCCL.
#ifndef ALLSUM_NCCL_SHIM_REAL_H
#define ALLSUM_NCCL_SHIM_REAL_H

#include <stdbool.h>

#include "csrc/nccl_shim/abi.h"

#define FRONT_NCCL_CALLS(X) \
  X(CommInitRank)           \
  X(CommInitRankConfig)     \
  X(CommInitRankScalable)   \
  X(CommInitAll)            \
  X(CommSplit)              \
  X(CommShrink)             \
  X(CommDestroy)            \
  X(CommAbort)              \
  X(CommRevoke)             \
  X(CommGetAsyncError)      \
  X(CommCount)              \
  X(CommUserRank)           \
  X(CommCuDevice)           \
  X(GetLastError)           \
  X(GroupStart)             \
  X(GroupEnd)               \
  X(GroupSimulateEnd)       \
  X(AllReduce)              \
  X(ReduceScatter)          \
  X(AllGather)              \
  X(AlltoAll)

#define FRONT_NCCL_FIELD(name) __typeof__(nccl##name) *name;
typedef struct {
  FRONT_NCCL_CALLS(FRONT_NCCL_FIELD)
} front_nccl_calls;

// Valid once front_find_nccl has returned true. A call that this NCCL lacks is NULL.
extern front_nccl_calls front_nccl;

bool front_find_nccl(void);

// ncclCommGetAsyncError, for one thread at a time: it may free the job that it finds finished.
nccl_result front_poll_nccl(nccl_comm handle, nccl_result *state);

nccl_result front_report_missing(const char *call);

// Opens each entry point.
#define FRONT_REQUIRE(name) \
  if (!front_find_nccl() || !front_nccl.name) return front_report_missing("nccl" #name)

static inline bool front_is_error(nccl_result result) {
  return result != NCCL_SUCCESS && result != NCCL_IN_PROGRESS;
}

#endif  // ALLSUM_NCCL_SHIM_REAL_H
