#include "sim/stream/user_object.h"

#include <stdlib.h>

#include "sim/stream/queue.h"

typedef struct sim_reference {
  struct sim_reference *next;
  CUuserObject object;
} sim_reference;

// As in CUDA, the destructor runs a little later, on a thread for which no call waits.
void sim_destroy_if_unused(CUuserObject object) {
  static CUstream destructors;
  if (object->held_by_caller || object->held_by_graphs) return;
  if (!destructors) destructors = sim_new_stream(NULL);
  sim_op op = {.kind = SIM_OP_CALL, .call = {object->destroy, object->argument}};
  sim_enqueue(destructors, sim_new_op(&op, NULL, 0));
  sim_resource_counts.user_objects--;
}

void sim_add_reference(sim_references *references, CUuserObject object) {
  sim_reference *reference = sim_new(sizeof *reference);
  *reference = (sim_reference){references->first, object};
  references->first = reference;
  object->held_by_graphs++;
}

void sim_copy_references(sim_references *to, const sim_references *from) {
  for (const sim_reference *held = from->first; held; held = held->next) {
    sim_add_reference(to, held->object);
  }
}

void sim_drop_references(sim_references *references) {
  while (references->first) {
    sim_reference *dropped = references->first;
    references->first = dropped->next;
    dropped->object->held_by_graphs--;
    sim_destroy_if_unused(dropped->object);
    free(dropped);
  }
}
