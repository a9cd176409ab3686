// Keeps a communicator's launches in order where NCCL does and allsum leaves it to the caller:
// between the branches of a graph, and between a graph and other graphs or eager calls.
#ifndef ALLSUM_NCCL_SHIM_ORDER_H
#define ALLSUM_NCCL_SHIM_ORDER_H

#include "csrc/nccl_shim/driver.h"

typedef struct {
  bool spans_graphs;
  CUevent idle;  // recorded by each eager call, and by each replay after its last call
  bool has_captured;
  struct {
    cuuint64_t id;
    CUstream stream;  // of its latest call
    CUevent event;    // after that call
    CUgraphNode call;
    CUgraphNode records_idle;
  } capture;
} front_order;

// All need the communicator's context to be current.
nccl_result front_open_order(front_order *order, bool spans_graphs);
void front_close_order(front_order *order);
nccl_result front_order_before_call(front_order *order, CUstream stream, bool *is_captured);
nccl_result front_order_after_call(front_order *order, CUstream stream, bool is_captured);

#endif  // ALLSUM_NCCL_SHIM_ORDER_H
