#include "csrc/nccl_shim/start.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

// Shared by the init's thread and the one that waits for it. The second to let go frees it.
typedef struct {
  int rank, size;
  char path[SHIM_PATH_BYTES];
  allsum_config config;
  allsum_comm *comm;
  allsum_status status;
  char error[SHIM_TEXT_BYTES];
  atomic_bool is_let_go;
} pending_init;

static void *run_init(void *argument) {
  pending_init *init = argument;
  init->status =
      allsum_comm_init_path(&init->comm, init->rank, init->size, init->path, &init->config);
  (void)snprintf(init->error, sizeof init->error, "%s", allsum_last_error());
  if (!atomic_exchange(&init->is_let_go, true)) return NULL;
  allsum_comm_abort(init->comm);
  allsum_comm_destroy(init->comm);
  free(init);
  return NULL;
}

static allsum_status explain(allsum_status status, const char *reason,
                             char error[SHIM_TEXT_BYTES]) {
  (void)snprintf(error, SHIM_TEXT_BYTES, "%s", reason);
  return status;
}

allsum_status shim_start_allsum(const shim_comm *comm, const atomic_bool *is_ending,
                                allsum_comm **started, char error[SHIM_TEXT_BYTES]) {
  pending_init *init = malloc(sizeof *init);
  if (!init) return explain(ALLSUM_ERROR_SYSTEM, "no memory for init", error);
  *init = (pending_init){.rank = comm->rank,
                         .size = comm->size,
                         .config = shim_allsum_config(&comm->settings, comm->device)};
  shim_path_of(comm->identity, init->path);
  pthread_t thread;
  if (pthread_create(&thread, NULL, run_init, init) != 0) {
    free(init);
    return explain(ALLSUM_ERROR_SYSTEM, "cannot start a thread for init", error);
  }
  while (!init->is_let_go && !*is_ending) shim_pause();
  if (!atomic_exchange(&init->is_let_go, true)) {
    pthread_detach(thread);
    return explain(ALLSUM_ERROR_ABORTED, "the communicator ended during init", error);
  }
  pthread_join(thread, NULL);
  *started = init->comm;
  allsum_status status = explain(init->status, init->error, error);
  free(init);
  return status;
}
