#include "csrc/nccl_shim/attach.h"

#include <inttypes.h>
#include <stdio.h>

#include "csrc/nccl_shim/real.h"
#include "csrc/nccl_shim/start.h"

static nccl_result leave_to_nccl(const shim_comm *comm, bool is_surprise, const char *reason) {
  if (comm->settings.logs || (is_surprise && comm->rank == 0)) {
    shim_say("rank %d of %d: NCCL serves every call: %s", comm->rank, comm->size, reason);
  }
  return NCCL_SUCCESS;
}

static void log_limit(const shim_comm *comm, const char *reason) {
  char size[40] = "of any size";
  if (comm->serve_up_to != UINT64_MAX) {
    (void)snprintf(size, sizeof size, "up to %" PRIu64 " bytes", comm->serve_up_to);
  }
  shim_say("rank %d of %d: allsum serves calls %s (%s)%s", comm->rank, comm->size, size, reason,
           comm->settings.is_batch_invariant ? ", and all reductions (batch invariance)" : "");
}

static nccl_result make_twin(shim_comm *comm, const atomic_bool *is_ending) {
  allsum_comm *twin = NULL;
  char error[SHIM_TEXT_BYTES];
  allsum_status status = shim_start_allsum(comm, is_ending, &twin, error);
  if (status == ALLSUM_ERROR_ARGUMENT || status == ALLSUM_ERROR_MISMATCH) {
    return shim_fail(shim_result_of(status), "%s", error);
  }
  if (status != ALLSUM_OK) return leave_to_nccl(comm, !*is_ending, error);
  allsum_info info = ALLSUM_INFO_INIT;
  allsum_comm_info(twin, &info);
  if (info.serve_up_to == 0 && !comm->settings.is_batch_invariant) {
    allsum_comm_destroy(twin);
    return leave_to_nccl(comm, false, "the size to serve up to is 0");
  }
  comm->serve_up_to = info.serve_up_to;
  comm->allsum = twin;
  if (comm->settings.logs) log_limit(comm, info.why_up_to);
  return NCCL_SUCCESS;
}

nccl_result shim_attach(shim_comm *comm, shim_attendance attendance, const atomic_bool *is_ending) {
  const shim_settings *settings = &comm->settings;
  comm->identity = attendance.identity;
  nccl_result result = shim_nccl.CommCount(comm->handle, &comm->size);
  if (result == NCCL_SUCCESS) result = shim_nccl.CommUserRank(comm->handle, &comm->rank);
  if (result == NCCL_SUCCESS) result = shim_nccl.CommCuDevice(comm->handle, &comm->device);
  if (result != NCCL_SUCCESS) return result;
  if (comm->size == 1) return leave_to_nccl(comm, false, "there is one rank");
  if (attendance.present != comm->size) {
    return leave_to_nccl(comm, settings->is_batch_invariant,
                         "not all ranks have the front end, this user and this /dev/shm");
  }
  if (!attendance.settings_agree) {
    return shim_fail(NCCL_INVALID_USAGE,
                     "rank %d of %d: batch invariance differs between the ranks, "
                     "or one has a setting that cannot be read",
                     comm->rank, comm->size);
  }
  if (comm->size > ALLSUM_MAX_RANKS) {
    return leave_to_nccl(comm, settings->is_batch_invariant, "there are too many ranks");
  }
  return make_twin(comm, is_ending);
}

nccl_result shim_detach(shim_comm *comm) {
  allsum_status status = allsum_comm_destroy(comm->allsum);
  if (status == ALLSUM_OK || comm->is_revoked) return NCCL_SUCCESS;
  return shim_fail(shim_result_of(status), "%s", allsum_last_error());
}
