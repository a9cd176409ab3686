#include "csrc/ipc/descriptors.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct descriptor {
  struct descriptor *next;
  int fd;
} descriptor;

// Held from the making of a descriptor to its listing, so that no fork comes between.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static descriptor *listed;

static void lock_list(void) { pthread_mutex_lock(&lock); }
static void unlock_list(void) { pthread_mutex_unlock(&lock); }

static void close_in_child(void) {
  for (; listed; listed = listed->next) close(listed->fd);
  unlock_list();
}

__attribute__((constructor)) static void prepare_for_fork(void) {
  pthread_atfork(lock_list, unlock_list, close_in_child);
}

static int list_and_unlock(int fd) {
  descriptor *entry = fd < 0 ? NULL : malloc(sizeof *entry);
  if (entry) {
    *entry = (descriptor){listed, fd};
    listed = entry;
  } else if (fd >= 0) {
    close(fd);
  }
  unlock_list();
  return entry ? fd : -1;
}

int allsum_open_shared(const char *name, int flags) {
  lock_list();
  return list_and_unlock(shm_open(name, flags, S_IRUSR | S_IWUSR));
}

int allsum_duplicate(int fd) {
  lock_list();
  return list_and_unlock(fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

void allsum_close(int fd) {
  lock_list();
  descriptor **link = &listed;
  while (*link && (*link)->fd != fd) link = &(*link)->next;
  descriptor *entry = *link;
  if (entry) {
    *link = entry->next;
    close(fd);
    free(entry);
  }
  unlock_list();
}
