// One-shot push: store each packet in this rank's slot on every peer, then sum one's own inbox.
// push.cuh says why the slots can be reused.
#include "csrc/kernels/epilogue.cuh"
#include "csrc/kernels/push.cuh"

template <int Ranks, int Depth>
ALLSUM_DEVICE void send_to_all(const Args &args, Tile tile, uint32_t inbox, Batch<Depth> &own) {
  uint32_t slot = inbox + args.rank * ALLSUM_SLICE_BYTES;
  FOR_EACH_PACKET(p, Depth) {
    own.packet[p] = sendable(own.packet[p]);
    ALLSUM_UNROLL
    for (uint32_t rank = 0; rank < Ranks; rank++) {
      if (!is_peer(args, rank) || !has_packet(tile, p)) continue;
      store_relaxed_sys(slot_at(args.workspaces[rank], slot, 0) + p * inbox_pitch<Ranks>(args),
                        own.packet[p]);
    }
  }
}

template <class T, int Ranks, int Depth>
ALLSUM_DEVICE void add_peers(const Args &args, Launch &launch, Tile tile, const Packet *inbox,
                             Batch<Depth> &sum) {
  uint32_t pitch = inbox_pitch<Ranks>(args);
  if constexpr (Ranks == 2) {
    // With one peer the order is immaterial, and the whole tile can be in flight.
    Batch<Depth> theirs = {};
    receive(args, launch, theirs.packet, inbox + (1 - args.rank) * kWarp, pitch,
            packet_mask<Depth>(tile));
    add_to<T>(sum, theirs);
  } else {
    FOR_EACH_PACKET(p, Depth) {
      if (!has_packet(tile, p)) break;
      sum.packet[p] = receive_sum<T, Ranks>(args, launch, inbox + p * pitch, sum.packet[p]);
    }
  }
}

template <class T, int Ranks, int Depth, class Epilogue>
ALLSUM_DEVICE void push_one_shot(const Args &args) {
  Epilogue epilogue;
  prepare(epilogue);
  Tile tile = first_tile(args, Depth);
  Launch launch = begin_launch(args);
  do {
    Batch<Depth> sum = load<Depth>(args, args.input, tile);
    fetch(epilogue, args, tile);
    if (tile.row == team_index()) open_launch(args, launch);

    Tile exchanged = unless_failed(launch, tile);
    uint32_t offset = inbox_offset<Ranks>(args, launch, tile);
    Packet *inbox = slot_at(args.control, offset, 0);
    send_to_all<Ranks>(args, exchanged, offset, sum);
    add_peers<T, Ranks>(args, launch, exchanged, inbox, sum);
    FOR_EACH_PACKET(p, Depth) {
      if (has_packet(tile, p)) empty_peer_slots<Ranks>(args, inbox + p * inbox_pitch<Ranks>(args));
    }
    apply(epilogue, args, launch, tile, sum);
  } while (advance(args, tile));
  close_launch(args, launch, Depth);
}

ALLSUM_PUSH_ONE_SHOT_VARIANTS(ALLSUM_DEFINE_VARIANT)
ALLSUM_WIDE_VARIANT(ALLSUM_DEFINE_NORM, push_one_shot)
