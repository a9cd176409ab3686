// Pull: each rank's input lies dense at `sources[rank]`, where its peers load it.
//
// Input that the kernel stages alternates between two buffers, and a barrier publishes it. Input
// that was there before the kernel (copy engine, zero copy) is published by the header. Its address
// is fixed, so the launch does not end before a barrier shows that the peers have read it.
//
// A barrier joins a block with its peer blocks. Flags count the block's barriers, and a peer block
// is at most one ahead, so they need no reset and may wrap.
#pragma once

#include "csrc/kernels/exchange/compression.cuh"
#include "csrc/kernels/exchange/reduction.cuh"
#include "csrc/kernels/prologue/prologue.cuh"

enum class Barrier {
  kStoresDone,  // peers may then load what this block stored
  kLoadsDone,   // this block has used what it loaded, so peers may overwrite it
};

ALLSUM_DEVICE uint32_t *flags_on(allsum_control *control) { return control->flags[block_index()]; }

// This rank's own flag keeps the count between launches.
ALLSUM_DEVICE uint32_t barriers_so_far(const Args &args, const Launch &launch) {
  return has_peer(launch) ? load_weak(flags_on(args.local) + args.rank) : 0;
}

// Only the threads that poll a peer wait here, which is enough if the launch ends next.
template <Barrier Kind>
ALLSUM_DEVICE void signal_and_wait(const Args &args, Launch &launch, uint32_t &barriers) {
  launch.failed = sync_block_or(launch.failed);
  if (has_peer(launch) && !launch.failed) {
    barriers++;
    uint32_t *theirs = flags_on(control_of(args, launch.peer)) + args.rank;
    // The release covers the whole block's stores, through the sync above. The peer's acquire below
    // and the sync after it put them before every load of the peer block.
    if (Kind == Barrier::kStoresDone) store_release_sys(theirs, barriers);
    if (Kind == Barrier::kLoadsDone) store_relaxed_sys(theirs, barriers);
    uint32_t *flags = flags_on(args.control);
    bool keeps_count = launch.peer == (args.rank == 0 ? 1 : 0);
    if (keeps_count) store_weak(flags_on(args.local) + args.rank, barriers);
    Wait wait = {};
    uint32_t reached = 0;
    do {
      peek_header(args, launch);
      reached = Kind == Barrier::kStoresDone ? load_acquire_sys(flags + launch.peer)
                                             : load_relaxed_sys(flags + launch.peer);
    } while (static_cast<int32_t>(reached - barriers) < 0 &&
             keep_waiting(args, launch, wait, launch.peer));
  }
}

template <Barrier Kind>
ALLSUM_DEVICE void peer_barrier(const Args &args, Launch &launch, uint32_t &barriers) {
  signal_and_wait<Kind>(args, launch, barriers);
  launch.failed = sync_block_or(launch.failed);
}

ALLSUM_DEVICE bool stages_input(const Args &args) { return args.features & ALLSUM_FEATURE_STAGE; }

// Where this launch's buffer begins, in any workspace.
ALLSUM_DEVICE uint32_t buffer_start(const Args &args, const Launch &launch) {
  return args.buffer_offset + buffer_shift(args, launch);
}

// A source that is staged alternates with the epoch. This rank's own need not be one.
ALLSUM_DEVICE const char *source_of(const Args &args, const Launch &launch, uint32_t rank) {
  return args.sources[rank] + (has_bit(args.staged_sources, rank) ? buffer_shift(args, launch) : 0);
}

// Stores a tile in this rank's workspace, from `offset` on.
template <class K>
ALLSUM_DEVICE void stage(const Args &args, uint32_t offset, Tile tile,
                         const typename K::Fragment &fragment) {
  FOR_EACH(p, K::kDepth) {
    if (has_packet(tile, p)) store_wire<K>(args, args.control, offset, tile.wire, p, fragment[p]);
  }
}

// A packet at a time, which leaves the registers to the experts' rows.
template <class K>
ALLSUM_DEVICE void stage_experts(const Args &args, Launch &launch, Tile tile) {
  Experts experts = look_up_experts<typename K::T>(args, tile, 0);
  ALLSUM_UNROLL_BY(1)
  for (int p = 0; p < K::kDepth; p++) {
    Packet packet = combine_experts<K>(args, launch, tile, p, experts);
    if (!has_packet(unless_failed(launch, tile), p)) continue;
    store_wire<K>(args, args.control, buffer_start(args, launch), tile.wire, p, packet);
  }
}

