// Sums one float per packet over a row, in a balanced tree of neighbours. The tree is the same for every
// launch shape, and so are the bits: a warp covers an aligned subtree, and what is missing counts as 0.
//
// Warps meet in shared memory. Two sets of partial sums alternate: a warp can start sum n + 2 only
// after every warp has sent its part of n + 1, and so has read all of n.
#pragma once

#include "csrc/kernels/tile.cuh"

struct alignas(16) RowSumShared {
  float partials[2][ALLSUM_BLOCK_WARPS * ALLSUM_CLUSTER_BLOCKS];
  uint64_t mbarriers[2];
};

// A cluster holds one team, and a block without one up to ALLSUM_BLOCK_TEAMS.
static_assert(ALLSUM_BLOCK_TEAMS <= ALLSUM_CLUSTER_BLOCKS, "every team needs room for its warps");

ALLSUM_DEVICE bool in_cluster() { return gridDim.x > 1; }

// Touches no global memory, so it may run before the PDL wait.
ALLSUM_DEVICE void prepare_row_sums() {
  if (!in_cluster()) return;
  if (threadIdx.x < 2) mbarrier_init_cluster(&shared_memory<RowSumShared>().mbarriers[threadIdx.x]);
  cluster_arrive_relaxed();
}

template <int Count>
ALLSUM_DEVICE float tree_sum(const float *values) {
  if constexpr (Count == 1) {
    return values[0];
  } else {
    return add_rn(tree_sum<Count / 2>(values), tree_sum<Count / 2>(values + Count / 2));
  }
}

ALLSUM_DEVICE float butterfly_sum(float value) {
  ALLSUM_UNROLL
  for (int distance = 1; distance < static_cast<int>(kWarp); distance *= 2) {
    value = add_rn(value, shuffle_xor(value, distance));
  }
  return value;
}

// Leaves every warp's `partial` in `partials`, in every block of the team.
ALLSUM_DEVICE void share_partials(float *partials, uint32_t warps, float partial, uint32_t turn) {
  if (!in_cluster()) {
    if (lane_index() == 0) partials[warp_in_team()] = partial;
    sync_warps(1 + threadIdx.y, blockDim.x);
    return;
  }
  uint64_t *mbarrier = &shared_memory<RowSumShared>().mbarriers[turn % 2];
  if (turn == 0) cluster_wait();
  if (lane_index() < gridDim.x) {
    store_async_cluster(lane_index(), &partials[warp_in_team()], partial, mbarrier);
  }
  if (threadIdx.x == 0) mbarrier_arrive_expect(mbarrier, warps * sizeof(float));
  mbarrier_wait(mbarrier, turn / 2 % 2);
}

struct alignas(16) EightPartials {
  float value[8];
};

// Each lane sums eight neighbours, and as few shuffles as will do sum the lanes.
ALLSUM_DEVICE float sum_partials(const float *partials, uint32_t count) {
  uint32_t lanes = count <= 8 ? 1 : count <= 16 ? 2 : count <= 32 ? 4 : 16;
  uint32_t first = (lane_index() & (lanes - 1)) * 8;
  EightPartials eight = *reinterpret_cast<const EightPartials *>(partials + first);
  ALLSUM_UNROLL
  for (uint32_t i = 0; i < 8; i++) eight.value[i] = first + i < count ? eight.value[i] : 0.0F;
  float sum = tree_sum<8>(eight.value);
  ALLSUM_UNROLL_BY(1)
  for (uint32_t distance = 1; distance < lanes; distance *= 2) {
    sum = add_rn(sum, shuffle_xor(sum, static_cast<int>(distance)));
  }
  return sum;
}

// The whole team calls this together. `turn` counts its calls, from 0.
template <int Depth>
ALLSUM_DEVICE float row_sum(float (&values)[Depth], uint32_t &turn) {
  FOR_EACH(p, Depth) values[p] = butterfly_sum(values[p]);
  float *partials =
      &shared_memory<RowSumShared>().partials[turn % 2][threadIdx.y * ALLSUM_BLOCK_WARPS];
  uint32_t warps = gridDim.x * blockDim.x / kWarp;
  share_partials(partials, warps, tree_sum<Depth>(values), turn++);
  return sum_partials(partials, warps);
}
