// Finds failures on the host, so that a kernel that waits for a dead rank gives up at once.
#include <errno.h>
#include <signal.h>

#include "csrc/comm/registry.h"

enum { PERIOD_NS = 20000000 };

static void find_dead_ranks(const allsum_communicator *comm) {
  for (int rank = 0; rank < comm->params.ranks; rank++) {
    if (!allsum_segment_is_present(&comm->segment, rank)) {
      allsum_segment_raise_alarm(&comm->segment, comm->rank, 1U << rank);
    }
  }
}

static void *watch(void *argument) {
  allsum_communicator *comm = argument;
  while (comm->is_watched) {
    find_dead_ranks(comm);
    allsum_find_outdated_replays();
    nanosleep(&(struct timespec){.tv_nsec = PERIOD_NS}, NULL);
  }
  return NULL;
}

allsum_status allsum_watchdog_start(allsum_communicator *comm) {
  if (comm->params.ranks == 1) return ALLSUM_OK;
  sigset_t all;
  sigset_t callers;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &callers);  // the program's signals are for its own threads
  comm->is_watched = true;
  errno = pthread_create(&comm->watchdog, NULL, watch, comm);
  allsum_status status = errno ? ALLSUM_FAIL_OS("cannot start a thread") : ALLSUM_OK;
  if (status != ALLSUM_OK) comm->is_watched = false;
  pthread_sigmask(SIG_SETMASK, &callers, NULL);
  return status;
}

void allsum_watchdog_stop(allsum_communicator *comm) {
  if (atomic_exchange(&comm->is_watched, false)) pthread_join(comm->watchdog, NULL);
}
