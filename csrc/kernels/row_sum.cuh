// Sums one float per packet over a row, in a balanced tree of neighbours. The tree is the same for
// every launch shape, and so are the bits: a warp covers an aligned subtree, and what is missing
// counts as 0.
//
// Warps meet in shared memory. Two sets of partial sums alternate: a warp can start sum n + 2 only
// after every warp has sent its part of n + 1, and so has read all of n.
#pragma once

#include "csrc/kernels/tile.cuh"

// A cluster holds one team, and a block without one up to ALLSUM_BLOCK_TEAMS.
constexpr uint32_t kPartials = ALLSUM_BLOCK_WARPS * ALLSUM_CLUSTER_BLOCKS;
static_assert(ALLSUM_BLOCK_TEAMS <= ALLSUM_CLUSTER_BLOCKS, "every team needs room for its warps");

struct alignas(16) RowSumShared {
  float partials[2][kPartials];
  uint64_t mbarriers[2];
};

// Neighbouring partials, which one lane sums alone. The usual rows need no second lane.
template <class K>
struct alignas(16) Run {
  static constexpr int kLength = K::kDepth < 4 ? 16 / K::kDepth : 4;
  float partial[kLength];
};

template <class K>
struct RowSum {
  float *own;  // this warp's partial; like the next two, for even turns
  const Run<K> *run;
  uint64_t *mbarrier;
  uint32_t lanes;  // that share the runs
  uint32_t turn;
};

// Touches no global memory, so it may run before the PDL wait.
template <class K>
ALLSUM_DEVICE RowSum<K> prepare_row_sum(const Args &args) {
  RowSumShared &shared = shared_memory<RowSumShared>();
  if (in_cluster()) {
    if (threadIdx.x == 0) FOR_EACH(set, 2) mbarrier_init_cluster(&shared.mbarriers[set]);
    cluster_arrive_relaxed();
  }
  uint32_t lanes = 1;
  while (lanes * Run<K>::kLength < args.norm.warps) lanes *= 2;
  float *partials = &shared.partials[0][threadIdx.y * ALLSUM_BLOCK_WARPS];
  ALLSUM_UNROLL_BY(1)
  for (uint32_t i = args.norm.warps + threadIdx.x; i < lanes * Run<K>::kLength; i += blockDim.x) {
    partials[i] = partials[kPartials + i] = 0;
  }
  RowSum<K> sum = {hold_shared(partials + warp_in_team()),
                   hold_shared(reinterpret_cast<Run<K> *>(partials) + (threadIdx.x & (lanes - 1))),
                   hold_shared(shared.mbarriers), lanes, 0};
  if (in_cluster()) {
    sync_block();  // the zeros; without a cluster, the team's own barrier orders them
    cluster_wait();
  }
  return sum;
}

template <int Count>
ALLSUM_DEVICE float tree_sum(const float *values) {
  if constexpr (Count == 1) {
    return values[0];
  } else {
    return add_rn(tree_sum<Count / 2>(values), tree_sum<Count / 2>(values + Count / 2));
  }
}

// Sends this warp's part to every block of the team.
template <class K>
ALLSUM_DEVICE void start_row_sum(const RowSum<K> &sum, float (&values)[K::kDepth]) {
  FOR_EACH(level, 5) {
    FOR_EACH(p, K::kDepth) values[p] = add_rn(values[p], shuffle_xor(values[p], 1 << level));
  }
  float partial = tree_sum<K::kDepth>(values);
  float *own = sum.own + sum.turn % 2 * kPartials;
  if (lane_index() >= gridDim.x) return;
  if (in_cluster()) {
    store_async_cluster(lane_index(), own, partial, sum.mbarrier + sum.turn % 2);
  } else {
    *own = partial;
  }
}

template <class K>
ALLSUM_DEVICE float finish_row_sum(const Args &args, RowSum<K> &sum) {
  uint32_t set = sum.turn % 2;
  if (in_cluster()) {
    if (threadIdx.x == 0)
      mbarrier_arrive_expect(sum.mbarrier + set, args.norm.warps * sizeof(float));
    mbarrier_wait(sum.mbarrier + set, sum.turn / 2 % 2);
  } else {
    sync_warps(1 + threadIdx.y, blockDim.x);
  }
  sum.turn++;
  Run<K> run = sum.run[set * (kPartials / Run<K>::kLength)];
  float total = tree_sum<Run<K>::kLength>(run.partial);
  ALLSUM_UNROLL_BY(1)
  for (uint32_t distance = 1; distance < sum.lanes; distance *= 2) {
    total = add_rn(total, shuffle_xor(total, static_cast<int>(distance)));
  }
  return total;
}
