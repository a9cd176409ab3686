// Two-shot push: store each packet in this rank's slot on the slice's owner. The owner sums its inbox
// and stores the result on every peer, in the peer's own slot, which is otherwise unused.
// push.cuh says why the slots can be reused.
#include "csrc/kernels/epilogue.cuh"
#include "csrc/kernels/push.cuh"

// Advances `owner` past the tile. Bit p of the result is set if packet p went to a peer.
template <int Ranks, int Depth>
ALLSUM_DEVICE uint32_t scatter(const Args &args, Tile tile, uint32_t inbox, uint32_t &owner,
                               Batch<Depth> &own) {
  uint32_t sent = 0;
  FOR_EACH_PACKET(p, Depth) {
    own.packet[p] = sendable(own.packet[p]);
    if (owner != args.rank && has_packet(tile, p)) {
      Packet *slot = slot_at(args.workspaces[owner], inbox, args.rank);
      store_relaxed_sys(slot + p * inbox_pitch<Ranks>(args), own.packet[p]);
      sent |= 1U << p;
    }
    owner = next_owner(args, owner);
  }
  return sent;
}

template <class T, int Ranks>
ALLSUM_DEVICE Packet reduce_and_forward(const Args &args, Launch &launch, uint32_t offset,
                                        Packet own) {
  Packet *inbox = slot_at(args.control, offset, 0);
  Packet sum = sendable(receive_sum<T, Ranks>(args, launch, inbox, own));
  if (launch.failed) return sum;
  ALLSUM_UNROLL
  for (uint32_t rank = 0; rank < Ranks; rank++) {
    if (is_peer(args, rank)) store_relaxed_sys(slot_at(args.workspaces[rank], offset, rank), sum);
  }
  empty_peer_slots<Ranks>(args, inbox);
  return sum;
}

// The packets are picked by comparison, as an index would move the batch out of registers.
template <class T, int Ranks, int Depth>
ALLSUM_DEVICE void reduce_owned(const Args &args, Launch &launch, Tile tile, uint32_t inbox,
                                int first, Batch<Depth> &batch) {
  ALLSUM_UNROLL_BY(1)
  for (int mine = first; mine < Depth && has_packet(tile, mine); mine += static_cast<int>(args.ranks)) {
    Packet own = batch.packet[0];
    FOR_EACH_PACKET(p, Depth) own = p == mine ? batch.packet[p] : own;
    Packet sum = reduce_and_forward<T, Ranks>(
        args, launch, inbox + mine * inbox_pitch<Ranks>(args) * kPacketBytes, own);
    FOR_EACH_PACKET(p, Depth) batch.packet[p] = p == mine ? sum : batch.packet[p];
  }
}

template <class T, int Ranks, int Depth, class Epilogue>
ALLSUM_DEVICE void push_two_shot(const Args &args) {
  Epilogue epilogue;
  prepare(epilogue);
  Tile tile = first_tile(args, Depth);
  uint32_t owner = first_owner(args, Depth);
  uint32_t pitch = inbox_pitch<Ranks>(args);
  Launch launch = begin_launch(args);
  do {
    Batch<Depth> sum = load<Depth>(args, args.input, tile);
    if (tile.row == team_index()) open_launch(args, launch);

    Tile exchanged = unless_failed(launch, tile);
    uint32_t inbox = inbox_offset<Ranks>(args, launch, tile);
    int first_mine = static_cast<int>(slices_until_mine(args, owner));
    uint32_t sent = scatter<Ranks>(args, exchanged, inbox, owner, sum);
    reduce_owned<T, Ranks>(args, launch, exchanged, inbox, first_mine, sum);

    fetch(epilogue, args, tile);
    Packet *results = slot_at(args.control, inbox, args.rank);
    receive(args, launch, sum.packet, results, pitch, launch.failed ? 0 : sent);
    FOR_EACH_PACKET(p, Depth) {
      if (sent >> p & 1) make_empty(results + p * pitch);
    }
    apply(epilogue, args, launch, tile, sum);
  } while (advance(args, tile));
  close_launch(args, launch, Depth);
}

ALLSUM_PUSH_TWO_SHOT_VARIANTS(ALLSUM_DEFINE_VARIANT)
ALLSUM_WIDE_VARIANT(ALLSUM_DEFINE_NORM, push_two_shot)
