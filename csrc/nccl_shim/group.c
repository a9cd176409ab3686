#include "csrc/nccl_shim/group.h"

#include <stdlib.h>

#include "csrc/nccl_shim/birth.h"
#include "csrc/nccl_shim/end.h"
#include "csrc/nccl_shim/real.h"
#include "csrc/nccl_shim/report.h"

typedef struct {
  nccl_comm handle;
  int device;
  size_t turn;  // how many earlier calls of the group are for this device
  size_t number;
  shim_call call;
} deferred;

static _Thread_local struct {
  int depth;
  deferred *calls;
  size_t count, room;
} group;

bool shim_is_in_group(void) { return group.depth > 0; }

static size_t next_turn(int device) {
  for (size_t i = group.count; i-- > 0;) {
    if (group.calls[i].device == device) return group.calls[i].turn + 1;
  }
  return 0;
}

nccl_result shim_defer(const shim_comm *comm, const shim_call *call) {
  if (group.count == group.room) {
    size_t room = 2 * group.room + 2;
    deferred *calls = reallocarray(group.calls, room, sizeof *calls);
    if (!calls) {
      allsum_comm_abort(comm->allsum);  // or the peers would pair this call with the next
      return shim_fail(NCCL_SYSTEM_ERROR, "no memory for a group of %zu calls", room);
    }
    group.calls = calls;
    group.room = room;
  }
  group.calls[group.count] =
      (deferred){comm->handle, comm->device, next_turn(comm->device), group.count, *call};
  group.count++;
  return NCCL_SUCCESS;
}

static int compare_turns(const void *left, const void *right) {
  const deferred *a = left;
  const deferred *b = right;
  if (a->turn != b->turn) return a->turn < b->turn ? -1 : 1;
  return a->number < b->number ? -1 : 1;
}

static nccl_result launch(const deferred *entry) {
  shim_comm *comm = shim_acquire(entry->handle);
  nccl_result result =
      comm && comm->allsum
          ? shim_launch(comm, &entry->call)
          : shim_fail(NCCL_INVALID_USAGE, "a communicator ended before the group that uses it");
  shim_release(comm);
  return result;
}

// Devices take turns. Otherwise one's queue could fill with kernels that wait for the next one's,
// and block the thread that has yet to launch those. A failure drops no later call, since the
// peers count them all.
static nccl_result launch_deferred(void) {
  nccl_result result = NCCL_SUCCESS;
  if (group.count > 1) qsort(group.calls, group.count, sizeof *group.calls, compare_turns);
  for (size_t i = 0; i < group.count; i++) {
    nccl_result launched = launch(&group.calls[i]);
    if (result == NCCL_SUCCESS) result = launched;
  }
  return result;
}

static nccl_result conclude(nccl_result result) {
  free(group.calls);
  group.calls = NULL;
  group.count = group.room = 0;
  return shim_free_ended(shim_start_births(result));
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
  nccl_result forwarded = conclude(shim_nccl.GroupEnd());
  return served == NCCL_SUCCESS ? forwarded : served;
}

nccl_result ncclGroupSimulateEnd(void *estimate) {
  SHIM_REQUIRE(GroupSimulateEnd);
  bool is_outermost = leave_outermost();
  nccl_result result = shim_nccl.GroupSimulateEnd(estimate);
  return is_outermost ? conclude(result) : result;
}
