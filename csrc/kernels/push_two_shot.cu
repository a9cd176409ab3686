// Two-shot push: store each packet in this rank's slot on the slice's owner. The owner sums its inbox
// and stores the result on every peer, in the peer's own slot, which is otherwise unused.
// push.cuh says why the slots can be reused.
#include "csrc/kernels/define.cuh"
#include "csrc/kernels/push.cuh"

// Advances `owner` past the tile. Bit p of the result is set if packet p went to a peer.
template <class K>
ALLSUM_DEVICE uint32_t scatter(const Args &args, Tile tile, uint32_t inbox, uint32_t &owner,
                               typename K::Batch &own) {
  uint32_t sent = 0;
  FOR_EACH(p, K::kDepth) {
    own[p] = sendable(own[p]);
    Packet *slot = packet_at(args.workspaces[owner], inbox + args.rank * ALLSUM_SLICE_BYTES);
    if (owner != args.rank && has_packet(tile, p)) {
      store_relaxed_sys(slot + p * inbox_pitch<K>(args), own[p]);
      sent |= 1U << p;
    }
    owner = next_owner(args, owner);
  }
  return sent;
}

template <class K>
ALLSUM_DEVICE Packet reduce_and_forward(const Args &args, Launch &launch, uint32_t inbox, Packet own) {
  Packet sum = sendable(receive_sum<K>(args, launch, packet_at(args.control, inbox), own));
  uint32_t receivers = launch.failed ? 0 : args.peers;
  FOR_EACH(rank, K::kRanks) {
    Packet *slot = packet_at(args.workspaces[rank], inbox) + rank * kWarp;
    if (has_bit(receivers, rank)) store_relaxed_sys(slot, sum);
  }
  empty_slots<K>(packet_at(args.control, inbox), receivers);
  return sum;
}

// The owned packets are picked by a mask, as an index would move the batch out of registers.
template <class K>
ALLSUM_DEVICE void reduce_owned(const Args &args, Launch &launch, Tile tile, uint32_t inbox,
                                int first, typename K::Batch &batch) {
  ALLSUM_UNROLL_BY(1)
  for (int mine = first; mine < K::kDepth && has_packet(tile, mine); mine += static_cast<int>(args.ranks)) {
    Packet own = batch[0];
    FOR_EACH(p, K::kDepth) FOR_EACH(i, 4) own.word[i] = has_bit(1U << mine, p) ? batch[p].word[i] : own.word[i];
    Packet sum = reduce_and_forward<K>(args, launch, inbox + mine * inbox_pitch<K>(args) * kPacketBytes, own);
    FOR_EACH(p, K::kDepth) FOR_EACH(i, 4) batch[p].word[i] = has_bit(1U << mine, p) ? sum.word[i] : batch[p].word[i];
    if (K::kDepth == 1) break;
  }
}

template <class K>
ALLSUM_DEVICE void gather(const Args &args, Launch &launch, uint32_t inbox, uint32_t sent,
                          typename K::Batch &sum) {
  Packet *slots = packet_at(args.control, inbox + args.rank * ALLSUM_SLICE_BYTES);
  receive(args, launch, sum, slots, inbox_pitch<K>(args), launch.failed ? 0 : sent);
  FOR_EACH(p, K::kDepth) {
    if (has_bit(sent, p)) make_empty(slots + p * inbox_pitch<K>(args));
  }
}

template <class K, class Epilogue>
ALLSUM_DEVICE void push_two_shot(const Args &args) {
  Epilogue epilogue;
  prepare(epilogue);
  Tile tile = first_tile(args, K::kDepth);
  uint32_t owner = first_owner(args, K::kDepth);
  Launch launch = begin_launch(args);
  bool is_first = true;
  do {
    typename K::Batch sum;
    load<K>(args, args.input, tile, sum);
    if (is_first) open_launch(args, launch);

    Tile exchanged = unless_failed(launch, tile);
    uint32_t inbox = inbox_offset<K>(args, launch, tile);
    int first_mine = static_cast<int>(slices_until_mine(args, owner));
    uint32_t sent = scatter<K>(args, exchanged, inbox, owner, sum);
    if (is_first) advance_idle_epochs(args, launch);
    reduce_owned<K>(args, launch, exchanged, inbox, first_mine, sum);
    fetch(epilogue, args, tile);
    gather<K>(args, launch, inbox, sent, sum);
    apply(epilogue, args, launch, tile, sum);
    is_first = false;
  } while (advance(args, tile));
  close_launch(args, launch, K::kDepth);
}

ALLSUM_PUSH_TWO_SHOT_VARIANTS(ALLSUM_DEFINE_VARIANT)
ALLSUM_WIDE_VARIANT(ALLSUM_DEFINE_WIDE, push_two_shot)
