// Pull: each rank's input lies dense at `sources[rank]`, where its peers load it.
//
// Input that the kernel stages alternates between two buffers, and a barrier publishes it. Input
// that was there before the kernel (copy engine, zero copy) is published by the header. Its address
// is fixed, so the launch does not end before a barrier shows that the peers have read it.
//
// A barrier joins a block with its twins. Flags count the block's barriers, and a twin is at most
// one ahead, so they need no reset and may wrap.
#pragma once

#include "csrc/kernels/dtypes.cuh"
#include "csrc/kernels/launch.cuh"

enum class Barrier {
  kStoresDone,  // the twins may then load what this block stored
  kLoadsDone,   // this block has used what it loaded, so the twins may overwrite it
};

ALLSUM_DEVICE uint32_t *flags_on(allsum_control *control) { return control->flags[block_index()]; }

// This rank's own flag keeps the count between launches.
ALLSUM_DEVICE uint32_t barriers_so_far(const Args &args, const Launch &launch) {
  return watches_peer(launch) ? load_weak(flags_on(args.control) + args.rank) : 0;
}

// Only the threads that watch a peer wait here, which is enough if the launch ends next.
template <Barrier Kind>
ALLSUM_DEVICE void trade_flags(const Args &args, Launch &launch, uint32_t &barriers) {
  sync_block();
  if (watches_peer(launch) && !launch.failed) {
    barriers++;
    uint32_t *theirs = flags_on(control_of(args, launch.watched)) + args.rank;
    // The release covers the whole block's stores, through the sync above. The twin's acquire below
    // and the sync after it put them before every load of the twin's block.
    if (Kind == Barrier::kStoresDone) store_release_sys(theirs, barriers);
    if (Kind == Barrier::kLoadsDone) store_relaxed_sys(theirs, barriers);
    uint32_t *flags = flags_on(args.control);
    if (launch.watched == (args.rank == 0 ? 1 : 0)) store_weak(flags + args.rank, barriers);
    Wait wait = {};
    uint32_t reached = 0;
    do {
      peek_header(args, launch);
      reached = Kind == Barrier::kStoresDone ? load_acquire_sys(flags + launch.watched)
                                             : load_relaxed_sys(flags + launch.watched);
    } while (static_cast<int32_t>(reached - barriers) < 0 &&
             keep_waiting(args, launch, wait, launch.watched));
  }
}

template <Barrier Kind>
ALLSUM_DEVICE void meet_twins(const Args &args, Launch &launch, uint32_t &barriers) {
  trade_flags<Kind>(args, launch, barriers);
  launch.failed = sync_block_or(launch.failed);
}

ALLSUM_DEVICE bool stages_input(const Args &args) { return args.steps & ALLSUM_DO_STAGE; }

ALLSUM_DEVICE uint32_t source_offset(const Args &args, const Launch &launch, uint32_t wire) {
  return wire * kPacketBytes + (stages_input(args) ? buffer_shift(args, launch) : 0);
}

template <class K>
ALLSUM_DEVICE void stage_input(const Args &args, const Launch &launch) {
  Tile tile = first_tile(args, K::kDepth);
  do {
    typename K::Batch own;
    load<K>(args, place_in(args.input, tile), own);
    Packet *staged = packet_at(args.sources[args.rank], source_offset(args, launch, tile.wire));
    FOR_EACH(p, K::kDepth) {
      if (has_packet(unless_failed(launch, tile), p)) store_weak(staged + p * kWarp, own[p]);
    }
  } while (advance(args, tile));
}

// Returns once the peers' sources can be loaded.
template <class K>
ALLSUM_DEVICE void publish_input(const Args &args, Launch &launch, uint32_t &barriers) {
  if (stages_input(args)) stage_input<K>(args, launch);
  send_header(args, launch);
  use_spare_time(args, launch);
  if (stages_input(args)) {
    meet_twins<Barrier::kStoresDone>(args, launch, barriers);
  } else {
    await_headers(args, launch);
  }
}

template <class K>
ALLSUM_DEVICE bool is_rank(const Args &args, uint32_t rank) {
  return K::kRanks == 2 || rank < args.ranks;
}

// How many packets pull_sums has registers for.
template <class K>
constexpr int kPullCount = 8 / K::kGroup;

// Sums each wanted packet over all ranks' sources, with all loads of a group of ranks in flight.
template <class K, int Count>
ALLSUM_DEVICE void pull_sums(const Args &args, const uint32_t (&offsets)[Count],
                             const bool (&wanted)[Count], Packet *sums) {
  using T = typename K::T;
  Floats<T> totals[Count] = {};
  ALLSUM_UNROLL_BY(1)
  for (uint32_t first = 0; first < K::kRanks; first += K::kGroup) {
    Packet terms[Count][K::kGroup];
    FOR_EACH(i, Count) {
      FOR_EACH(k, K::kGroup) {
        terms[i][k] = minus_zeros<T>();
        if (!wanted[i] || !is_rank<K>(args, first + k)) continue;
        terms[i][k] = load_weak(packet_at(args.sources[first + k], offsets[i]));
      }
    }
    FOR_EACH(i, Count) {
      if constexpr (K::kRanks == 2) {
        sums[i] = add<T>(terms[i][0], terms[i][1]);
      } else {
        accumulate(totals[i], terms[i], first == 0);
        sums[i] = pack(totals[i]);
      }
    }
  }
}
