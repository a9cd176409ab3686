// Planning: a pure function of values that all ranks share, so all launch the same grids.
#ifndef ALLSUM_COMM_PLAN_H
#define ALLSUM_COMM_PLAN_H

#include "csrc/comm/kernels.h"
#include "csrc/comm/tuning.h"

// What the ranks agreed on at init.
typedef struct {
  int ranks;
  uint64_t variants[ALLSUM_EXCHANGES];  // a bit per entry of allsum_variants that serves `ranks`
  int blocks[ALLSUM_CLUSTER_SIZES];  // full blocks that a launch may have, by log2 of the cluster
  allsum_regions regions;
  allsum_tuning tuning;
} allsum_terms;

// What the ranks must agree on about a call's largest tensor. Without a norm it is a single token.
typedef struct {
  allsum_method method;
  uint64_t tokens;
  uint64_t token_bytes;
  uint64_t part_bytes;  // if the collective fixes its parts
  bool by_parts;
  bool norm;
  bool lacks_copy_engine;
  bool spans_nodes;
  bool shared_input;   // dense, whole packets in a buffer that the peers have mapped
  bool shared_output;  // likewise
  bool in_place;       // the shared input is overwritten
} allsum_request;

typedef struct {
  int variant;
  uint32_t cluster;   // blocks along x
  uint32_t clusters;  // along y
  uint32_t warps;     // along x in a block
  uint32_t teams;     // along y in a block
} allsum_grid;

typedef struct {
  allsum_method method;
  bool zero_copy;
  bool writes_sinks;
  allsum_grid grid;
  uint32_t row_bytes;
  uint64_t bytes;        // of the message, or of a whole part
  uint64_t total_bytes;  // of all parts
  uint64_t chunk_bytes;  // of each launch but the last
} allsum_route;

// The request must not be empty. Fails only if the workspace cannot hold one token of a norm.
allsum_status allsum_plan_route(const allsum_terms *terms, const allsum_request *request,
                                allsum_route *route);

// The grid for `rows` rows of `slices` each, with no clusters if none fits, and that for `slices`
// in rows of any length.
allsum_grid allsum_grid_for_rows(const allsum_terms *terms, allsum_exchange exchange, uint32_t rows,
                                 uint32_t slices);
allsum_grid allsum_grid_for_slices(const allsum_terms *terms, allsum_exchange exchange,
                                   uint32_t slices);

static inline uint64_t allsum_min(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t allsum_ceil_div(uint64_t a, uint64_t b) { return (a + b - 1) / b; }

#endif  // ALLSUM_COMM_PLAN_H
