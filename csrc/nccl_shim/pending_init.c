#include "csrc/nccl_shim/pending_init.h"

#include <pthread.h>
#include <stdlib.h>

#include "csrc/nccl_shim/attach.h"
#include "csrc/nccl_shim/local_ranks.h"
#include "csrc/nccl_shim/real_nccl.h"
#include "csrc/nccl_shim/report.h"

typedef struct pending_init {
  struct pending_init *next;
  shim_comm *comm;
  shim_rank_file rank_file;
  shim_comm *parent;
  shim_child_handle *child;  // only with a parent
  nccl_comm *destination;
  bool is_recorded;
  bool is_detached;  // the program's call returns without it
  pthread_t thread;
  nccl_result result;
} pending_init;

static _Thread_local pending_init *pending;

static shim_child_handle *new_child_handle(shim_comm *parent) {
  shim_child_handle *child = calloc(1, sizeof *child);
  if (!child) return NULL;
  child->next = parent->child_handles;
  return parent->child_handles = child;
}

// A rank with no memory for this is not counted as local, which leaves every rank to NCCL.
nccl_comm *shim_prepare_init(uint64_t key, shim_comm *parent, nccl_comm *destination) {
  pending_init *init = calloc(1, sizeof *init);
  shim_comm *comm = calloc(1, sizeof *comm);
  shim_child_handle *child = parent ? new_child_handle(parent) : NULL;
  if (!destination || !init || !comm || (parent && !child)) {
    free(init);
    free(comm);
    return destination;
  }
  *init =
      (pending_init){pending, comm, .parent = parent, .child = child, .destination = destination};
  pending = init;
  comm->users = 1;
  comm->init_error = shim_read_settings(&comm->settings);
  shim_add_local_rank(&init->rank_file, key,
                      comm->init_error == NCCL_SUCCESS ? &comm->settings : NULL);
  if (!parent) return destination;
  parent->users++;
  *destination = NULL;
  return &child->handle;
}

// A program may use a child as soon as it has the handle, so it gets it only when init has ended.
static void hand_over_child(pending_init *init, nccl_comm handle) {
  __atomic_store_n(init->destination, handle, __ATOMIC_RELEASE);
  if (init->is_detached) init->parent->pending_splits--;
  shim_release(init->parent);
}

static nccl_comm child_handle(const pending_init *init) {
  return __atomic_load_n(&init->child->handle, __ATOMIC_ACQUIRE);
}

static void abandon(pending_init *init) {
  shim_read_local_ranks(&init->rank_file);
  if (init->parent) hand_over_child(init, child_handle(init));
  free(init->comm);
  init->comm = NULL;
}

void shim_record_inits(nccl_result result) {
  while (pending && !pending->is_recorded && shim_is_error(result)) {
    pending_init *failed = pending;
    pending = failed->next;
    abandon(failed);
    free(failed);
  }
  for (pending_init *init = pending; init && !init->is_recorded; init = init->next) {
    init->is_recorded = true;
    if (!init->parent) init->comm->handle = *init->destination;
  }
}

// NCCL reports on a split through the parent.
static shim_comm *watched(const pending_init *init) {
  return init->parent ? init->parent : init->comm;
}

static nccl_result state_of(nccl_comm handle) {
  nccl_result state = NCCL_SUCCESS;
  nccl_result asked = shim_poll_nccl(handle, &state);
  return asked == NCCL_SUCCESS ? state : asked;
}

static bool wait_for_nccl(const pending_init *init, nccl_comm handle) {
  while (!watched(init)->is_closing) {
    nccl_result state = state_of(handle);
    if (state != NCCL_IN_PROGRESS) return state == NCCL_SUCCESS;
    shim_poll_delay();
  }
  return false;
}

static bool wait_for_child(pending_init *init) {
  while (wait_for_nccl(init, init->parent->handle)) {
    init->comm->handle = child_handle(init);
    if (init->comm->handle) return wait_for_nccl(init, init->comm->handle);
    shim_poll_delay();
  }
  return false;
}

static void finish_init(pending_init *init) {
  shim_comm *comm = init->comm;
  bool is_created = init->parent ? wait_for_child(init) : wait_for_nccl(init, comm->handle);
  if (init->parent && !is_created) {
    abandon(init);
    return;
  }
  shim_local_ranks local = shim_read_local_ranks(&init->rank_file);
  if (is_created && comm->init_error == NCCL_SUCCESS) {
    comm->init_error = shim_attach(comm, local, &watched(init)->is_closing);
  }
  init->result = comm->init_error;
  comm->is_initialised = true;
  if (init->parent) {
    shim_register(comm);
    hand_over_child(init, comm->handle);
  }
  shim_release(comm);
}

static void *run_init(void *argument) {
  pending_init *init = argument;
  finish_init(init);
  if (init->is_detached) free(init);
  return NULL;
}

// NCCL returns success even from a non-blocking split, so the communicators' states must be asked.
static bool did_block(const pending_init *inits, nccl_result result) {
  for (const pending_init *init = inits; init && result == NCCL_SUCCESS; init = init->next) {
    if (state_of(watched(init)->handle) == NCCL_IN_PROGRESS) return false;
  }
  return result == NCCL_SUCCESS;
}

// Returns whether the caller is left with a thread to join.
static bool start(pending_init *init, bool is_awaited) {
  pthread_t thread;
  init->is_detached = !is_awaited;
  if (init->parent && init->is_detached) init->parent->pending_splits++;
  if (!init->parent) shim_register(init->comm);
  if (pthread_create(&thread, NULL, run_init, init) != 0) {
    init->comm->init_error = shim_fail(NCCL_SYSTEM_ERROR, "cannot start a thread for init");
    finish_init(init);
    free(init);
    return false;
  }
  if (is_awaited) {
    init->thread = thread;
  } else {
    pthread_detach(thread);
  }
  return is_awaited;
}

nccl_result shim_start_inits(nccl_result result) {
  bool blocks = did_block(pending, result);
  pending_init *running = NULL;
  while (pending) {
    pending_init *init = pending;
    pending = init->next;
    init->next = running;
    if (shim_is_error(result)) {
      abandon(init);
      free(init);
    } else if (start(init, blocks)) {
      running = init;
    }
  }
  while (running) {
    pending_init *init = running;
    pthread_join(init->thread, NULL);
    if (result == NCCL_SUCCESS) result = init->result;
    running = init->next;
    free(init);
  }
  return result;
}
