// Two-shot pull: owners sum their slices into their own buffer, and after a barrier everyone loads the
// sums from there. That barrier also shows that the sources have been read; see pull.cuh.
//
// If the outputs are shared too, owners store their sums straight to them, and the barrier is the end.
// That is safe in place: one thread loads a packet from all ranks before it overwrites any.
#include "csrc/kernels/epilogue.cuh"
#include "csrc/kernels/pull.cuh"

ALLSUM_DEVICE bool writes_sinks(const Args &args) { return args.steps & ALLSUM_DO_WRITE_SINKS; }

template <int Ranks>
ALLSUM_DEVICE void store_sum(const Args &args, const Launch &launch, uint32_t offset, Packet sum) {
  if (!writes_sinks(args)) {
    store_weak(packet_at(args.workspaces[args.rank], buffer_offset(args, launch) + offset), sum);
    return;
  }
  ALLSUM_UNROLL
  for (uint32_t rank = 0; rank < Ranks; rank++) {
    if (rank < args.ranks) store_weak(packet_at(args.sinks[rank], offset), sum);
  }
}

// The `nth` packet that this thread meets, as a tile of its own.
template <int Depth>
ALLSUM_DEVICE Tile nth_packet(const Args &args, uint32_t nth) {
  Tile first = first_tile(args, Depth);
  return tile_at(args, first.row + nth / Depth * team_count(), first.column + nth % Depth * kWarp);
}

template <class T, int Ranks, int Depth>
ALLSUM_DEVICE void reduce_owned(const Args &args, const Launch &launch) {
  constexpr int kCount = kPullCount<Ranks>;
  uint32_t nth = slices_until_mine(args, first_owner(args, Depth));
  while (!launch.failed && nth_packet<Depth>(args, nth).row < args.rows) {
    Tile tiles[kCount];
    uint32_t offsets[kCount];
    bool wanted[kCount];
    FOR_EACH_PACKET(i, kCount) {
      tiles[i] = nth_packet<Depth>(args, nth);
      offsets[i] = source_offset(args, launch, tiles[i]);
      wanted[i] = has_packet(tiles[i], 0);
      nth += args.ranks;
    }
    Packet sums[kCount];
    pull_sums<T, Ranks>(args, offsets, wanted, sums);
    FOR_EACH_PACKET(i, kCount) {
      if (wanted[i]) store_sum<Ranks>(args, launch, dense_offset(args, tiles[i]), sums[i]);
    }
  }
}

// Advances `owner` past the tile.
template <int Depth>
ALLSUM_DEVICE Batch<Depth> gather(const Args &args, const Launch &launch, Tile tile,
                                  uint32_t &owner) {
  Batch<Depth> sum = {};
  uint32_t offset = buffer_offset(args, launch) + dense_offset(args, tile);
  FOR_EACH_PACKET(p, Depth) {
    const Packet *from = packet_at(args.workspaces[owner], offset) + p * kWarp;
    if (has_packet(unless_failed(launch, tile), p)) sum.packet[p] = load_weak(from);
    owner = next_owner(args, owner);
  }
  return sum;
}

template <class T, int Ranks, int Depth, class Epilogue>
ALLSUM_DEVICE void pull_two_shot(const Args &args) {
  Epilogue epilogue;
  prepare(epilogue);
  Launch launch = begin_launch(args);
  uint32_t barriers = barriers_so_far(args);
  publish_input<Depth>(args, launch, barriers);
  reduce_owned<T, Ranks, Depth>(args, launch);
  meet_twins<Barrier::kStoresDone>(args, launch, barriers);
  if (!writes_sinks(args)) {
    Tile tile = first_tile(args, Depth);
    uint32_t owner = first_owner(args, Depth);
    do {
      fetch(epilogue, args, tile);
      apply(epilogue, args, launch, tile, gather<Depth>(args, launch, tile, owner));
    } while (advance(args, tile));
  }
  close_launch(args, launch, Depth);
}

ALLSUM_PULL_TWO_SHOT_VARIANTS(ALLSUM_DEFINE_VARIANT)
ALLSUM_WIDE_VARIANT(ALLSUM_DEFINE_NORM, pull_two_shot)
