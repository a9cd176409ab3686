#include "sim/stream/user_object.h"

#include <stdlib.h>

#include "sim/driver/driver.h"
#include "sim/stream/graph.h"

// Never freed, so that the use of a destroyed one is caught.
struct CUuserObject_st {
  CUuserObject next;
  CUhostFn destroy;
  void *argument;
  unsigned held_by_caller, held_by_graphs;
};

typedef struct sim_reference {
  struct sim_reference *next;
  CUuserObject object;
} sim_reference;

static CUuserObject all_objects;

// As in CUDA, the destructor runs a little later, on a thread for which no call waits.
static void destroy_if_unused(CUuserObject object) {
  static CUstream destructors;
  if (object->held_by_caller || object->held_by_graphs) return;
  if (!destructors) destructors = sim_new_stream(NULL);
  sim_op op = {.kind = SIM_OP_CALL, .call = {object->destroy, object->argument}};
  sim_enqueue(destructors, sim_new_op(&op, NULL, 0));
  sim_held.user_objects--;
}

static void add_reference(sim_references *references, CUuserObject object) {
  sim_reference *reference = sim_new(sizeof *reference);
  *reference = (sim_reference){references->first, object};
  references->first = reference;
  object->held_by_graphs++;
}

void sim_copy_references(sim_references *to, const sim_references *from) {
  for (const sim_reference *held = from->first; held; held = held->next) {
    add_reference(to, held->object);
  }
}

void sim_drop_references(sim_references *references) {
  while (references->first) {
    sim_reference *dropped = references->first;
    references->first = dropped->next;
    dropped->object->held_by_graphs--;
    destroy_if_unused(dropped->object);
    free(dropped);
  }
}

static void take_from_caller(CUuserObject object, unsigned count) {
  if (count > object->held_by_caller) sim_fault("gives up a user object that it does not hold");
  object->held_by_caller -= count;
}

CUresult cuUserObjectCreate(CUuserObject *object, void *argument, CUhostFn destroy, unsigned count,
                            unsigned flags) {
  SIM_CALL();
  SIM_REQUIRE(destroy && count && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, INVALID_VALUE);
  *object = sim_new(sizeof **object);
  **object = (struct CUuserObject_st){all_objects, destroy, argument, .held_by_caller = count};
  all_objects = *object;
  sim_held.user_objects++;
  return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
  SIM_CALL();
  SIM_REQUIRE(object && count, INVALID_VALUE);
  take_from_caller(object, count);
  destroy_if_unused(object);
  return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                 unsigned flags) {
  SIM_CALL();
  SIM_REQUIRE(graph && object && count && flags <= CU_GRAPH_USER_OBJECT_MOVE, INVALID_VALUE);
  if (!object->held_by_caller && !object->held_by_graphs) {
    sim_fault("uses a user object that has been destroyed");
  }
  if (flags == CU_GRAPH_USER_OBJECT_MOVE) take_from_caller(object, count);
  add_reference(&graph->references, object);
  return CUDA_SUCCESS;
}
