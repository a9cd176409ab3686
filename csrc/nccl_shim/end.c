#include "csrc/nccl_shim/end.h"

#include <pthread.h>
#include <stdlib.h>

#include "csrc/nccl_shim/attach.h"
#include "csrc/nccl_shim/group.h"
#include "csrc/nccl_shim/real.h"

static _Thread_local front_comm *ended;

// Freeing waits for the device, where another communicator's kernel may wait for the abort that the
// program makes next. So an aborted one is parked until a destroy, or until the last one goes.
static pthread_mutex_t parking_lock = PTHREAD_MUTEX_INITIALIZER;
static front_comm *parked;

static void park(front_comm *comm) {
  pthread_mutex_lock(&parking_lock);
  comm->next = parked;
  parked = comm;
  pthread_mutex_unlock(&parking_lock);
}

static front_comm *unpark(int device) {
  pthread_mutex_lock(&parking_lock);
  front_comm **link = &parked;
  while (*link && (*link)->device != device) link = &(*link)->next;
  front_comm *comm = *link;
  if (comm) *link = comm->next;
  pthread_mutex_unlock(&parking_lock);
  return comm;
}

static nccl_result free_comm(front_comm *comm) {
  nccl_result result = front_detach(comm);
  while (comm->slots) {
    front_slot *slot = comm->slots;
    comm->slots = slot->next;
    free(slot);
  }
  free(comm);
  return result;
}

nccl_result front_free_ended(nccl_result result) {
  while (ended) {
    front_comm *comm = ended;
    ended = comm->next;
    int device = comm->device;
    if (comm->is_aborted && front_is_device_in_use(device)) {
      park(comm);
      continue;
    }
    for (; comm; comm = unpark(device)) {
      nccl_result freed = free_comm(comm);
      if (!front_is_error(result) && freed != NCCL_SUCCESS) result = freed;
    }
  }
  return result;
}

void front_revoke(front_comm *comm) {
  comm->is_revoked = true;
  if (comm->allsum) allsum_comm_abort(comm->allsum);
}

static nccl_result end(nccl_comm handle, bool aborts) {
  front_comm *comm = front_unregister(handle);
  if (comm) {
    comm->is_ending = true;
    comm->is_aborted = aborts;
    if (aborts) front_revoke(comm);  // frees a thread that is stuck behind its kernels
    while (comm->users > 0) front_pause();
    if (aborts) front_revoke(comm);  // its init may have ended meanwhile
    front_log_counters(comm);
    comm->next = ended;
    ended = comm;
  }
  nccl_result result = aborts ? front_nccl.CommAbort(handle) : front_nccl.CommDestroy(handle);
  return front_is_in_group() ? result : front_free_ended(result);
}

nccl_result ncclCommDestroy(nccl_comm handle) {
  FRONT_REQUIRE(CommDestroy);
  return end(handle, false);
}

nccl_result ncclCommAbort(nccl_comm handle) {
  FRONT_REQUIRE(CommAbort);
  return end(handle, true);
}

nccl_result ncclCommRevoke(nccl_comm handle, int flags) {
  FRONT_REQUIRE(CommRevoke);
  front_comm *comm = front_acquire(handle);
  if (comm && flags == 0) front_revoke(comm);  // NCCL refuses any other
  front_release(comm);
  return front_nccl.CommRevoke(handle, flags);
}
