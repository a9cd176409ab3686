#include "csrc/ipc/local_state.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "csrc/base/error.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allsum_local_state *states;

static void unlink_and_free(allsum_local_state *state) {
  allsum_local_state **link = &states;
  while (*link != state) link = &(*link)->next;
  *link = state->next;
  free(state->page);
  free(state);
}

static allsum_local_state *take_spare(CUcontext context) {
  pthread_mutex_lock(&lock);
  allsum_local_state *state = states;
  while (state) {
    allsum_local_state *next = state->next;
    if (!state->is_taken && allsum_is_freed(state->control)) {
      unlink_and_free(state);
    } else if (!state->is_taken && state->context == context) {
      state->is_taken = true;
      break;
    }
    state = next;
  }
  pthread_mutex_unlock(&lock);
  return state;
}

static allsum_status make(allsum_local_state **made, const allsum_device *device) {
  size_t page_bytes = (size_t)getpagesize();
  allsum_local_state *state = malloc(sizeof *state);
  allsum_local_page *page = aligned_alloc(page_bytes, page_bytes);
  if (!state || !page) {
    free(state);
    free(page);
    return ALLSUM_FAIL_OS("cannot allocate host memory");
  }
  *page = (allsum_local_page){.generation = 1};
  pthread_mutex_lock(&lock);
  *state =
      (allsum_local_state){states, device->context, device->uuid, .page = page, .is_taken = true};
  states = *made = state;
  pthread_mutex_unlock(&lock);
  ALLSUM_TRY(ALLSUM_CU(EventCreate, &state->idle, CU_EVENT_DISABLE_TIMING));
  ALLSUM_TRY(ALLSUM_CU(MemAlloc, &state->control.address, sizeof(allsum_control)));
  ALLSUM_TRY(allsum_get_allocation_id(&state->control));
  return allsum_pin(page, page_bytes, (void **)&state->device_page);
}

static allsum_status publish_generation(const allsum_local_state *state, CUstream stream) {
  ALLSUM_TRY(ALLSUM_CU(MemcpyDtoDAsync,
                       state->control.address + offsetof(allsum_control, generation),
                       (CUdeviceptr)&state->device_page->generation, sizeof(uint32_t), stream));
  return ALLSUM_CU(StreamSynchronize, stream);
}

allsum_status allsum_local_state_acquire(allsum_local_state **state, const allsum_device *device,
                                         CUstream stream) {
  *state = take_spare(device->context);
  if (!*state) ALLSUM_TRY(make(state, device));
  ALLSUM_TRY(ALLSUM_CU(StreamWaitEvent, stream, (*state)->idle, 0));  // for an outdated replay
  ALLSUM_TRY(
      ALLSUM_CU(MemsetD8Async, (*state)->control.address, 0, sizeof(allsum_control), stream));
  return publish_generation(*state, stream);
}

void allsum_local_state_release(allsum_local_state **state, uintptr_t first_successor,
                                CUstream stream) {
  allsum_local_state *given = *state;
  if (!given->is_in_graphs) {
    if (given->device_page) allsum_cu.MemHostUnregister(given->page);
    if (given->control.address) allsum_cu.MemFree(given->control.address);
    if (given->idle) allsum_cu.EventDestroy(given->idle);
    allsum_local_state_forget(state);
    return;
  }
  given->page->generation++;
  if (publish_generation(given, stream) != ALLSUM_OK) return;
  pthread_mutex_lock(&lock);
  if (first_successor) given->first_successor = first_successor;
  given->is_taken = false;
  pthread_mutex_unlock(&lock);
  *state = NULL;
}

void allsum_local_state_forget(allsum_local_state **state) {
  pthread_mutex_lock(&lock);
  if (*state) unlink_and_free(*state);
  pthread_mutex_unlock(&lock);
  *state = NULL;
}

bool allsum_next_outdated_replay(CUuuid *gpu, uintptr_t *first_successor) {
  pthread_mutex_lock(&lock);
  allsum_local_state *state = states;
  while (state && !__atomic_exchange_n(&state->page->saw_outdated_launch, 0, __ATOMIC_RELAXED)) {
    state = state->next;
  }
  if (state) {
    *gpu = state->gpu;
    *first_successor = state->first_successor;
  }
  pthread_mutex_unlock(&lock);
  return state != NULL;
}
