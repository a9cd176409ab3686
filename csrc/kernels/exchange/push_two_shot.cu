// Two-shot push: store each packet in this rank's slot on the slice's owner. The owner sums its
// inbox and stores the result on every peer, in the peer's own slot, which is otherwise unused.
// push.cuh says why the slots can be reused.
#include "csrc/kernels/epilogue/poison.cuh"
#include "csrc/kernels/exchange/define.cuh"
#include "csrc/kernels/exchange/push.cuh"
#include "csrc/kernels/prologue/prologue.cuh"

template <class K>
struct PushAddresses {
  Packet *owners[K::kDepth];  // where each packet goes
  uint32_t sent;              // bit p: packet p goes to a peer
  uint32_t first_mine;        // the first packet that does not
  uint32_t inbox;
};

template <class K>
ALLSUM_DEVICE PushAddresses<K> push_addresses(const Args &args, Tile tile) {
  // Counting each row from its own number spreads the short slices that end rows.
  uint32_t owner = owner_of(args, args.first_owner + tile.row + tile.column / kWarp);
  PushAddresses<K> addresses;
  addresses.first_mine = pin_in_register(slices_until_mine(args, owner));
  addresses.inbox = pin_in_register(inbox_offset<K>(args, tile));
  addresses.sent = 0;
  FOR_EACH(p, K::kDepth) {
    Packet *slot =
        packet_at(args.workspaces[owner], addresses.inbox + args.rank * ALLSUM_SLICE_BYTES);
    addresses.owners[p] = pin_in_register(slot + p * inbox_pitch<K>(args));
    addresses.sent |= owner != args.rank && has_packet(tile, p) ? 1U << p : 0;
    owner = next_owner(args, owner);
  }
  addresses.sent = pin_in_register(addresses.sent);
  return addresses;
}

template <class K>
ALLSUM_DEVICE void scatter(const Args &args, const Launch &launch,
                           const PushAddresses<K> &addresses, typename K::Fragment &own) {
  FOR_EACH(p, K::kDepth) {
    own[p] = avoid_sentinel(own[p]);
    Packet *to = packet_at(addresses.owners[p], buffer_shift(args, launch));
    if (has_bit(addresses.sent, p) && !launch.failed) store_relaxed_sys(to, own[p]);
  }
}

template <class K>
ALLSUM_DEVICE Packet reduce_and_forward(const Args &args, Launch &launch,
                                        const PushAddresses<K> &addresses, uint32_t p, Packet own) {
  uint32_t inbox =
      addresses.inbox + buffer_shift(args, launch) + p * inbox_pitch<K>(args) * kPacketBytes;
  Packet sum =
      avoid_sentinel(receive_sum<K>(args, launch, packet_at(args.control, inbox), args.peers, own));
  uint32_t receivers = launch.failed ? 0 : args.peers;
  for_each_rank<K>(receivers, [&](uint32_t rank) {
    store_relaxed_sys(packet_at(args.workspaces[rank], inbox) + rank * kWarp, sum);
  });
  for_each_rank<K>(
      receivers, [&](uint32_t rank) { reset_slot(packet_at(args.control, inbox) + rank * kWarp); });
  return sum;
}

// Replaces each owned packet by its sum. The others hold no sentinel afterwards.
template <class K>
ALLSUM_DEVICE void reduce_owned(const Args &args, Launch &launch, const PushAddresses<K> &addresses,
                                Tile tile, typename K::Fragment &fragment) {
  uint32_t owned = packets_of<K>(tile) & ~addresses.sent;
  if constexpr (K::kWide) {
    FOR_EACH(p, K::kDepth) {
      if (has_bit(owned, p))
        fragment[p] = reduce_and_forward(args, launch, addresses, p, fragment[p]);
    }
  } else {
    // A tile is no deeper than there are ranks, so it has one owned packet at most. That is picked
    // by a mask, as an index would move the fragment out of registers.
    Packet mine = fragment[0];
    FOR_EACH(p, K::kDepth)
    FOR_EACH(i, 4) mine.word[i] = has_bit(owned, p) ? fragment[p].word[i] : mine.word[i];
    if (owned)
      mine = reduce_and_forward(args, launch, addresses, K::kDepth == 1 ? 0 : addresses.first_mine,
                                mine);
    FOR_EACH(p, K::kDepth)
    FOR_EACH(i, 4) fragment[p].word[i] = has_bit(owned, p) ? mine.word[i] : 0;
  }
}

template <class K>
ALLSUM_DEVICE void push_two_shot(const Args &args) {
  Epilogue<K> epilogue;
  init_epilogue(epilogue, args);
  Tile tile = first_tile(args, K::kDepth);
  set_tile(epilogue, args, tile);
  TileRef input = precompute_ref<K>(tile_ref(args.input, tile));
  PushAddresses<K> addresses = push_addresses<K>(args, tile);

  Launch launch = begin_launch<K>(args);
  typename K::Fragment sum = {};
  load_input<K>(args, launch, input, sum);
  send_header(args, launch);
  scatter(args, launch, addresses, sum);
  trigger_pdl_if_early(args);
  check_overlap(args, launch);
  pad_scales<K>(args);
  if (K::kDepth == 1) prefetch(epilogue, args);  // an owner has no later wait to hide it in
  reduce_owned(args, launch, addresses, tile, sum);
  if (K::kDepth > 1) prefetch(epilogue, args);

  Packet *results = packet_at(
      args.control, addresses.inbox + buffer_shift(args, launch) + args.rank * ALLSUM_SLICE_BYTES);
  receive(args, launch, sum, results, inbox_pitch<K>(args), addresses.sent);
  begin_epilogue(epilogue, args, launch, sum);
  reset_slots<K::kDepth>(launch, results, inbox_pitch<K>(args), addresses.sent);
  finish_epilogue_and_launch<K>(epilogue, args, launch, sum);
}

ALLSUM_DEFINE_ALL_REDUCE(ALLSUM_PUSH_TWO_SHOT_VARIANTS)
