// Runs a communicator's calls one at a time, in the order in which the host issues them.
//
// One event, `idle`, stands for the latest call. An eager call waits for it and records it. So does
// a graph, with one node before its first call and one after its last. Within a graph, each call
// depends on the one before. No node comes between two kernels, so PDL edges are kept.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "csrc/base/driver.h"

// The communicator's calls in one captured graph.
typedef struct allsum_capture {
  struct allsum_capture *next;
  cuuint64_t id;
  CUgraph graph;
  CUstream stream;        // of the latest call
  CUgraphNode last_node;  // of that call, or before any the one that waits for `idle`
  CUgraphNode records_idle;
  bool is_tracked;      // so that `is_gone` will be set
  uint64_t buffers;     // that its calls use; see allsum_buffer_bit
  atomic_bool is_gone;  // CUDA has destroyed the graph, and every copy and executable of it
} allsum_capture;

typedef struct {
  bool spans_graphs;  // or else the caller orders replays
  bool has_captured;
  CUevent idle;
  unsigned long long eager_stream;  // the id of the stream that last recorded it
  allsum_capture *captures;
} allsum_order;

// Around the work of each call, with the context current. `*capture` is NULL for an eager one.
allsum_status allsum_order_before_call(allsum_order *order, CUstream stream,
                                       allsum_capture **capture);
allsum_status allsum_order_after_call(allsum_order *order, CUstream stream,
                                      allsum_capture *capture);

// Keeps the capture in `captures` for as long as its graph can be replayed. That costs each replay
// some microseconds.
allsum_status allsum_order_track(allsum_capture *capture);

// Drops the captures that are gone, and all but the `recent` newest of those that are not tracked.
void allsum_order_prune(allsum_order *order, int recent);
