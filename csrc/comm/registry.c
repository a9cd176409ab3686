#include "csrc/comm/registry.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allsum_communicator *registered;  // by rising handle
static uintptr_t next_handle = 1;
static uintptr_t first_own_handle = 1;

static void lock_registry(void) { pthread_mutex_lock(&lock); }
static void unlock_registry(void) { pthread_mutex_unlock(&lock); }

static void disown_in_child(void) {
  registered = NULL;
  first_own_handle = next_handle;
  unlock_registry();
}

__attribute__((constructor)) static void prepare_for_fork(void) {
  pthread_atfork(lock_registry, unlock_registry, disown_in_child);
}

static allsum_communicator **first_from(uintptr_t handle) {
  allsum_communicator **link = &registered;
  while (*link && (*link)->handle < handle) link = &(*link)->next;
  return link;
}

// The replay gave NaN. The peers may have made those calls on the successor, too, and would pair
// them with this rank's next ones.
static void fail_successors(const allsum_communicator *destroyed) {
  static const allsum_host_failure outdated_replay = {
      ALLSUM_ERROR_MISMATCH,
      "replayed a graph whose communicator has been destroyed, which gave NaN; capture it again"};
  uint32_t *has_poisoned = &allsum_board_record(&destroyed->board, destroyed->rank)->has_poisoned;
  if (!__atomic_exchange_n(has_poisoned, 0, __ATOMIC_RELAXED)) return;
  for (allsum_communicator *comm = *first_from(destroyed->first_successor); comm;
       comm = comm->next) {
    if (comm->phase != ALLSUM_DESTROYED &&
        allsum_is_same_gpu(&comm->device.uuid, &destroyed->device.uuid)) {
      allsum_comm_fail(comm, &outdated_replay);
    }
  }
}

static void find_outdated_replays(void) {
  for (const allsum_communicator *comm = registered; comm; comm = comm->next) {
    if (comm->phase == ALLSUM_DESTROYED) fail_successors(comm);
  }
}

void allsum_find_outdated_replays(void) {
  lock_registry();
  find_outdated_replays();
  unlock_registry();
}

allsum_comm *allsum_register(allsum_communicator *comm) {
  lock_registry();
  find_outdated_replays();  // those so far are not this one's concern
  comm->handle = next_handle++;
  *first_from(comm->handle) = comm;
  unlock_registry();
  return (allsum_comm *)comm->handle;
}

bool allsum_is_inherited(const allsum_comm *handle) { return (uintptr_t)handle < first_own_handle; }

static allsum_status refuse_destroyed(void) {
  return ALLSUM_FAIL(ALLSUM_ERROR_ABORTED, "the communicator has been destroyed");
}

allsum_status allsum_acquire(const allsum_comm *handle, allsum_phase last,
                             allsum_communicator **comm) {
  if (!handle) return ALLSUM_REFUSE("comm is NULL");
  if (allsum_is_inherited(handle)) {
    return ALLSUM_REFUSE("the communicator belongs to the process from which this one was forked");
  }
  lock_registry();
  *comm = *first_from((uintptr_t)handle);
  bool is_found = *comm && (*comm)->handle == (uintptr_t)handle && (*comm)->phase <= last;
  bool was_issued = (uintptr_t)handle < next_handle;
  if (is_found) (*comm)->users++;
  unlock_registry();
  if (is_found) return ALLSUM_OK;
  return was_issued ? refuse_destroyed()
                    : ALLSUM_REFUSE("comm is %p, which no init returned", (const void *)handle);
}

void allsum_release(allsum_communicator *comm) { comm->users--; }

allsum_status allsum_lock(const allsum_comm *handle, allsum_phase last,
                          allsum_communicator **comm) {
  ALLSUM_TRY(allsum_acquire(handle, last, comm));
  pthread_mutex_lock(&(*comm)->lock);
  if ((*comm)->phase <= last) return ALLSUM_OK;
  allsum_unlock(*comm);
  return refuse_destroyed();
}

void allsum_unlock(allsum_communicator *comm) {
  pthread_mutex_unlock(&comm->lock);
  allsum_release(comm);
}

allsum_communicator *allsum_acquire_next(uintptr_t handle) {
  lock_registry();
  allsum_communicator *comm = *first_from(handle + 1);
  if (comm) comm->users++;
  unlock_registry();
  return comm;
}

void allsum_retire(allsum_communicator *comm) {
  lock_registry();
  __atomic_store_n(&allsum_board_record(&comm->board, comm->rank)->has_poisoned, 0,
                   __ATOMIC_RELAXED);
  comm->first_successor = next_handle;
  comm->phase = ALLSUM_DESTROYED;
  unlock_registry();
}

bool allsum_unregister(allsum_communicator *comm) {
  lock_registry();
  bool is_last_user = comm->users == 1;
  if (is_last_user) {
    fail_successors(comm);
    *first_from(comm->handle) = comm->next;
  }
  unlock_registry();
  return is_last_user;
}
