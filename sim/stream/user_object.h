// The references that a graph holds to user objects.
#ifndef ALLSUM_SIM_STREAM_USER_OBJECT_H
#define ALLSUM_SIM_STREAM_USER_OBJECT_H

#include <cuda.h>

typedef struct {
  struct sim_reference *first;
} sim_references;

void sim_copy_references(sim_references *to, const sim_references *from);
void sim_drop_references(sim_references *references);

#endif  // ALLSUM_SIM_STREAM_USER_OBJECT_H
