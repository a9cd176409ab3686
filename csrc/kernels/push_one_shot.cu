// One-shot push: store each packet in this rank's slot on every peer, then sum one's own inbox.
// push.cuh says why the slots can be reused.
#include "csrc/kernels/define.cuh"
#include "csrc/kernels/push.cuh"

template <class K>
ALLSUM_DEVICE void send_to_all(const Args &args, Tile tile, uint32_t inbox, typename K::Batch &own) {
  uint32_t slot = inbox + args.rank * ALLSUM_SLICE_BYTES;
  FOR_EACH(p, K::kDepth) {
    own[p] = sendable(own[p]);
    uint32_t receivers = has_packet(tile, p) ? args.peers : 0;
    FOR_EACH(rank, K::kRanks) {
      Packet *to = packet_at(args.workspaces[rank], slot) + p * inbox_pitch<K>(args);
      if (has_bit(receivers, rank)) store_relaxed_sys(to, own[p]);
    }
  }
}

// With one peer the order of the sum is immaterial, and the whole tile can be in flight.
template <class K>
ALLSUM_DEVICE void add_only_peer(const Args &args, Launch &launch, Tile tile, Packet *inbox,
                                 typename K::Batch &sum) {
  Packet *slots = inbox + (1 - args.rank) * kWarp;
  uint32_t wanted = 0;
  FOR_EACH(p, K::kDepth) wanted |= has_packet(tile, p) ? 1U << p : 0;
  typename K::Batch theirs = {};
  receive(args, launch, theirs, slots, inbox_pitch<K>(args), wanted);
  add_to<typename K::T>(sum, theirs);
  FOR_EACH(p, K::kDepth) {
    if (has_packet(tile, p)) make_empty(slots + p * inbox_pitch<K>(args));
  }
}

template <class K>
ALLSUM_DEVICE void add_peers(const Args &args, Launch &launch, Tile tile, Packet *inbox,
                             typename K::Batch &sum) {
  FOR_EACH(p, K::kDepth) {
    if (!has_packet(tile, p)) break;
    Packet *slots = inbox + p * inbox_pitch<K>(args);
    sum[p] = receive_sum<K>(args, launch, slots, sum[p]);
    empty_slots<K>(slots, args.peers);
  }
}

template <class K, class Epilogue>
ALLSUM_DEVICE void push_one_shot(const Args &args) {
  Epilogue epilogue;
  prepare(epilogue);
  Tile tile = first_tile(args, K::kDepth);
  Launch launch = begin_launch(args);
  bool is_first = true;
  do {
    typename K::Batch sum;
    load<K>(args, args.input, tile, sum);
    fetch(epilogue, args, tile);
    if (is_first) open_launch(args, launch);

    Tile exchanged = unless_failed(launch, tile);
    uint32_t inbox = inbox_offset<K>(args, launch, tile);
    send_to_all<K>(args, exchanged, inbox, sum);
    if (is_first) advance_idle_epochs(args, launch);
    if constexpr (K::kRanks == 2) {
      add_only_peer<K>(args, launch, exchanged, packet_at(args.control, inbox), sum);
    } else {
      add_peers<K>(args, launch, exchanged, packet_at(args.control, inbox), sum);
    }
    apply(epilogue, args, launch, tile, sum);
    is_first = false;
  } while (advance(args, tile));
  close_launch(args, launch, K::kDepth);
}

ALLSUM_PUSH_ONE_SHOT_VARIANTS(ALLSUM_DEFINE_VARIANT)
ALLSUM_WIDE_VARIANT(ALLSUM_DEFINE_WIDE, push_one_shot)
