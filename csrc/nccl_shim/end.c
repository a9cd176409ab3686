#include "csrc/nccl_shim/end.h"

#include <pthread.h>
#include <stdlib.h>

#include "csrc/nccl_shim/attach.h"
#include "csrc/nccl_shim/group.h"
#include "csrc/nccl_shim/real.h"

static _Thread_local shim_comm *ended;

// Freeing waits for the device, where another communicator's kernel may wait for the abort that the
// program makes next. So an aborted one is parked until a destroy, or until the last one goes.
static pthread_mutex_t parking_lock = PTHREAD_MUTEX_INITIALIZER;
static shim_comm *parked;

static void park(shim_comm *comm) {
  pthread_mutex_lock(&parking_lock);
  comm->next = parked;
  parked = comm;
  pthread_mutex_unlock(&parking_lock);
}

static shim_comm *unpark(int device) {
  pthread_mutex_lock(&parking_lock);
  shim_comm **link = &parked;
  while (*link && (*link)->device != device) link = &(*link)->next;
  shim_comm *comm = *link;
  if (comm) *link = comm->next;
  pthread_mutex_unlock(&parking_lock);
  return comm;
}

static nccl_result free_comm(shim_comm *comm) {
  nccl_result result = shim_detach(comm);
  while (comm->slots) {
    shim_slot *slot = comm->slots;
    comm->slots = slot->next;
    free(slot);
  }
  free(comm);
  return result;
}

nccl_result shim_free_ended(nccl_result result) {
  while (ended) {
    shim_comm *comm = ended;
    ended = comm->next;
    int device = comm->device;
    if (comm->is_aborted && shim_is_device_in_use(device)) {
      park(comm);
      continue;
    }
    for (; comm; comm = unpark(device)) {
      nccl_result freed = free_comm(comm);
      if (!shim_is_error(result) && freed != NCCL_SUCCESS) result = freed;
    }
  }
  return result;
}

void shim_revoke(shim_comm *comm) {
  comm->is_revoked = true;
  if (comm->allsum) allsum_comm_abort(comm->allsum);
}

static nccl_result end(nccl_comm handle, bool aborts) {
  shim_comm *comm = shim_unregister(handle);
  if (comm) {
    comm->is_ending = true;
    comm->is_aborted = aborts;
    if (aborts) shim_revoke(comm);  // frees a thread that is stuck behind its kernels
    while (comm->users > 0) shim_pause();
    if (aborts) shim_revoke(comm);  // its init may have ended meanwhile
    shim_log_counters(comm);
    comm->next = ended;
    ended = comm;
  }
  nccl_result result = aborts ? shim_nccl.CommAbort(handle) : shim_nccl.CommDestroy(handle);
  return shim_is_in_group() ? result : shim_free_ended(result);
}

nccl_result ncclCommDestroy(nccl_comm handle) {
  SHIM_REQUIRE(CommDestroy);
  return end(handle, false);
}

nccl_result ncclCommAbort(nccl_comm handle) {
  SHIM_REQUIRE(CommAbort);
  return end(handle, true);
}

nccl_result ncclCommRevoke(nccl_comm handle, int flags) {
  SHIM_REQUIRE(CommRevoke);
  shim_comm *comm = shim_acquire(handle);
  if (comm && flags == 0) shim_revoke(comm);  // NCCL refuses any other
  shim_release(comm);
  return shim_nccl.CommRevoke(handle, flags);
}
