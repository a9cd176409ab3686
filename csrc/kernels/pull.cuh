// Pull: each rank's input lies dense at `sources[rank]`, where its peers load it.
//
// Input that the kernel stages alternates between two buffers, and a barrier publishes it. Input that
// was there before the kernel (copy engine, zero copy) is published by the header. Its address is
// fixed, so the launch does not end before a barrier shows that the peers have read it.
//
// A barrier joins a block with its twins. Flags count the block's barriers, and a twin is at most one
// ahead, so they need no reset and may wrap.
#pragma once

#include "csrc/kernels/dtypes.cuh"
#include "csrc/kernels/launch.cuh"

enum class Barrier {
  kStoresDone,  // the twins may then load what this block stored
  kLoadsDone,   // this block has used what it loaded, so the twins may overwrite it
};

ALLSUM_DEVICE uint32_t *flags_on(allsum_control *control) { return control->flags[block_index()]; }

// This rank's own flag keeps the count between launches.
ALLSUM_DEVICE uint32_t barriers_so_far(const Args &args) {
  return watches_peer(args) ? load_weak(flags_on(args.control) + args.rank) : 0;
}

template <Barrier Kind>
ALLSUM_DEVICE void meet_twins(const Args &args, Launch &launch, uint32_t &barriers) {
  sync_block();
  if (watches_peer(args) && !launch.failed) {
    barriers++;
    uint32_t *theirs = flags_on(control_of(args, threadIdx.x)) + args.rank;
    // The release covers the whole block's stores, through the sync above. The twin's acquire below
    // and the sync after it put them before every load of the twin's block.
    if (Kind == Barrier::kStoresDone) store_release_sys(theirs, barriers);
    if (Kind == Barrier::kLoadsDone) store_relaxed_sys(theirs, barriers);
    uint32_t *flags = flags_on(args.control);
    if (threadIdx.x == (args.rank == 0 ? 1 : 0)) store_weak(flags + args.rank, barriers);
    if (launch.header != own_header(args, launch)) peek_header(args, launch);
    Wait wait = {};
    while (static_cast<int32_t>(load_acquire_sys(flags + threadIdx.x) - barriers) < 0 &&
           keep_waiting(args, launch, wait, threadIdx.x)) {
    }
  }
  launch.failed = sync_block_or(launch.failed);
}

ALLSUM_DEVICE bool stages_input(const Args &args) { return args.steps & ALLSUM_DO_STAGE; }

ALLSUM_DEVICE uint32_t dense_offset(const Args &args, Tile tile) {
  return (tile.row * args.row_packets + tile.column) * kPacketBytes;
}

ALLSUM_DEVICE uint32_t source_offset(const Args &args, const Launch &launch, Tile tile) {
  return dense_offset(args, tile) +
         (stages_input(args) ? parity_of(launch.epoch) * args.buffer_bytes : 0);
}

ALLSUM_DEVICE Packet *packet_at(char *base, uint32_t offset) {
  return reinterpret_cast<Packet *>(base + offset);
}

// Opens the launch, and returns once the peers' sources can be loaded.
template <int Depth>
ALLSUM_DEVICE void publish_input(const Args &args, Launch &launch, uint32_t &barriers) {
  if (!stages_input(args)) {
    open_launch(args, launch);
    await_headers(args, launch);
    return;
  }
  Tile tile = first_tile(args, Depth);
  do {
    Batch<Depth> own = load<Depth>(args, args.input, tile);
    if (tile.row == team_index()) open_launch(args, launch);
    Packet *staged = packet_at(args.sources[args.rank], source_offset(args, launch, tile));
    FOR_EACH_PACKET(p, Depth) {
      if (has_packet(unless_failed(launch, tile), p)) store_weak(staged + p * kWarp, own.packet[p]);
    }
  } while (advance(args, tile));
  meet_twins<Barrier::kStoresDone>(args, launch, barriers);
}

// Sums each wanted packet over all ranks' sources, with all loads of a group of ranks in flight.
template <class T, int Ranks, int Count>
ALLSUM_DEVICE void pull_sums(const Args &args, const uint32_t (&offsets)[Count],
                             const bool (&wanted)[Count], Packet *sums) {
  Floats<T> totals[Count];
  ALLSUM_UNROLL
  for (uint32_t first = 0; first < Ranks; first += kGroup<Ranks>) {
    Packet terms[Count][kGroup<Ranks>] = {};
    ALLSUM_UNROLL
    for (int i = 0; i < Count; i++) {
      ALLSUM_UNROLL
      for (uint32_t k = 0; k < kGroup<Ranks>; k++) {
        if (!wanted[i] || (Ranks != 2 && first + k >= args.ranks)) continue;
        terms[i][k] = load_weak(packet_at(args.sources[first + k], offsets[i]));
      }
    }
    ALLSUM_UNROLL
    for (int i = 0; i < Count; i++) {
      if constexpr (Ranks == 2) {
        sums[i] = add<T>(terms[i][0], terms[i][1]);
      } else {
        accumulate(totals[i], terms[i], first, args.ranks);
        sums[i] = pack(totals[i]);
      }
    }
  }
}

// How many packets pull_sums has registers for.
template <int Ranks>
constexpr int kPullCount = 8 / kGroup<Ranks>;
