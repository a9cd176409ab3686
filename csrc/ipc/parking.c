#include "csrc/ipc/parking.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct parked {
  struct parked *next;
  pid_t owner;  // a forked child inherits the list, but not the buffers
  CUdeviceptr address;
  unsigned long long allocation;
  uint64_t number;
  int board_fd;
  allsum_device device;
} parked;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static parked *waiting;

// Unique for the life of the process; 0 if the address is not allocated.
static unsigned long long allocation_at(CUdeviceptr address) {
  unsigned long long id = 0;
  CUresult result = allsum_cu.PointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
  return result == CUDA_SUCCESS ? id : 0;
}

void allsum_park(CUdeviceptr address, uint64_t number, const allsum_board *board,
                 const allsum_device *device) {
  parked *buffer = malloc(sizeof *buffer);
  if (!buffer) return;
  *buffer = (parked){.owner = getpid(),
                     .address = address,
                     .allocation = allocation_at(address),
                     .number = number,
                     .board_fd = fcntl(board->fd, F_DUPFD_CLOEXEC, 0),
                     .device = *device};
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
    // If the caller has destroyed the context since, the address may be someone else's by now.
    bool pushed = false;
    if (buffer->allocation && allocation_at(buffer->address) == buffer->allocation &&
        allsum_context_enter(buffer->device.context, &pushed) == ALLSUM_OK) {
      allsum_cu.MemFree(buffer->address);
    }
    allsum_context_leave(pushed);
    allsum_device_close(&buffer->device);
    close(buffer->board_fd);
    free(buffer);
  }
}
