// Chooses a launch's grid. It aims first for the fewest loop iterations, since each costs a trip
// over the link, and then for the least work per thread and per block.
#include "csrc/base/arithmetic.h"
#include "csrc/plan/plan.h"

// A block with fewer warps saves less time than it takes to start.
enum { MIN_WARPS = 2, MIN_WARPS_IN_CLUSTER = 4 };

// Small blocks pack more densely than the full ones that the budget counts.
static uint32_t max_clusters(const allsum_comm_params *params, uint32_t cluster, uint32_t warps) {
  if (cluster > ALLSUM_CLUSTER_BLOCKS || warps > ALLSUM_BLOCK_WARPS) return 0;
  uint32_t blocks = (uint32_t)params->blocks[__builtin_ctz(cluster)] * (ALLSUM_BLOCK_WARPS / warps);
  return MIN(blocks, (uint32_t)params->blocks[0]) / cluster;
}

// The densest packing of teams of `warps`; no clusters if a team does not fit.
static allsum_grid pack(const allsum_comm_params *params, int variant, uint32_t warps) {
  allsum_grid grid = {.variant = variant, .cluster = 1, .warps = warps, .teams = 1};
  while (grid.warps > ALLSUM_BLOCK_WARPS) {
    grid.cluster *= 2;
    grid.warps = CEIL_DIV(warps, grid.cluster);
  }
  if (grid.cluster == 1) grid.teams = MIN(ALLSUM_BLOCK_WARPS / warps, ALLSUM_BLOCK_TEAMS);
  grid.clusters = max_clusters(params, grid.cluster, grid.warps);
  return grid;
}

// Leaves `rows` teams, on as many blocks as will help.
static allsum_grid spread(const allsum_comm_params *params, allsum_grid grid, uint32_t rows) {
  grid.clusters = MIN(grid.clusters, rows);
  grid.teams = CEIL_DIV(rows, grid.clusters);
  grid.clusters = CEIL_DIV(rows, grid.teams);
  while (grid.warps > 3 * MIN_WARPS_IN_CLUSTER / 2 &&
         rows <= max_clusters(params, 2 * grid.cluster, CEIL_DIV(grid.warps, 2))) {
    grid.cluster *= 2;
    grid.warps = CEIL_DIV(grid.warps, 2);
  }
  return grid;
}

allsum_grid allsum_grid_for_rows(const allsum_comm_params *params, allsum_exchange exchange,
                                 uint32_t rows, uint32_t slices) {
  allsum_grid best = {0};
  uint32_t best_rounds = UINT32_MAX;
  for (uint64_t rest = params->variants[exchange]; rest && best_rounds > 1; rest &= rest - 1) {
    int variant = __builtin_ctzll(rest);
    uint32_t depth = (uint32_t)allsum_variants[variant].depth;
    if (depth == ALLSUM_WIDE_DEPTH && best.clusters) break;
    allsum_grid grid = pack(params, variant, CEIL_DIV(slices, depth));
    uint32_t rounds = grid.clusters ? CEIL_DIV(rows, grid.clusters * grid.teams) : UINT32_MAX;
    if (rounds < best_rounds) {
      best = grid;
      best_rounds = rounds;
    }
  }
  return best.clusters == 0 ? best : spread(params, best, CEIL_DIV(rows, best_rounds));
}

allsum_grid allsum_grid_for_slices(const allsum_comm_params *params, allsum_exchange exchange,
                                   uint32_t slices) {
  uint32_t blocks = (uint32_t)params->blocks[0];
  allsum_grid grid = {.cluster = 1, .teams = 1};
  uint32_t warps = slices;
  for (uint64_t rest = params->variants[exchange]; rest; rest &= rest - 1) {
    uint32_t depth = (uint32_t)allsum_variants[__builtin_ctzll(rest)].depth;
    if (depth == ALLSUM_WIDE_DEPTH) break;
    grid.variant = __builtin_ctzll(rest);
    warps = CEIL_DIV(slices, depth);
    if (warps <= blocks * ALLSUM_BLOCK_WARPS) break;
  }
  warps = CEIL_DIV(warps, CEIL_DIV(warps, blocks * ALLSUM_BLOCK_WARPS));
  grid.warps = warps > MIN_WARPS * blocks ? CEIL_DIV(warps, blocks) : MIN(warps, MIN_WARPS);
  grid.clusters = CEIL_DIV(warps, grid.warps);
  return grid;
}
