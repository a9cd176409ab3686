// User objects, and the references that a graph holds to them.
#pragma once

#include <cuda.h>

// Never freed, so that the use of a destroyed one is caught.
struct CUuserObject_st {
  CUuserObject next;
  CUhostFn destroy;
  void *argument;
  unsigned held_by_caller, held_by_graphs;
};

typedef struct {
  struct sim_reference *first;
} sim_references;

void sim_destroy_if_unused(CUuserObject object);
void sim_add_reference(sim_references *references, CUuserObject object);
void sim_copy_references(sim_references *to, const sim_references *from);
void sim_drop_references(sim_references *references);