template <class K>
ALLSUM_DEVICE void stage_input(const Args &args, Launch &launch) {
  Tile tile = first_tile(args, K::kDepth);
  do {
    if constexpr (kMayHave<K, ALLSUM_FEATURE_MOE>) {
      if (has_feature<K>(args, ALLSUM_FEATURE_MOE)) {
        stage_experts<K>(args, launch, tile);
        continue;
      }
    }
    typename K::Fragment own;
    load<K>(args, tile_ref(args.input, tile), own);
    stage<K>(args, buffer_start(args, launch), unless_failed(launch, tile), own);
  } while (advance(args, tile));
}

// Call after staging. Returns once the peers' sources can be loaded.
ALLSUM_DEVICE void publish_input(const Args &args, Launch &launch, uint32_t &barriers) {
  send_header(args, launch);
  trigger_pdl_if_early(args);
  check_overlap(args, launch);
  if (stages_input(args)) {
    peer_barrier<Barrier::kStoresDone>(args, launch, barriers);
  } else {
    await_headers(args, launch);
  }
}

template <class K>
ALLSUM_DEVICE bool is_rank(const Args &args, uint32_t rank) {
  return K::kRanks == 2 || rank < args.ranks;
}

// Other kernels take `staged_sources` to be all or none, which saves them an add for each.
template <class K>
constexpr bool kSourcesDiffer = K::kParts || K::kFallback;

// How many packets pull_sums has registers for.
template <class K>
constexpr int kPullCount = K::kFallback ? 1 : 8 / K::kGroup;

// Reduces each wanted packet over the sources, with all loads of a group of ranks in flight.
template <class K, int Count>
ALLSUM_DEVICE void pull_sums(const Args &args, const Launch &launch, const uint32_t (&wires)[Count],
                             const bool (&wanted)[Count], Packet *sums) {
  using T = typename K::T;
  uint32_t shift = stages_input(args) && !kSourcesDiffer<K> ? buffer_shift(args, launch) : 0;
  Lanes<T> totals[Count] = {};
  ALLSUM_UNROLL_BY(1)
  for (uint32_t first = 0; first < rank_bound<K>(args); first += K::kGroup) {
    Packet terms[Count][K::kGroup];
    FOR_EACH(i, Count) {
      FOR_EACH(k, K::kGroup) {
        terms[i][k] = minus_zeros<T>();
        if (!wanted[i] || !is_rank<K>(args, first + k)) continue;
        terms[i][k] = load_wire<K>(
            args, kSourcesDiffer<K> ? source_of(args, launch, first + k) : args.sources[first + k],
            shift, wires[i], 0);
      }
    }
    FOR_EACH(i, Count) {
      if constexpr (K::kRanks == 2) {
        sums[i] = add<T>(terms[i][0], terms[i][1]);
      } else {
        expand_all<K>(args, terms[i], wanted[i] ? ((1U << args.ranks) - 1) >> first : 0);
        accumulate<K>(args, totals[i], terms[i], first);
      }
    }
  }
  if constexpr (K::kRanks > 2) FOR_EACH(i, Count) sums[i] = result_of<K>(args, totals[i]);
}

template <class K>
ALLSUM_DEVICE void pull_tile(const Args &args, const Launch &launch, Tile tile,
                             typename K::Fragment &sum) {
  constexpr int kCount = kPullCount<K> < K::kDepth ? kPullCount<K> : K::kDepth;
  auto pull_from = [&](int p, Packet *sums) {
    uint32_t wires[kCount];
    bool wanted[kCount];
    FOR_EACH(i, kCount) {
      wires[i] = tile.wire + (p + i) * kWarp;
      wanted[i] = has_packet(tile, p + i);
    }
    pull_sums<K>(args, launch, wires, wanted, sums);
  };
  if constexpr (K::kFallback) {
    transform_rolled(sum, [&](int p, Packet result) {
      pull_from(p, &result);
      return round_trip<K>(args, result);
    });
  } else {
    FOR_EACH(step, K::kDepth / kCount) pull_from(step * kCount, &sum[step * kCount]);
  }
}
