#include "csrc/nccl_shim/group.h"

#include <stdlib.h>

#include "csrc/nccl_shim/deferred_free.h"
#include "csrc/nccl_shim/pending_init.h"
#include "csrc/nccl_shim/real_nccl.h"
#include "csrc/nccl_shim/report.h"

typedef struct {
  nccl_comm handle;
  int device;
  size_t round;  // how many earlier calls of the group are for this device
  size_t number;
  shim_call call;
} deferred_call;

static _Thread_local struct {
  int depth;
  deferred_call *calls;
  size_t count, capacity;
} group;

bool shim_is_in_group(void) { return group.depth > 0; }

static allsum_status (*const collectives[])(allsum_comm *, const allsum_args *, allsum_stream) = {
    [SHIM_ALL_REDUCE] = allsum_all_reduce,
    [SHIM_REDUCE_SCATTER] = allsum_reduce_scatter,
    [SHIM_ALL_GATHER] = allsum_all_gather,
    [SHIM_ALL_TO_ALL] = allsum_all_to_all};

static nccl_result launch(shim_comm *comm, const shim_call *call) {
  if (call->collective == SHIM_SKIP) {
    allsum_skip(comm->allsum, call->stream);  // its failure shows in the next call
    return NCCL_SUCCESS;
  }
  allsum_status status = collectives[call->collective](comm->allsum, &call->args, call->stream);
  if (status != ALLSUM_OK) return shim_fail(shim_result_of(status), "%s", allsum_last_error());
  comm->served[call->collective]++;
  return NCCL_SUCCESS;
}

static size_t next_round(int device) {
  for (size_t i = group.count; i-- > 0;) {
    if (group.calls[i].device == device) return group.calls[i].round + 1;
  }
  return 0;
}

nccl_result shim_submit(shim_comm *comm, const shim_call *call) {
  if (!shim_is_in_group()) return launch(comm, call);
  if (group.count == group.capacity) {
    size_t capacity = 2 * group.capacity + 2;
    deferred_call *calls = reallocarray(group.calls, capacity, sizeof *calls);
    if (!calls) {
      allsum_comm_abort(comm->allsum);  // or the peers would pair this call with the next
      return shim_fail(NCCL_SYSTEM_ERROR, "no memory for a group of %zu calls", capacity);
    }
    group.calls = calls;
    group.capacity = capacity;
  }
  group.calls[group.count] =
      (deferred_call){comm->handle, comm->device, next_round(comm->device), group.count, *call};
  group.count++;
  return NCCL_SUCCESS;
}

static int compare_rounds(const void *left, const void *right) {
  const deferred_call *a = left;
  const deferred_call *b = right;
  if (a->round != b->round) return a->round < b->round ? -1 : 1;
  return a->number < b->number ? -1 : 1;
}

static nccl_result launch_entry(const deferred_call *entry) {
  shim_comm *comm = shim_acquire(entry->handle);
  nccl_result result =
      comm && comm->allsum
          ? launch(comm, &entry->call)
          : shim_fail(NCCL_INVALID_USAGE, "a communicator ended before the group that uses it");
  shim_release(comm);
  return result;
}

// Goes round-robin over the devices. Otherwise one's queue could fill with kernels that wait for
// the next one's, and block the thread that has yet to launch those. A failure drops no later call,
// since the peers count them all.
static nccl_result launch_deferred(void) {
  nccl_result result = NCCL_SUCCESS;
  if (group.count > 1) qsort(group.calls, group.count, sizeof *group.calls, compare_rounds);
  for (size_t i = 0; i < group.count; i++) {
    nccl_result launched = launch_entry(&group.calls[i]);
    if (result == NCCL_SUCCESS) result = launched;
  }
  return result;
}

static nccl_result finish_group(nccl_result result) {
  free(group.calls);
  group.calls = NULL;
  group.count = group.capacity = 0;
  return shim_run_deferred_frees(shim_start_inits(result));
}

nccl_result ncclGroupStart(void) {
  SHIM_REQUIRE(GroupStart);
  nccl_result result = shim_nccl.GroupStart();
  if (!shim_is_error(result)) group.depth++;
  return result;
}

static bool leave_outermost(void) {
  if (group.depth == 0) return false;  // NCCL reports it
  return --group.depth == 0;
}

// allsum's calls go first on every rank. They could not follow NCCL's, which another thread
// launches if the communicator does not block.
nccl_result ncclGroupEnd(void) {
  SHIM_REQUIRE(GroupEnd);
  if (!leave_outermost()) return shim_nccl.GroupEnd();
  nccl_result served = launch_deferred();
  nccl_result forwarded = finish_group(shim_nccl.GroupEnd());
  return served == NCCL_SUCCESS ? forwarded : served;
}

nccl_result ncclGroupSimulateEnd(void *estimate) {
  SHIM_REQUIRE(GroupSimulateEnd);
  bool is_outermost = leave_outermost();
  nccl_result result = shim_nccl.GroupSimulateEnd(estimate);
  return is_outermost ? finish_group(result) : result;
}
