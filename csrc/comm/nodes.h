// The sum between machines, which the caller's callback makes.
#pragma once

#include "allsum.h"

typedef struct {
  int count;  // 1 until the communicator has joined others
  allsum_sum_nodes_fn sum;
  void *user;
} allsum_nodes;

allsum_status allsum_sum_nodes(const allsum_nodes *nodes, void *shard, size_t count,
                               allsum_dtype dtype, allsum_stream stream);
