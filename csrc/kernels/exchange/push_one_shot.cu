// One-shot push: store each packet in this rank's slot on every peer, then sum one's own inbox.
// push.cuh says why the slots can be reused.
#include "csrc/kernels/epilogue/poison.cuh"
#include "csrc/kernels/exchange/define.cuh"
#include "csrc/kernels/exchange/push.cuh"
#include "csrc/kernels/prologue/prologue.cuh"

// With two ranks, the one peer is target 0, and its slot is the inbox.
template <class K>
struct PushAddresses {
  static constexpr bool kOnePeer = K::kRanks == 2;
  static constexpr int kTargets = kOnePeer ? 1 : K::kRanks;
  uint32_t slot;  // this rank's, in any workspace
  Packet *targets[K::kFallback ? 1 : kTargets];
  Packet *inbox;
};

template <class K>
ALLSUM_DEVICE PushAddresses<K> push_addresses(const Args &args, Tile tile) {
  PushAddresses<K> addresses;
  uint32_t inbox = inbox_offset<K>(args, tile);
  uint32_t first = addresses.kOnePeer ? 1 - args.rank : 0;
  addresses.slot = inbox + args.rank * ALLSUM_SLICE_BYTES;
  if constexpr (!K::kFallback) {
    FOR_EACH(k, addresses.kTargets) {
      addresses.targets[k] = precompute<K>(packet_at(args.workspaces[first + k], addresses.slot));
    }
  }
  addresses.inbox = precompute<K>(packet_at(args.control, inbox + first * ALLSUM_SLICE_BYTES));
  return addresses;
}

template <class K>
ALLSUM_DEVICE uint32_t peers_for(const Args &args, Tile tile, int p) {
  return !has_packet(tile, p) ? 0 : PushAddresses<K>::kOnePeer ? 1 : args.peers;
}

template <class K>
ALLSUM_DEVICE void send(const Args &args, const PushAddresses<K> &addresses, uint32_t shift,
                        Tile tile, typename K::Fragment &own) {
  FOR_EACH(p, K::kDepth) {
    own[p] = avoid_sentinel(own[p]);
    for_each_rank<K, PushAddresses<K>::kTargets>(peers_for<K>(args, tile, p), [&](uint32_t k) {
      Packet *target =
          K::kFallback ? packet_at(args.workspaces[k], addresses.slot) : addresses.targets[k];
      store_relaxed_sys(packet_at(target, shift) + p * inbox_pitch<K>(args), own[p]);
    });
  }
}

template <class K>
ALLSUM_DEVICE void add_peers(const Args &args, Launch &launch, const Packet *inbox, Tile tile,
                             typename K::Fragment &sum) {
  if constexpr (PushAddresses<K>::kOnePeer) {
    // The order of two terms is immaterial, and the whole tile can be in flight.
    typename K::Fragment theirs = {};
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
  constexpr bool kPrefetchesFirst = K::kPrecomputesAddresses && K::kRanks <= 4;
  Epilogue<K> epilogue;
  init_epilogue(epilogue, args);
  Tile tile = first_tile(args, K::kDepth);
  set_tile(epilogue, args, tile);
  TileRef input = precompute_ref<K>(tile_ref(args.input, tile));
  PushAddresses<K> addresses = push_addresses<K>(args, tile);

  Launch launch = begin_launch<K>(args);
  typename K::Fragment sum = {};
  load_input<K>(args, launch, input, sum);
  if (kPrefetchesFirst) prefetch(epilogue, args);
  send_header(args, launch);
  send(args, addresses, buffer_shift(args, launch), unless_failed(launch, tile), sum);
  trigger_pdl_if_early(args);
  check_overlap(args, launch);
  pad_scales<K>(args);
  if (!kPrefetchesFirst) prefetch(epilogue, args);

  Packet *inbox = packet_at(addresses.inbox, buffer_shift(args, launch));
  add_peers<K>(args, launch, inbox, tile, sum);
  begin_epilogue(epilogue, args, launch, sum);
  FOR_EACH(p, K::kDepth) {
    for_each_rank<K, PushAddresses<K>::kTargets>(
        peers_for<K>(args, unless_failed(launch, tile), p),
        [&](uint32_t k) { reset_slot(inbox + p * inbox_pitch<K>(args) + k * kWarp); });
  }
  finish_epilogue_and_launch<K>(epilogue, args, launch, sum);
}

ALLSUM_DEFINE_ALL_REDUCE(ALLSUM_PUSH_ONE_SHOT_VARIANTS)
