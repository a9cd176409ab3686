// The calls by which a program asks what went wrong.
#include <stdio.h>

#include "csrc/nccl_shim/attach.h"
#include "csrc/nccl_shim/nccl_symbols.h"
#include "csrc/nccl_shim/real_nccl.h"
#include "csrc/nccl_shim/report.h"

static nccl_result state_of(const shim_comm *comm) {
  if (!comm->is_initialised || comm->pending_splits) return NCCL_IN_PROGRESS;
  return comm->init_error != NCCL_SUCCESS ? comm->init_error : shim_allsum_state(comm);
}

nccl_result ncclCommGetAsyncError(nccl_comm handle, nccl_result *state) {
  SHIM_REQUIRE(CommGetAsyncError);
  // NCCL calls this itself before most of its work, and must not see allsum's errors.
  if (shim_is_nccl_code(__builtin_return_address(0))) {
    return shim_nccl.CommGetAsyncError(handle, state);
  }
  nccl_result result = shim_poll_nccl(handle, state);
  if (result != NCCL_SUCCESS || *state != NCCL_SUCCESS) return result;
  shim_comm *comm = shim_acquire(handle);
  if (comm) *state = state_of(comm);
  shim_release(comm);
  return NCCL_SUCCESS;
}

// There is no telling whether allsum's or NCCL's error is the later one, so both are given.
const char *ncclGetLastError(nccl_comm handle) {
  static _Thread_local char both[3 * SHIM_TEXT_BYTES];
  char ours[SHIM_TEXT_BYTES];
  shim_latest_failure(ours);
  bool can_ask = shim_find_nccl() && shim_nccl.GetLastError;
  const char *theirs = can_ask ? shim_nccl.GetLastError(handle) : "";
  if (!*ours) return theirs;
  (void)snprintf(both, sizeof both, "allsum: %s%s%s", ours, *theirs ? "; NCCL: " : "", theirs);
  return both;
}
