#include "csrc/nccl_shim/attach.h"

#include <inttypes.h>
#include <stdio.h>

#include "csrc/nccl_shim/abortable_init.h"
#include "csrc/nccl_shim/real_nccl.h"

static nccl_result leave_to_nccl(const shim_comm *comm, bool is_unexpected, const char *reason) {
  if (comm->settings.logs || (is_unexpected && comm->rank == 0)) {
    shim_log("rank %d of %d: NCCL serves every call: %s", comm->rank, comm->size, reason);
  }
  return NCCL_SUCCESS;
}

static void log_limit(const shim_comm *comm, const char *reason) {
  char size[40] = "of any size";
  if (comm->serve_up_to != UINT64_MAX) {
    (void)snprintf(size, sizeof size, "up to %" PRIu64 " bytes", comm->serve_up_to);
  }
  shim_log("rank %d of %d: allsum serves calls %s (%s)%s", comm->rank, comm->size, size, reason,
           comm->settings.is_batch_invariant ? ", and all reductions (batch invariance)" : "");
}

static nccl_result create_allsum_comm(shim_comm *comm, const atomic_bool *is_closing) {
  allsum_comm *allsum = NULL;
  char error[SHIM_TEXT_BYTES];
  allsum_status status = shim_init_allsum(comm, is_closing, &allsum, error);
  if (status == ALLSUM_ERROR_ARGUMENT || status == ALLSUM_ERROR_MISMATCH) {
    return shim_fail(shim_result_of(status), "%s", error);
  }
  if (status != ALLSUM_OK) return leave_to_nccl(comm, !*is_closing, error);
  allsum_info info = ALLSUM_INFO_INIT;
  allsum_comm_info(allsum, &info);
  if (info.serve_up_to == 0 && !comm->settings.is_batch_invariant) {
    allsum_comm_destroy(allsum);
    return leave_to_nccl(comm, false, "the size to serve up to is 0");
  }
  comm->serve_up_to = info.serve_up_to;
  comm->allsum = allsum;
  if (comm->settings.logs) log_limit(comm, info.why_up_to);
  return NCCL_SUCCESS;
}

nccl_result shim_attach(shim_comm *comm, shim_local_ranks local, const atomic_bool *is_closing) {
  const shim_settings *settings = &comm->settings;
  comm->identity = local.identity;
  nccl_result result = shim_nccl.CommCount(comm->handle, &comm->size);
  if (result == NCCL_SUCCESS) result = shim_nccl.CommUserRank(comm->handle, &comm->rank);
  if (result == NCCL_SUCCESS) result = shim_nccl.CommCuDevice(comm->handle, &comm->device);
  if (result != NCCL_SUCCESS) return result;
  if (comm->size == 1) return leave_to_nccl(comm, false, "there is one rank");
  if (local.count != comm->size) {
    return leave_to_nccl(comm, settings->is_batch_invariant,
                         "not all ranks have the NCCL shim, this user and this /dev/shm");
  }
  if (!local.settings_agree) {
    return shim_fail(NCCL_INVALID_USAGE,
                     "rank %d of %d: batch invariance differs between the ranks, "
                     "or one has a setting that cannot be read",
                     comm->rank, comm->size);
  }
  if (comm->size > ALLSUM_MAX_RANKS) {
    return leave_to_nccl(comm, settings->is_batch_invariant, "there are too many ranks");
  }
  return create_allsum_comm(comm, is_closing);
}

nccl_result shim_allsum_state(const shim_comm *comm) {
  if (!comm->allsum || comm->is_revoked) return NCCL_SUCCESS;
  allsum_failure failure = ALLSUM_FAILURE_INIT;
  allsum_status status = allsum_comm_status(comm->allsum, &failure);
  // Programs abort as a way to shut down. A peer's abort is an error once it stops a call.
  if (status == ALLSUM_OK || (status == ALLSUM_ERROR_ABORTED && failure.call == 0)) {
    return NCCL_SUCCESS;
  }
  return shim_fail(shim_result_of(status), "%s", allsum_last_error());
}

static bool has_failed(const shim_comm *comm, const void *unused) {
  (void)unused;
  return shim_allsum_state(comm) != NCCL_SUCCESS;
}

bool shim_has_failed(void) { return shim_any_comm(has_failed, NULL); }

void shim_revoke(shim_comm *comm) {
  comm->is_revoked = true;
  if (comm->allsum) allsum_comm_abort(comm->allsum);
}

nccl_result shim_detach(shim_comm *comm) {
  allsum_status status = allsum_comm_destroy(comm->allsum);
  if (status == ALLSUM_OK || comm->is_revoked) return NCCL_SUCCESS;
  return shim_fail(shim_result_of(status), "%s", allsum_last_error());
}
