#include "csrc/nccl_shim/deferred_free.h"

#include <pthread.h>
#include <stdlib.h>

#include "csrc/nccl_shim/attach.h"
#include "csrc/nccl_shim/real_nccl.h"

static _Thread_local shim_comm *deferred;

// Freeing waits for the device, where another communicator's kernel may wait for the abort that the
// program makes next. So an aborted one is kept until a destroy, or until the last one goes.
static pthread_mutex_t aborted_lock = PTHREAD_MUTEX_INITIALIZER;
static shim_comm *aborted;

void shim_defer_free(shim_comm *comm) {
  comm->next = deferred;
  deferred = comm;
}

static void keep_aborted(shim_comm *comm) {
  pthread_mutex_lock(&aborted_lock);
  comm->next = aborted;
  aborted = comm;
  pthread_mutex_unlock(&aborted_lock);
}

static shim_comm *take_aborted(int device) {
  pthread_mutex_lock(&aborted_lock);
  shim_comm **link = &aborted;
  while (*link && (*link)->device != device) link = &(*link)->next;
  shim_comm *comm = *link;
  if (comm) *link = comm->next;
  pthread_mutex_unlock(&aborted_lock);
  return comm;
}

static nccl_result free_comm(shim_comm *comm) {
  nccl_result result = shim_detach(comm);
  while (comm->child_handles) {
    shim_child_handle *child = comm->child_handles;
    comm->child_handles = child->next;
    free(child);
  }
  free(comm);
  return result;
}

// One that is still in its init does not know its device yet.
static bool may_use_device(const shim_comm *comm, const void *device) {
  return !comm->is_initialised || comm->device == *(const int *)device;
}

nccl_result shim_run_deferred_frees(nccl_result result) {
  while (deferred) {
    shim_comm *comm = deferred;
    deferred = comm->next;
    int device = comm->device;
    if (comm->is_aborted && shim_any_comm(may_use_device, &device)) {
      keep_aborted(comm);
      continue;
    }
    for (; comm; comm = take_aborted(device)) {
      nccl_result freed = free_comm(comm);
      if (!shim_is_error(result) && freed != NCCL_SUCCESS) result = freed;
    }
  }
  return result;
}
