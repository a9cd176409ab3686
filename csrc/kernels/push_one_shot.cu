// One-shot push: store each packet in this rank's slot on every peer, then sum one's own inbox.
// push.cuh says why the slots can be reused.
#include "csrc/kernels/define.cuh"
#include "csrc/kernels/outcome.cuh"
#include "csrc/kernels/prologue.cuh"
#include "csrc/kernels/push.cuh"

// With two ranks, the one peer is target 0, and its slot is the inbox.
template <class K>
struct Route {
  static constexpr bool kOnePeer = K::kRanks == 2;
  static constexpr int kTargets = kOnePeer ? 1 : K::kRanks;
  uint32_t slot;  // this rank's, in any workspace
  Packet *targets[K::kGeneral ? 1 : kTargets];
  Packet *inbox;
};

template <class K>
ALLSUM_DEVICE Route<K> route_of(const Args &args, Tile tile) {
  Route<K> route;
  uint32_t inbox = inbox_offset<K>(args, tile);
  uint32_t first = route.kOnePeer ? 1 - args.rank : 0;
  route.slot = inbox + args.rank * ALLSUM_SLICE_BYTES;
  if constexpr (!K::kGeneral) {
    FOR_EACH(k, route.kTargets) {
      route.targets[k] = ahead<K>(packet_at(args.workspaces[first + k], route.slot));
    }
  }
  route.inbox = ahead<K>(packet_at(args.control, inbox + first * ALLSUM_SLICE_BYTES));
  return route;
}

template <class K>
ALLSUM_DEVICE uint32_t peers_for(const Args &args, Tile tile, int p) {
  return !has_packet(tile, p) ? 0 : Route<K>::kOnePeer ? 1 : args.peers;
}

template <class K>
ALLSUM_DEVICE void send(const Args &args, const Route<K> &route, uint32_t shift, Tile tile,
                        typename K::Batch &own) {
  FOR_EACH(p, K::kDepth) {
    own[p] = sendable(own[p]);
    for_each_rank<K, Route<K>::kTargets>(peers_for<K>(args, tile, p), [&](uint32_t k) {
      Packet *target = K::kGeneral ? packet_at(args.workspaces[k], route.slot) : route.targets[k];
      store_relaxed_sys(packet_at(target, shift) + p * inbox_pitch<K>(args), own[p]);
    });
  }
}

template <class K>
ALLSUM_DEVICE void add_peers(const Args &args, Launch &launch, const Packet *inbox, Tile tile,
                             typename K::Batch &sum) {
  if constexpr (Route<K>::kOnePeer) {
    // The order of two terms is immaterial, and the whole tile can be in flight.
    typename K::Batch theirs = {};
    receive(args, launch, theirs, inbox, inbox_pitch<K>(args), packets_of<K>(tile));
    add_to<typename K::T>(sum, theirs);
  } else {
    FOR_EACH(p, K::kDepth) {
      sum[p] = receive_sum<K>(args, launch, inbox + p * inbox_pitch<K>(args),
                              peers_for<K>(args, tile, p), sum[p]);
    }
  }
}

template <class K>
ALLSUM_DEVICE void push_one_shot(const Args &args) {
  constexpr bool kFetchesFirst = K::kHolds && K::kRanks <= 4;
  Epilogue<K> epilogue;
  prepare(epilogue, args);
  Tile tile = first_tile(args, K::kDepth);
  aim(epilogue, args, tile);
  Place input = place_ahead<K>(place_in(args.input, tile));
  Route<K> route = route_of<K>(args, tile);

  Launch launch = begin_launch<K>(args);
  typename K::Batch sum = {};
  load_input<K>(args, launch, input, sum);
  if (kFetchesFirst) fetch(epilogue, args);
  send_header(args, launch);
  send(args, route, buffer_shift(args, launch), unless_failed(launch, tile), sum);
  use_spare_time(args, launch);
  pad_scales<K>(args);
  if (!kFetchesFirst) fetch(epilogue, args);

  Packet *inbox = packet_at(route.inbox, buffer_shift(args, launch));
  add_peers<K>(args, launch, inbox, tile, sum);
  absorb(epilogue, args, launch, sum);
  FOR_EACH(p, K::kDepth) {
    for_each_rank<K, Route<K>::kTargets>(
        peers_for<K>(args, unless_failed(launch, tile), p),
        [&](uint32_t k) { make_empty(inbox + p * inbox_pitch<K>(args) + k * kWarp); });
  }
  emit_and_end<K>(epilogue, args, launch, sum);
}

ALLSUM_DEFINE_ALL_REDUCE(ALLSUM_PUSH_ONE_SHOT_VARIANTS)
