// Reduces one float per packet over a row, in a balanced tree of neighbours. The tree is the same
// for every launch shape, and so are the bits: a warp covers an aligned subtree, and what is
// missing counts as 0.
//
// Warps exchange partial results in shared memory. Two sets of partials alternate: a warp can start
// turn n + 2 only after every warp has sent its part of n + 1, and so has read all of n.
#pragma once

#include "csrc/kernels/core/tile.cuh"

// A cluster holds one team, and a block without one up to ALLSUM_BLOCK_TEAMS.
constexpr uint32_t kPartials = ALLSUM_BLOCK_WARPS * ALLSUM_CLUSTER_BLOCKS;
static_assert(ALLSUM_BLOCK_TEAMS <= ALLSUM_CLUSTER_BLOCKS, "every team needs room for its warps");

struct alignas(16) RowShared {
  float partials[2][kPartials];
  uint64_t mbarriers[2];
};

// Neighbouring partials, which one lane reduces alone. The usual rows need no second lane.
template <class K>
struct alignas(16) Partials {
  static constexpr int kLength = K::kDepth < 4 ? 16 / K::kDepth : 4;
  float partial[kLength];
};

template <class K>
struct RowReduction {
  float *own;  // this warp's partial; like the next two, for even turns
  const Partials<K> *partials;
  uint64_t *mbarrier;
  uint32_t lanes;   // that share the partials
  uint32_t blocks;  // of the team
  uint32_t turn;
};

ALLSUM_DEVICE void expect_partials(const Args &args, uint64_t *mbarrier) {
  mbarrier_arrive_expect(mbarrier, args.norm.warps * sizeof(float));
}

// Touches no global memory, so it may run before the PDL wait.
template <class K>
ALLSUM_DEVICE RowReduction<K> init_row_reduction(const Args &args) {
  RowShared &shared = shared_memory<RowShared>();
  if (in_cluster()) {
    if (threadIdx.x == 0) {
      FOR_EACH(set, 2) mbarrier_init_cluster(&shared.mbarriers[set]);
      expect_partials(args, shared.mbarriers);
    }
    cluster_arrive_relaxed();
  }
  uint32_t lanes = 1;
  while (lanes * Partials<K>::kLength < args.norm.warps) lanes *= 2;
  float *partials = &shared.partials[0][threadIdx.y * ALLSUM_BLOCK_WARPS];
  ALLSUM_UNROLL_BY(1)
  for (uint32_t i = args.norm.warps + threadIdx.x; i < lanes * Partials<K>::kLength;
       i += blockDim.x) {
    partials[i] = partials[kPartials + i] = 0;
  }
  RowReduction<K> row = {pin_shared_in_register(partials + warp_in_team()),
                         pin_shared_in_register(reinterpret_cast<Partials<K> *>(partials) +
                                                (threadIdx.x & (lanes - 1))),
                         pin_shared_in_register(shared.mbarriers),
                         lanes,
                         precompute<K>(gridDim.x),
                         0};
  if (in_cluster()) {
    sync_block();  // the zeros; without a cluster, the team's own barrier orders them
    cluster_wait();
  }
  return row;
}

struct Sum {
  ALLSUM_DEVICE float of(float a, float b) { return add_rn(a, b); }
};

// Of magnitudes, compared as bits so that a NaN wins.
struct Largest {
  ALLSUM_DEVICE float of(float a, float b) {
    return float_from_bits(max(bits_from_float(a), bits_from_float(b)));
  }
};

template <class Op, int Count>
ALLSUM_DEVICE float tree(const float *values) {
  if constexpr (Count == 1) {
    return values[0];
  } else {
    return Op::of(tree<Op, Count / 2>(values), tree<Op, Count / 2>(values + Count / 2));
  }
}

// Over each run of `lanes`, a power of two. All 32 take part.
template <class Op>
ALLSUM_DEVICE float butterfly(float value, uint32_t lanes) {
  ALLSUM_UNROLL_BY(1)
  for (uint32_t distance = 1; distance < lanes; distance *= 2) {
    value = Op::of(value, shuffle_xor(value, static_cast<int>(distance)));
  }
  return value;
}

// Sends this warp's part to every block of the team.
template <class Op, class K>
ALLSUM_DEVICE void start_row_reduction(const RowReduction<K> &row, float (&values)[K::kDepth]) {
  FOR_EACH(level, 5) {
    FOR_EACH(p, K::kDepth) values[p] = Op::of(values[p], shuffle_xor(values[p], 1 << level));
  }
  float partial = tree<Op, K::kDepth>(values);
  float *own = row.own + row.turn % 2 * kPartials;
  if (lane_index() >= row.blocks) return;
  if (row.blocks > 1) {
    store_async_cluster(lane_index(), own, partial, row.mbarrier + row.turn % 2);
  } else {
    *own = partial;
  }
}

template <class Op, class K>
ALLSUM_DEVICE float finish_row_reduction(const Args &args, RowReduction<K> &row) {
  uint32_t set = row.turn % 2;
  if (row.blocks > 1) {
    if (row.turn > 0 && threadIdx.x == 0) expect_partials(args, row.mbarrier + set);
    mbarrier_wait(row.mbarrier + set, row.turn / 2 % 2);
  } else {
    sync_warps(1 + threadIdx.y, blockDim.x);
  }
  row.turn++;
  Partials<K> mine = row.partials[set * (kPartials / Partials<K>::kLength)];
  return butterfly<Op>(tree<Op, Partials<K>::kLength>(mine.partial), row.lanes);
}
