#include "csrc/ipc/deferred_free.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "csrc/ipc/descriptors.h"

typedef struct deferred_free {
  struct deferred_free *next;
  pid_t owner;  // a forked child inherits the list, but not the buffers
  allsum_allocation memory;
  uint64_t number;
  int segment_fd;
  allsum_device device;
} deferred_free;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static deferred_free *waiting;

void allsum_defer_free(CUdeviceptr address, uint64_t number, const allsum_segment *segment,
                       const allsum_device *device) {
  deferred_free *buffer = malloc(sizeof *buffer);
  if (!buffer) return;
  *buffer = (deferred_free){.owner = getpid(),
                            .memory.address = address,
                            .number = number,
                            .segment_fd = allsum_duplicate(segment->fd),
                            .device = *device};
  (void)allsum_get_allocation_id(&buffer->memory);
  buffer->device.marker = (allsum_allocation){0};  // which stays the communicator's
  // The communicator's hold on the context ends now, and the buffer would go with it.
  buffer->device.holds_primary =
      device->holds_primary &&
      allsum_cu.DevicePrimaryCtxRetain(&buffer->device.context, device->handle) == CUDA_SUCCESS;
  pthread_mutex_lock(&lock);
  buffer->next = waiting;
  waiting = buffer;
  pthread_mutex_unlock(&lock);
}

static deferred_free *pop_unmapped(void) {
  pthread_mutex_lock(&lock);
  deferred_free **link = &waiting;
  while (*link && ((*link)->owner != getpid() ||
                   allsum_segment_is_buffer_locked((*link)->segment_fd, (*link)->number))) {
    link = &(*link)->next;
  }
  deferred_free *buffer = *link;
  if (buffer) *link = buffer->next;
  pthread_mutex_unlock(&lock);
  return buffer;
}

void allsum_run_deferred_frees(void) {
  for (deferred_free *buffer = pop_unmapped(); buffer; buffer = pop_unmapped()) {
    // The caller may have destroyed the context since.
    bool pushed = false;
    if (!allsum_is_freed(buffer->memory) &&
        allsum_context_enter(buffer->device.context, &pushed) == ALLSUM_OK) {
      allsum_cu.MemFree(buffer->memory.address);
    }
    allsum_context_leave(pushed);
    allsum_device_close(&buffer->device);
    allsum_close(buffer->segment_fd);
    free(buffer);
  }
}
