#include "python/native/groups.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "python/native/exports.h"

typedef struct entry {
  struct entry *next;
  op_group group;
  char name[];
} entry;

static entry *entries;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // kernels run without Python's

static entry **link_to(const char *name) {
  entry **link = &entries;
  while (*link && strcmp((*link)->name, name) != 0) link = &(*link)->next;
  return link;
}

bool allsum_torch_add_group(const char *name, allsum_comm *comm) {
  size_t name_bytes = strlen(name) + 1;
  entry *added = malloc(sizeof *added + name_bytes);
  if (!added) return false;
  allsum_info info = ALLSUM_INFO_INIT;
  allsum_comm_info(comm, &info);
  added->group = (op_group){comm, info.rank, info.size, info.device};
  memcpy(added->name, name, name_bytes);
  pthread_mutex_lock(&lock);
  added->next = entries;
  entries = added;
  pthread_mutex_unlock(&lock);
  return true;
}

void allsum_torch_remove_group(const char *name) {
  pthread_mutex_lock(&lock);
  entry **link = link_to(name);
  entry *removed = *link;
  if (removed) *link = removed->next;
  pthread_mutex_unlock(&lock);
  free(removed);
}

bool find_group(const char *name, op_group *found) {
  pthread_mutex_lock(&lock);
  const entry *match = *link_to(name);
  if (match) *found = match->group;
  pthread_mutex_unlock(&lock);
  return match != NULL;
}
