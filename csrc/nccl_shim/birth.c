#include "csrc/nccl_shim/birth.h"

#include <pthread.h>
#include <stdlib.h>

#include "csrc/nccl_shim/attach.h"
#include "csrc/nccl_shim/real.h"
#include "csrc/nccl_shim/report.h"

typedef struct birth {
  struct birth *next;
  shim_comm *comm;
  shim_roll roll;
  shim_comm *parent;
  shim_slot *slot;  // with a parent
  nccl_comm *destination;
  bool is_noted;
  bool is_detached;  // the program's call returns without it
  pthread_t thread;
  nccl_result result;
} birth;

static _Thread_local birth *expected;

static shim_slot *new_slot(shim_comm *parent) {
  shim_slot *slot = calloc(1, sizeof *slot);
  if (!slot) return NULL;
  slot->next = parent->slots;
  return parent->slots = slot;
}

// A rank with no memory for this stays off the roll, which leaves every rank to NCCL.
nccl_comm *shim_expect_birth(uint64_t key, shim_comm *parent, nccl_comm *destination) {
  birth *b = calloc(1, sizeof *b);
  shim_comm *comm = calloc(1, sizeof *comm);
  shim_slot *slot = parent ? new_slot(parent) : NULL;
  if (!destination || !b || !comm || (parent && !slot)) {
    free(b);
    free(comm);
    return destination;
  }
  *b = (birth){expected, comm, .parent = parent, .slot = slot, .destination = destination};
  expected = b;
  comm->users = 1;
  comm->refusal = shim_read_settings(&comm->settings);
  shim_sign_roll(&b->roll, key, comm->refusal == NCCL_SUCCESS ? &comm->settings : NULL);
  if (!parent) return destination;
  parent->users++;
  *destination = NULL;
  return &slot->handle;
}

// The program learns of a child only here, since it need not poll the child before it uses it.
static void hand_over_child(birth *b, nccl_comm handle) {
  __atomic_store_n(b->destination, handle, __ATOMIC_RELEASE);
  if (b->is_detached) b->parent->unborn_children--;
  shim_release(b->parent);
}

static nccl_comm child_handle(const birth *b) {
  return __atomic_load_n(&b->slot->handle, __ATOMIC_ACQUIRE);
}

static void abandon(birth *b) {
  shim_call_roll(&b->roll);
  if (b->parent) hand_over_child(b, child_handle(b));
  free(b->comm);
  b->comm = NULL;
}

nccl_result shim_note_births(nccl_result result) {
  while (expected && !expected->is_noted && shim_is_error(result)) {
    birth *failed = expected;
    expected = failed->next;
    abandon(failed);
    free(failed);
  }
  for (birth *b = expected; b && !b->is_noted; b = b->next) {
    b->is_noted = true;
    if (!b->parent) b->comm->handle = *b->destination;
  }
  return result;
}

// NCCL reports on a split through the parent.
static shim_comm *watched(const birth *b) { return b->parent ? b->parent : b->comm; }

static nccl_result state_of(nccl_comm handle) {
  nccl_result state = NCCL_SUCCESS;
  nccl_result asked = shim_poll_nccl(handle, &state);
  return asked == NCCL_SUCCESS ? state : asked;
}

static bool wait_for_nccl(const birth *b, nccl_comm handle) {
  while (!watched(b)->is_ending) {
    nccl_result state = state_of(handle);
    if (state != NCCL_IN_PROGRESS) return state == NCCL_SUCCESS;
    shim_pause();
  }
  return false;
}

static bool wait_for_child(birth *b) {
  while (wait_for_nccl(b, b->parent->handle)) {
    b->comm->handle = child_handle(b);
    if (b->comm->handle) return wait_for_nccl(b, b->comm->handle);
    shim_pause();
  }
  return false;
}

static void settle(birth *b) {
  shim_comm *comm = b->comm;
  bool is_made = b->parent ? wait_for_child(b) : wait_for_nccl(b, comm->handle);
  if (b->parent && !is_made) {
    abandon(b);
    return;
  }
  shim_attendance attendance = shim_call_roll(&b->roll);
  if (is_made && comm->refusal == NCCL_SUCCESS) {
    comm->refusal = shim_attach(comm, attendance, &watched(b)->is_ending);
  }
  b->result = comm->refusal;
  comm->is_settled = true;
  if (b->parent) {
    shim_register(comm);
    hand_over_child(b, comm->handle);
  }
  shim_release(comm);
}

static void *run_birth(void *argument) {
  birth *b = argument;
  settle(b);
  if (b->is_detached) free(b);
  return NULL;
}

// A split that does not block returns success all the same.
static bool did_block(const birth *births, nccl_result result) {
  for (const birth *b = births; b && result == NCCL_SUCCESS; b = b->next) {
    if (state_of(watched(b)->handle) == NCCL_IN_PROGRESS) return false;
  }
  return result == NCCL_SUCCESS;
}

// Returns whether the caller is left with a thread to join.
static bool start(birth *b, bool is_awaited) {
  pthread_t thread;
  b->is_detached = !is_awaited;
  if (b->parent && b->is_detached) b->parent->unborn_children++;
  if (!b->parent) shim_register(b->comm);
  if (pthread_create(&thread, NULL, run_birth, b) != 0) {
    b->comm->refusal = shim_fail(NCCL_SYSTEM_ERROR, "cannot start a thread for init");
    settle(b);
    free(b);
    return false;
  }
  if (is_awaited) {
    b->thread = thread;
  } else {
    pthread_detach(thread);
  }
  return is_awaited;
}

nccl_result shim_start_births(nccl_result result) {
  bool blocks = did_block(expected, result);
  birth *running = NULL;
  while (expected) {
    birth *b = expected;
    expected = b->next;
    b->next = running;
    if (shim_is_error(result)) {
      abandon(b);
      free(b);
    } else if (start(b, blocks)) {
      running = b;
    }
  }
  while (running) {
    birth *b = running;
    pthread_join(b->thread, NULL);
    if (result == NCCL_SUCCESS) result = b->result;
    running = b->next;
    free(b);
  }
  return result;
}
