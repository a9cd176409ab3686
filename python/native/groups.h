// Communicators by name, since a graph can hold no pointer.
#ifndef ALLSUM_PYTHON_GROUPS_H
#define ALLSUM_PYTHON_GROUPS_H

#include <stdbool.h>

#include "allsum.h"

typedef struct {
  allsum_comm *comm;
  int rank;
  int size;
  int device;
} op_group;

bool find_group(const char *name, op_group *found);

#endif  // ALLSUM_PYTHON_GROUPS_H
