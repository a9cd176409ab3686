#include "csrc/nccl_shim/comm.h"

#include <inttypes.h>
#include <pthread.h>
#include <time.h>

#include "csrc/nccl_shim/report.h"

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static shim_comm *registered;

void shim_register(shim_comm *comm) {
  pthread_mutex_lock(&list_lock);
  comm->next = registered;
  registered = comm;
  pthread_mutex_unlock(&list_lock);
}

static shim_comm **link_to(nccl_comm handle) {
  shim_comm **link = &registered;
  while (*link && (*link)->handle != handle) link = &(*link)->next;
  return link;
}

shim_comm *shim_acquire(nccl_comm handle) {
  pthread_mutex_lock(&list_lock);
  shim_comm *comm = *link_to(handle);
  if (comm) comm->users++;
  pthread_mutex_unlock(&list_lock);
  return comm;
}

shim_comm *shim_acquire_initialised(nccl_comm handle) {
  shim_comm *comm = shim_acquire(handle);
  while (comm && !comm->is_initialised) shim_poll_delay();
  return comm;
}

shim_comm *shim_unregister(nccl_comm handle) {
  pthread_mutex_lock(&list_lock);
  shim_comm **link = link_to(handle);
  shim_comm *comm = *link;
  if (comm) *link = comm->next;
  pthread_mutex_unlock(&list_lock);
  return comm;
}

void shim_release(shim_comm *comm) {
  if (comm) comm->users--;
}

bool shim_any_comm(bool (*matches)(const shim_comm *comm, const void *arg), const void *arg) {
  pthread_mutex_lock(&list_lock);
  const shim_comm *comm = registered;
  while (comm && !matches(comm, arg)) comm = comm->next;
  pthread_mutex_unlock(&list_lock);
  return comm != NULL;
}

void shim_log_counters(const shim_comm *comm) {
  if (!comm->settings.logs || !comm->is_initialised) return;
#define PAIR "%" PRIu64 "/%" PRIu64
#define COUNTS(collective) (uint64_t)comm->served[collective], (uint64_t)comm->forwarded[collective]
  shim_log("rank %d of %d: calls by allsum/NCCL: all_reduce " PAIR ", reduce_scatter " PAIR
           ", all_gather " PAIR ", all_to_all " PAIR,
           comm->rank, comm->size, COUNTS(SHIM_ALL_REDUCE), COUNTS(SHIM_REDUCE_SCATTER),
           COUNTS(SHIM_ALL_GATHER), COUNTS(SHIM_ALL_TO_ALL));
#undef COUNTS
#undef PAIR
}

// Many programs never destroy their communicators. A forked child may find the lock taken for good.
__attribute__((destructor)) static void log_at_exit(void) {
  if (pthread_mutex_trylock(&list_lock) != 0) return;
  for (const shim_comm *comm = registered; comm; comm = comm->next) shim_log_counters(comm);
  pthread_mutex_unlock(&list_lock);
}

void shim_poll_delay(void) { nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL); }
