// Two-shot pull: owners sum their slices into their own buffer, and after a barrier everyone loads the
// sums from there. That barrier also shows that the sources have been read; see pull.cuh.
//
// If the outputs are shared too, owners store their sums straight to them, and the barrier is the end.
// That is safe in place: one thread loads a packet from all ranks before it overwrites any.
#include "csrc/kernels/define.cuh"
#include "csrc/kernels/pull.cuh"

ALLSUM_DEVICE bool writes_sinks(const Args &args) { return args.steps & ALLSUM_DO_WRITE_SINKS; }

template <class K>
ALLSUM_DEVICE void store_sum(const Args &args, const Launch &launch, uint32_t wire, Packet sum) {
  if (!writes_sinks(args)) {
    store_weak(packet_at(args.control, buffer_offset(args, launch) + wire * kPacketBytes), sum);
    return;
  }
  FOR_EACH(rank, K::kRanks) {
    if (static_cast<uint32_t>(rank) >= args.ranks) break;
    store_weak(packet_at(args.sinks[rank], wire * kPacketBytes), sum);
  }
}

// The `nth` packet that this thread meets, as a tile of its own.
template <class K>
ALLSUM_DEVICE Tile nth_packet(const Args &args, uint32_t nth) {
  Tile first = first_tile(args, K::kDepth);
  return tile_at(args, first.row + nth / K::kDepth * team_count(), first.column + nth % K::kDepth * kWarp);
}

template <class K>
ALLSUM_DEVICE void reduce_owned(const Args &args, const Launch &launch, uint32_t nth) {
  constexpr int kCount = kPullCount<K>;
  while (!launch.failed && nth_packet<K>(args, nth).row < args.rows) {
    uint32_t wires[kCount];
    uint32_t offsets[kCount];
    bool wanted[kCount];
    FOR_EACH(i, kCount) {
      Tile tile = nth_packet<K>(args, nth);
      wires[i] = tile.wire;
      offsets[i] = source_offset(args, launch, tile.wire);
      wanted[i] = has_packet(tile, 0);
      nth += args.ranks;
    }
    Packet sums[kCount];
    pull_sums<K>(args, offsets, wanted, sums);
    FOR_EACH(i, kCount) {
      if (wanted[i]) store_sum<K>(args, launch, wires[i], sums[i]);
    }
  }
}

// Advances `owner` past the tile.
template <class K>
ALLSUM_DEVICE void gather(const Args &args, const Launch &launch, Tile tile, uint32_t &owner,
                          typename K::Batch &sum) {
  uint32_t offset = buffer_offset(args, launch) + tile.wire * kPacketBytes;
  FOR_EACH(p, K::kDepth) {
    const Packet *from = packet_at(args.workspaces[owner], offset) + p * kWarp;
    sum[p] = {};
    if (has_packet(tile, p)) sum[p] = load_weak(from);
    owner = next_owner(args, owner);
  }
}

template <class K, class Epilogue>
ALLSUM_DEVICE void pull_two_shot(const Args &args) {
  Epilogue epilogue;
  prepare(epilogue);
  uint32_t owner = first_owner(args, K::kDepth);
  Launch launch = begin_launch(args);
  uint32_t barriers = barriers_so_far(args, launch);
  publish_input<K>(args, launch, barriers);
  reduce_owned<K>(args, launch, slices_until_mine(args, owner));
  meet_twins<Barrier::kStoresDone>(args, launch, barriers);
  if (!writes_sinks(args)) {
    Tile tile = first_tile(args, K::kDepth);
    do {
      typename K::Batch sum;
      gather<K>(args, launch, unless_failed(launch, tile), owner, sum);
      fetch(epilogue, args, tile);
      apply(epilogue, args, launch, tile, sum);
    } while (advance(args, tile));
  }
  close_launch(args, launch, K::kDepth);
}

ALLSUM_PULL_TWO_SHOT_VARIANTS(ALLSUM_DEFINE_VARIANT)
ALLSUM_WIDE_VARIANT(ALLSUM_DEFINE_WIDE, pull_two_shot)
