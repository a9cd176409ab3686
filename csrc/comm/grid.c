// Shapes a launch: first as few rounds of the grid as can be, since each costs a trip over the
// link; then as little work per thread and per block as can be.
#include "csrc/comm/plan.h"

// A block with fewer warps saves less time than it takes to start.
enum { LEAST_WARPS = 2, LEAST_WARPS_IN_CLUSTER = 4 };

static uint32_t ceil_div(uint32_t a, uint32_t b) { return (a + b - 1) / b; }
static uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }

// Small blocks pack more densely than the full ones that the budget counts.
static uint32_t most_clusters(const allsum_terms *terms, uint32_t cluster, uint32_t warps) {
  if (cluster > ALLSUM_CLUSTER_BLOCKS || warps > ALLSUM_BLOCK_WARPS) return 0;
  uint32_t blocks = (uint32_t)terms->blocks[__builtin_ctz(cluster)] * (ALLSUM_BLOCK_WARPS / warps);
  return least(blocks, (uint32_t)terms->blocks[0]) / cluster;
}

// The densest packing of teams of `warps`; no clusters if a team does not fit.
static allsum_grid pack(const allsum_terms *terms, int variant, uint32_t warps) {
  allsum_grid grid = {.variant = variant, .cluster = 1, .warps = warps, .teams = 1};
  while (grid.warps > ALLSUM_BLOCK_WARPS) {
    grid.cluster *= 2;
    grid.warps = ceil_div(warps, grid.cluster);
  }
  if (grid.cluster == 1) grid.teams = least(ALLSUM_BLOCK_WARPS / warps, ALLSUM_BLOCK_TEAMS);
  grid.clusters = most_clusters(terms, grid.cluster, grid.warps);
  return grid;
}

// Leaves `rows` teams, on as many blocks as will help.
static allsum_grid spread(const allsum_terms *terms, allsum_grid grid, uint32_t rows) {
  grid.clusters = least(grid.clusters, rows);
  grid.teams = ceil_div(rows, grid.clusters);
  grid.clusters = ceil_div(rows, grid.teams);
  while (grid.warps > 3 * LEAST_WARPS_IN_CLUSTER / 2 &&
         rows <= most_clusters(terms, 2 * grid.cluster, ceil_div(grid.warps, 2))) {
    grid.cluster *= 2;
    grid.warps = ceil_div(grid.warps, 2);
  }
  return grid;
}

allsum_grid allsum_grid_for_rows(const allsum_terms *terms, allsum_exchange exchange, uint32_t rows,
                                 uint32_t slices) {
  allsum_grid best = {0};
  uint32_t best_rounds = UINT32_MAX;
  for (uint64_t rest = terms->variants[exchange]; rest && best_rounds > 1; rest &= rest - 1) {
    int variant = __builtin_ctzll(rest);
    uint32_t depth = (uint32_t)allsum_variants[variant].depth;
    if (depth == ALLSUM_WIDE_DEPTH && best.clusters) break;
    allsum_grid grid = pack(terms, variant, ceil_div(slices, depth));
    uint32_t rounds = grid.clusters ? ceil_div(rows, grid.clusters * grid.teams) : UINT32_MAX;
    if (rounds < best_rounds) {
      best = grid;
      best_rounds = rounds;
    }
  }
  return best.clusters == 0 ? best : spread(terms, best, ceil_div(rows, best_rounds));
}

allsum_grid allsum_grid_for_slices(const allsum_terms *terms, allsum_exchange exchange,
                                   uint32_t slices) {
  uint32_t blocks = (uint32_t)terms->blocks[0];
  allsum_grid grid = {.cluster = 1, .teams = 1};
  uint32_t warps = slices;
  for (uint64_t rest = terms->variants[exchange]; rest; rest &= rest - 1) {
    uint32_t depth = (uint32_t)allsum_variants[__builtin_ctzll(rest)].depth;
    if (depth == ALLSUM_WIDE_DEPTH) break;
    grid.variant = __builtin_ctzll(rest);
    warps = ceil_div(slices, depth);
    if (warps <= blocks * ALLSUM_BLOCK_WARPS) break;
  }
  warps = ceil_div(warps, ceil_div(warps, blocks * ALLSUM_BLOCK_WARPS));
  grid.warps = warps > LEAST_WARPS * blocks ? ceil_div(warps, blocks) : least(warps, LEAST_WARPS);
  grid.clusters = ceil_div(warps, grid.warps);
  return grid;
}
