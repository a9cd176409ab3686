#include "csrc/ipc/parking.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "csrc/ipc/descriptors.h"

typedef struct parked {
  struct parked *next;
  pid_t owner;  // a forked child inherits the list, but not the buffers
  allsum_allocation memory;
  uint64_t number;
  int board_fd;
  allsum_device device;
} parked;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static parked *waiting;

void allsum_park(CUdeviceptr address, uint64_t number, const allsum_board *board,
                 const allsum_device *device) {
  parked *buffer = malloc(sizeof *buffer);
  if (!buffer) return;
  *buffer = (parked){.owner = getpid(),
                     .memory.address = address,
                     .number = number,
                     .board_fd = allsum_duplicate(board->fd),
                     .device = *device};
  (void)allsum_identify(&buffer->memory);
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

static parked *take_unheld(void) {
  pthread_mutex_lock(&lock);
  parked **link = &waiting;
  while (*link && ((*link)->owner != getpid() ||
                   allsum_board_peers_hold_buffer((*link)->board_fd, (*link)->number))) {
    link = &(*link)->next;
  }
  parked *buffer = *link;
  if (buffer) *link = buffer->next;
  pthread_mutex_unlock(&lock);
  return buffer;
}

void allsum_reap_parked(void) {
  for (parked *buffer = take_unheld(); buffer; buffer = take_unheld()) {
    // The caller may have destroyed the context since.
    bool pushed = false;
    if (!allsum_is_gone(buffer->memory) &&
        allsum_context_enter(buffer->device.context, &pushed) == ALLSUM_OK) {
      allsum_cu.MemFree(buffer->memory.address);
    }
    allsum_context_leave(pushed);
    allsum_device_close(&buffer->device);
    allsum_close(buffer->board_fd);
    free(buffer);
  }
}
