// The calls that destroy, abort or revoke a communicator.
#include "csrc/nccl_shim/attach.h"
#include "csrc/nccl_shim/deferred_free.h"
#include "csrc/nccl_shim/group.h"
#include "csrc/nccl_shim/real_nccl.h"

static nccl_result close_comm(nccl_comm handle, bool aborts) {
  shim_comm *comm = shim_unregister(handle);
  if (comm) {
    comm->is_closing = true;
    comm->is_aborted = aborts;
    if (aborts) shim_revoke(comm);  // frees a thread that is stuck behind its kernels
    while (comm->users > 0) shim_poll_delay();
    if (aborts) shim_revoke(comm);  // its init may have finished meanwhile
    shim_log_counters(comm);
    shim_defer_free(comm);
  }
  nccl_result result = aborts ? shim_nccl.CommAbort(handle) : shim_nccl.CommDestroy(handle);
  return shim_is_in_group() ? result : shim_run_deferred_frees(result);
}

nccl_result ncclCommDestroy(nccl_comm handle) {
  SHIM_REQUIRE(CommDestroy);
  return close_comm(handle, false);
}

nccl_result ncclCommAbort(nccl_comm handle) {
  SHIM_REQUIRE(CommAbort);
  return close_comm(handle, true);
}

nccl_result ncclCommRevoke(nccl_comm handle, int flags) {
  SHIM_REQUIRE(CommRevoke);
  shim_comm *comm = shim_acquire(handle);
  if (comm && flags == 0) shim_revoke(comm);  // NCCL refuses any other
  shim_release(comm);
  return shim_nccl.CommRevoke(handle, flags);
}
