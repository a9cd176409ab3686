// Push: no barrier, since the data is its own signal.
//
// A rank's buffer has an inbox for each slice of the message, with one slot per rank. An empty word
// holds a NaN that senders never send. The receiver polls until all four words of a packet have come,
// as only single words are atomic, and empties the packet once it has used it. The end of the kernel
// leaves that store in this GPU's memory before the header that lets peers write there again.
#pragma once

#include "csrc/kernels/dtypes.cuh"
#include "csrc/kernels/launch.cuh"

constexpr uint32_t kEmptyWord = ALLSUM_EMPTY_BYTE * 0x01010101U;

// The empty word becomes its neighbour, which is as much a NaN in every float type.
ALLSUM_DEVICE Packet sendable(Packet packet) {
  ALLSUM_UNROLL
  for (int i = 0; i < 4; i++) packet.word[i] = min(packet.word[i], kEmptyWord - 1);
  return packet;
}

ALLSUM_DEVICE bool is_missing(Packet packet) {
  return max(max(packet.word[0], packet.word[1]), max(packet.word[2], packet.word[3])) == kEmptyWord;
}

ALLSUM_DEVICE void make_empty(Packet *slot) {
  store_relaxed_sys(slot, {{kEmptyWord, kEmptyWord, kEmptyWord, kEmptyWord}});
}

// Packets from one slice's inbox to the next. A constant turns slot addresses into immediates.
template <int Ranks>
ALLSUM_DEVICE uint32_t inbox_pitch(const Args &args) {
  return (Ranks <= 8 ? Ranks : args.ranks) * kWarp;
}

// Where this thread's first packet lies in slot 0, as an offset into any rank's workspace.
template <int Ranks>
ALLSUM_DEVICE uint32_t inbox_offset(const Args &args, const Launch &launch, Tile tile) {
  uint32_t slice = tile.row * ((args.row_packets + kWarp - 1) / kWarp) + tile.column / kWarp;
  return buffer_offset(args, launch) +
         (slice * inbox_pitch<Ranks>(args) + lane_index()) * kPacketBytes;
}

ALLSUM_DEVICE Packet *slot_at(void *workspace, uint32_t inbox, uint32_t slot) {
  return reinterpret_cast<Packet *>(static_cast<char *>(workspace) + inbox) + slot * kWarp;
}

ALLSUM_DEVICE bool is_peer(const Args &args, uint32_t rank) {
  return rank < args.ranks && rank != args.rank;
}

// Fills each of `packets` whose bit is set in `wanted` from `slots`, which are `step` packets apart.
// The others must be sendable.
template <int Count>
ALLSUM_DEVICE void receive(const Args &args, Launch &launch, Packet (&packets)[Count],
                           const Packet *slots, uint32_t step, uint32_t wanted) {
  FOR_EACH_PACKET(k, Count) {
    if (wanted >> k & 1) packets[k] = load_relaxed_sys(slots + k * step);
  }
  Wait wait = {};
  while (true) {
    peek_header(args, launch);
    bool missing = false;
    FOR_EACH_PACKET(k, Count) missing |= is_missing(packets[k]);
    if (!missing || !keep_waiting(args, launch, wait, ALLSUM_NO_RANK)) return;
    FOR_EACH_PACKET(k, Count) {
      if (is_missing(packets[k])) packets[k] = load_relaxed_sys(slots + k * step);
    }
  }
}

// Sums `own` with the peers' packets in this rank's `inbox`.
template <class T, int Ranks>
ALLSUM_DEVICE Packet receive_sum(const Args &args, Launch &launch, const Packet *inbox, Packet own) {
  uint32_t peers = ((1U << args.ranks) - 1) ^ (1U << args.rank);
  Floats<T> total;
  ALLSUM_UNROLL
  for (uint32_t first = 0; first < Ranks; first += kGroup<Ranks>) {
    Packet terms[kGroup<Ranks>];
    ALLSUM_UNROLL
    for (Packet &term : terms) term = own;
    receive(args, launch, terms, inbox + first * kWarp, kWarp, launch.failed ? 0 : peers >> first);
    accumulate(total, terms, first, args.ranks);
  }
  return pack(total);
}

template <int Ranks>
ALLSUM_DEVICE void empty_peer_slots(const Args &args, Packet *inbox) {
  ALLSUM_UNROLL
  for (uint32_t rank = 0; rank < Ranks; rank++) {
    if (is_peer(args, rank)) make_empty(inbox + rank * kWarp);
  }
}

// Bit p is set if the tile has packet p.
template <int Depth>
ALLSUM_DEVICE uint32_t packet_mask(Tile tile) {
  uint32_t mask = 0;
  FOR_EACH_PACKET(p, Depth) mask |= has_packet(tile, p) ? 1U << p : 0;
  return mask;
}
