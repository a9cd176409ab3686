// The three ways to make a communicator. Each opens the shared segment, and allsum_comm_set_up does
// the rest.
#include <pthread.h>
#include <stdlib.h>

#include "csrc/comm/registry.h"
#include "csrc/ipc/rendezvous.h"

static allsum_status check_rank(int rank, int size) {
  if (size < 1 || size > ALLSUM_MAX_RANKS) {
    return ALLSUM_REFUSE("size is %d, outside 1 to %d", size, ALLSUM_MAX_RANKS);
  }
  if (rank >= 0 && rank < size) return ALLSUM_OK;
  return ALLSUM_REFUSE("rank is %d, outside 0 to %d", rank, size - 1);
}

static allsum_status new_comm(allsum_communicator **made, int rank, int size,
                              const allsum_config *config) {
  ALLSUM_TRY(check_rank(rank, size));
  allsum_reclaim();
  allsum_communicator *comm = *made = calloc(1, sizeof *comm);
  if (!comm) return ALLSUM_FAIL_OS("cannot allocate a communicator");
  comm->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  comm->rank = rank;
  comm->params.ranks = size;
  comm->nodes.count = 1;
  // A bad setting must not keep this rank from the rendezvous; finish_init reads them again.
  (void)allsum_read_settings(&comm->settings, config);
  comm->segment.deadline = allsum_deadline_in(comm->settings.init_timeout_ms);
  return ALLSUM_OK;
}

static allsum_comm *register_or_free(allsum_communicator *comm, allsum_status status) {
  if (status == ALLSUM_OK) return allsum_register(comm);
  allsum_comm_free(comm);
  return NULL;
}

static allsum_status finish_init(allsum_comm **handle, allsum_communicator *comm,
                                 allsum_status rendezvous, const allsum_config *config) {
  allsum_status status = rendezvous;
  if (rendezvous == ALLSUM_OK) {
    status = allsum_comm_set_up(comm, allsum_read_settings(&comm->settings, config));
  }
  *handle = register_or_free(comm, status);
  return status;
}

allsum_status allsum_comm_init(allsum_comm **handle, int rank, int size,
                               allsum_all_gather_fn all_gather, void *user,
                               const allsum_config *config) {
  if (!handle) return ALLSUM_REFUSE("comm is NULL");
  *handle = NULL;
  if (!all_gather) return ALLSUM_REFUSE("all_gather is NULL");
  allsum_communicator *comm = NULL;
  ALLSUM_TRY(new_comm(&comm, rank, size, config));
  return finish_init(handle, comm,
                     allsum_rendezvous_by_callback(&comm->segment, rank, size, all_gather, user),
                     config);
}

allsum_status allsum_comm_init_path(allsum_comm **handle, int rank, int size, const char *path,
                                    const allsum_config *config) {
  if (!handle) return ALLSUM_REFUSE("comm is NULL");
  *handle = NULL;
  if (!path || !*path) return ALLSUM_REFUSE("path is %s", path ? "empty" : "NULL");
  uint64_t launcher_job = 0;
  if (rank == ALLSUM_FROM_LAUNCHER && size == ALLSUM_FROM_LAUNCHER) {
    ALLSUM_TRY(allsum_read_launcher(&rank, &size, &launcher_job));
  }
  allsum_communicator *comm = NULL;
  ALLSUM_TRY(new_comm(&comm, rank, size, config));
  uint64_t job = comm->settings.job ^ launcher_job;
  return finish_init(handle, comm, allsum_rendezvous_by_path(&comm->segment, rank, size, path, job),
                     config);
}

// ---- All ranks in one process: each gets a thread for the length of init ------------------------

static void *set_up_peer(void *comm) {
  (void)allsum_comm_set_up(comm, ALLSUM_OK);  // rank 0 gets the same result
  return NULL;
}

static allsum_status create_all(allsum_communicator **comms, int size, const int *devices,
                                const allsum_config *config) {
  for (int rank = 0; rank < size; rank++) {
    ALLSUM_TRY(new_comm(&comms[rank], rank, size, config));
    allsum_communicator *comm = comms[rank];
    ALLSUM_TRY(allsum_read_settings(&comm->settings, config));
    comm->settings.device = devices ? devices[rank] : rank;
    if (comm->settings.device < 0) {
      return ALLSUM_REFUSE("devices[%d] is %d, which is no device", rank, comm->settings.device);
    }
    ALLSUM_TRY(rank == 0 ? allsum_segment_create(&comm->segment, size)
                         : allsum_segment_join(&comm->segment, comms[0]->segment.name, rank));
  }
  allsum_segment_unlink(&comms[0]->segment);
  return ALLSUM_OK;
}

static allsum_status set_up_all(allsum_communicator **comms, int size) {
  pthread_t threads[ALLSUM_MAX_RANKS];
  int started = 1;
  while (started < size &&
         pthread_create(&threads[started], NULL, set_up_peer, comms[started]) == 0) {
    started++;
  }
  allsum_status status = ALLSUM_OK;
  if (started < size) {
    allsum_segment_fail_round(&comms[0]->segment, ALLSUM_ERROR_SYSTEM, started);
    status = ALLSUM_FAIL(ALLSUM_ERROR_SYSTEM, "cannot start a thread for rank %d", started);
  } else {
    status = allsum_comm_set_up(comms[0], ALLSUM_OK);
  }
  while (--started > 0) pthread_join(threads[started], NULL);
  return status;
}

allsum_status allsum_comm_init_all(allsum_comm **handles, int size, const int *devices,
                                   const allsum_config *config) {
  if (!handles) return ALLSUM_REFUSE("comms is NULL");
  ALLSUM_TRY(check_rank(0, size));
  allsum_communicator *comms[ALLSUM_MAX_RANKS] = {0};
  allsum_status status = create_all(comms, size, devices, config);
  if (status == ALLSUM_OK) status = set_up_all(comms, size);
  for (int rank = 0; rank < size; rank++) handles[rank] = register_or_free(comms[rank], status);
  return status;
}
