// The calls by which a program asks what went wrong.
#include "csrc/nccl_shim/errors.h"

#include <stdio.h>

#include "csrc/nccl_shim/comm.h"
#include "csrc/nccl_shim/nccl_symbols.h"
#include "csrc/nccl_shim/real_nccl.h"
#include "csrc/nccl_shim/report.h"

static nccl_result state_of_allsum(const shim_comm *comm) {
  if (!comm->allsum || comm->is_revoked) return NCCL_SUCCESS;
  allsum_failure failure = ALLSUM_FAILURE_INIT;
  allsum_status status = allsum_comm_status(comm->allsum, &failure);
  // Programs abort as a way to shut down. A peer's abort is an error once it stops a call.
  if (status == ALLSUM_OK || (status == ALLSUM_ERROR_ABORTED && failure.call == 0)) {
    return NCCL_SUCCESS;
  }
  return shim_fail(shim_result_of(status), "%s", allsum_last_error());
}

static nccl_result state_of(const shim_comm *comm) {
  if (!comm->is_initialised || comm->pending_splits) return NCCL_IN_PROGRESS;
  return comm->init_error != NCCL_SUCCESS ? comm->init_error : state_of_allsum(comm);
}

static bool has_failed(const shim_comm *comm, const void *unused) {
  (void)unused;
  return state_of_allsum(comm) != NCCL_SUCCESS;
}

bool shim_has_failed(void) { return shim_any_comm(has_failed, NULL); }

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

// Neither text says how old it is, so both are given.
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
