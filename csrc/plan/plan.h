// Planning: a pure function of values that all ranks share, so all launch the same grids.
#pragma once

#include "csrc/plan/variants.h"
#include "csrc/tuning/rules.h"

// What the ranks agreed on at init.
typedef struct {
  int ranks;
  uint64_t variants[ALLSUM_EXCHANGES];  // a bit per entry of allsum_variants that serves `ranks`
  int blocks[ALLSUM_CLUSTER_SIZES];  // full blocks that a launch may have, by log2 of the cluster
  allsum_regions regions;
  allsum_tuning tuning;
} allsum_comm_params;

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
  bool writes_peer_outputs;
  allsum_grid grid;
  uint32_t row_bytes;
  uint64_t bytes;        // of the message, or of a whole part
  uint64_t total_bytes;  // of all parts
  uint64_t chunk_bytes;  // of each launch but the last
} allsum_launch_plan;

// The request must not be empty. Fails only if the workspace cannot hold one token of a norm.
allsum_status allsum_plan_launches(const allsum_comm_params *params, const allsum_request *request,
                                   allsum_launch_plan *plan);

// The grid for `rows` rows of `slices` each, with no clusters if none fits, and that for `slices`
// in rows of any length.
allsum_grid allsum_grid_for_rows(const allsum_comm_params *params, allsum_exchange exchange,
                                 uint32_t rows, uint32_t slices);
allsum_grid allsum_grid_for_slices(const allsum_comm_params *params, allsum_exchange exchange,
                                   uint32_t slices);
