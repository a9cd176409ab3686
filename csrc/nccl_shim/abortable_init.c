#include "csrc/nccl_shim/abortable_init.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "csrc/nccl_shim/local_ranks.h"

// Shared by the init's thread and the one that waits for it. The second to release it frees it.
typedef struct {
  int rank, size;
  char path[SHIM_PATH_BYTES];
  allsum_config config;
  allsum_comm *comm;
  allsum_status status;
  char error[SHIM_TEXT_BYTES];
  atomic_bool is_released;
} init_thread;

static void *run_init(void *argument) {
  init_thread *init = argument;
  init->status =
      allsum_comm_init_path(&init->comm, init->rank, init->size, init->path, &init->config);
  (void)snprintf(init->error, sizeof init->error, "%s", allsum_last_error());
  if (!atomic_exchange(&init->is_released, true)) return NULL;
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

allsum_status shim_init_allsum(const shim_comm *comm, const atomic_bool *is_closing,
                               allsum_comm **allsum, char error[SHIM_TEXT_BYTES]) {
  init_thread *init = malloc(sizeof *init);
  if (!init) return explain(ALLSUM_ERROR_SYSTEM, "no memory for init", error);
  *init = (init_thread){.rank = comm->rank,
                        .size = comm->size,
                        .config = shim_allsum_config(&comm->settings, comm->device)};
  shim_file_path(comm->identity, init->path);
  pthread_t thread;
  if (pthread_create(&thread, NULL, run_init, init) != 0) {
    free(init);
    return explain(ALLSUM_ERROR_SYSTEM, "cannot start a thread for init", error);
  }
  while (!init->is_released && !*is_closing) shim_poll_delay();
  if (!atomic_exchange(&init->is_released, true)) {
    pthread_detach(thread);
    return explain(ALLSUM_ERROR_ABORTED, "the communicator ended during init", error);
  }
  pthread_join(thread, NULL);
  *allsum = init->comm;
  allsum_status status = explain(init->status, init->error, error);
  free(init);
  return status;
}
