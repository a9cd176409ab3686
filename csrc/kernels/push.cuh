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
template <class K>
ALLSUM_DEVICE uint32_t inbox_pitch(const Args &args) {
  return (K::kRanks <= 8 ? K::kRanks : args.ranks) * kWarp;
}

// Where this thread's first packet lies in slot 0, as an offset into any rank's workspace.
template <class K>
ALLSUM_DEVICE uint32_t inbox_offset(const Args &args, const Launch &launch, Tile tile) {
  return buffer_offset(args, launch) +
         (tile.wire / kWarp * inbox_pitch<K>(args) + tile.wire % kWarp) * kPacketBytes;
}

ALLSUM_DEVICE bool has_bit(uint32_t mask, int bit) { return mask >> bit & 1; }

// Fills each of `packets` whose bit is set in `wanted` from `slots`, which are `step` packets apart.
// The others must be sendable.
template <int Count>
ALLSUM_DEVICE void receive(const Args &args, Launch &launch, Packet (&packets)[Count],
                           const Packet *slots, uint32_t step, uint32_t wanted) {
  Wait wait = {};
  do {
    FOR_EACH(k, Count) {
      if (has_bit(wanted, k)) packets[k] = load_relaxed_sys(slots + k * step);
    }
    peek_header(args, launch);
    wanted = 0;
    FOR_EACH(k, Count) wanted |= is_missing(packets[k]) ? 1U << k : 0;
  } while (wanted && keep_waiting(args, launch, wait, kNoRank));
}

// Sums `own` with the peers' packets in this rank's `inbox`.
template <class K>
ALLSUM_DEVICE Packet receive_sum(const Args &args, Launch &launch, const Packet *inbox, Packet own) {
  Floats<typename K::T> total;
  ALLSUM_UNROLL_BY(1)
  for (uint32_t first = 0; first < K::kRanks; first += K::kGroup) {
    Packet terms[K::kGroup];
    FOR_EACH(k, K::kGroup) terms[k] = own;
    receive(args, launch, terms, inbox + first * kWarp, kWarp, launch.failed ? 0 : args.peers >> first);
    accumulate(total, terms, first, args.ranks);
  }
  return pack(total);
}

template <class K>
ALLSUM_DEVICE void empty_slots(Packet *inbox, uint32_t ranks) {
  FOR_EACH(rank, K::kRanks) {
    if (has_bit(ranks, rank)) make_empty(inbox + rank * kWarp);
  }
}
