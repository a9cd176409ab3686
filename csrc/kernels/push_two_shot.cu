// Two-shot push: store each packet in this rank's slot on the slice's owner. The owner sums its
// inbox and stores the result on every peer, in the peer's own slot, which is otherwise unused.
// push.cuh says why the slots can be reused.
#include "csrc/kernels/define.cuh"
#include "csrc/kernels/outcome.cuh"
#include "csrc/kernels/prologue.cuh"
#include "csrc/kernels/push.cuh"

template <class K>
struct Route {
  Packet *owners[K::kDepth];  // where each packet goes
  uint32_t sent;              // bit p: packet p goes to a peer
  uint32_t first_mine;        // the first packet that does not
  uint32_t inbox;
};

template <class K>
ALLSUM_DEVICE Route<K> route_of(const Args &args, Tile tile) {
  // Counting each row from its own number spreads the short slices that end rows.
  uint32_t owner = owner_of(args, args.first_owner + tile.row + tile.column / kWarp);
  Route<K> route;
  route.first_mine = hold(slices_until_mine(args, owner));
  route.inbox = hold(inbox_offset<K>(args, tile));
  route.sent = 0;
  FOR_EACH(p, K::kDepth) {
    Packet *slot = packet_at(args.workspaces[owner], route.inbox + args.rank * ALLSUM_SLICE_BYTES);
    route.owners[p] = hold(slot + p * inbox_pitch<K>(args));
    route.sent |= owner != args.rank && has_packet(tile, p) ? 1U << p : 0;
    owner = next_owner(args, owner);
  }
  route.sent = hold(route.sent);
  return route;
}

template <class K>
ALLSUM_DEVICE void scatter(const Args &args, const Launch &launch, const Route<K> &route,
                           typename K::Batch &own) {
  FOR_EACH(p, K::kDepth) {
    own[p] = sendable(own[p]);
    Packet *to = packet_at(route.owners[p], buffer_shift(args, launch));
    if (has_bit(route.sent, p) && !launch.failed) store_relaxed_sys(to, own[p]);
  }
}

template <class K>
ALLSUM_DEVICE Packet reduce_and_forward(const Args &args, Launch &launch, const Route<K> &route,
                                        uint32_t p, Packet own) {
  uint32_t inbox =
      route.inbox + buffer_shift(args, launch) + p * inbox_pitch<K>(args) * kPacketBytes;
  Packet sum =
      sendable(receive_sum<K>(args, launch, packet_at(args.control, inbox), args.peers, own));
  uint32_t receivers = launch.failed ? 0 : args.peers;
  for_each_rank<K>(receivers, [&](uint32_t rank) {
    store_relaxed_sys(packet_at(args.workspaces[rank], inbox) + rank * kWarp, sum);
  });
  for_each_rank<K>(
      receivers, [&](uint32_t rank) { make_empty(packet_at(args.control, inbox) + rank * kWarp); });
  return sum;
}

// Leaves the sums of the owned packets in their places, and the places of the others sendable.
template <class K>
ALLSUM_DEVICE void reduce_owned(const Args &args, Launch &launch, const Route<K> &route, Tile tile,
                                typename K::Batch &batch) {
  uint32_t owned = packets_of<K>(tile) & ~route.sent;
  if constexpr (K::kWide) {
    FOR_EACH(p, K::kDepth) {
      if (has_bit(owned, p)) batch[p] = reduce_and_forward(args, launch, route, p, batch[p]);
    }
  } else {
    // A tile is no deeper than there are ranks, so it has one owned packet at most. That is picked
    // by a mask, as an index would move the batch out of registers.
    Packet mine = batch[0];
    FOR_EACH(p, K::kDepth)
    FOR_EACH(i, 4) mine.word[i] = has_bit(owned, p) ? batch[p].word[i] : mine.word[i];
    if (owned)
      mine = reduce_and_forward(args, launch, route, K::kDepth == 1 ? 0 : route.first_mine, mine);
    FOR_EACH(p, K::kDepth) FOR_EACH(i, 4) batch[p].word[i] = has_bit(owned, p) ? mine.word[i] : 0;
  }
}

template <class K>
ALLSUM_DEVICE void push_two_shot(const Args &args) {
  Epilogue<K> epilogue;
  prepare(epilogue, args);
  Tile tile = first_tile(args, K::kDepth);
  aim(epilogue, args, tile);
  Place input = place_ahead<K>(place_in(args.input, tile));
  Route<K> route = route_of<K>(args, tile);

  Launch launch = begin_launch<K>(args);
  typename K::Batch sum = {};
  load_input<K>(args, launch, input, sum);
  send_header(args, launch);
  scatter(args, launch, route, sum);
  use_spare_time(args, launch);
  pad_scales<K>(args);
  if (K::kDepth == 1) fetch(epilogue, args);  // an owner has no later wait to hide it in
  reduce_owned(args, launch, route, tile, sum);
  if (K::kDepth > 1) fetch(epilogue, args);

  Packet *results = packet_at(
      args.control, route.inbox + buffer_shift(args, launch) + args.rank * ALLSUM_SLICE_BYTES);
  receive(args, launch, sum, results, inbox_pitch<K>(args), route.sent);
  absorb(epilogue, args, launch, sum);
  empty_slots<K::kDepth>(launch, results, inbox_pitch<K>(args), route.sent);
  emit_and_end<K>(epilogue, args, launch, sum);
}

ALLSUM_DEFINE_ALL_REDUCE(ALLSUM_PUSH_TWO_SHOT_VARIANTS)
