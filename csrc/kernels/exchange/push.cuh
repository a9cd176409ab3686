// Push, also known as the Lamport protocol: there is no barrier, since the data is its own signal.
//
// A rank's buffer has an inbox for each slice of the message, with one slot per rank. An unused
// slot holds the sentinel, a NaN that senders never send. The receiver polls until none of a
// packet's four words is the sentinel, as only single words are atomic, and resets the slot after
// using it. The kernel's end completes that store before the next header lets peers write there
// again.
//
// A launch has a team for every row, so the kernels have no loop.
#pragma once

#include "csrc/kernels/core/launch.cuh"
#include "csrc/kernels/exchange/reduction.cuh"

constexpr uint32_t kSentinel = ALLSUM_SENTINEL_BYTE * 0x01010101U;

// Turns the sentinel into the next lower word, which is also a NaN in every float type.
ALLSUM_DEVICE Packet avoid_sentinel(Packet packet) {
  ALLSUM_UNROLL
  for (int i = 0; i < 4; i++) packet.word[i] = min(packet.word[i], kSentinel - 1);
  return packet;
}

template <int Count>
ALLSUM_DEVICE uint32_t largest_word(const Packet (&packets)[Count]) {
  uint32_t largest = 0;
  FOR_EACH(k, Count) FOR_EACH(i, 4) largest = max(largest, packets[k].word[i]);
  return largest;
}

ALLSUM_DEVICE void reset_slot(Packet *slot) {
  store_weak(slot, {{kSentinel, kSentinel, kSentinel, kSentinel}});
}

// The packets in one slot for each rank. A constant turns slot addresses into immediates.
template <class K>
ALLSUM_DEVICE uint32_t slots_size(const Args &args) {
  return (K::kFallback ? args.inbox_slots : K::kRanks) * kWarp;
}

// Packets from one slice's inbox to the next.
template <class K>
ALLSUM_DEVICE uint32_t inbox_pitch(const Args &args) {
  return (K::kParts ? ALLSUM_PARTS_SLOTS_PER_RANK : 1) * slots_size<K>(args);
}

// Where this thread's first packet lies in slot 0, as an offset into any rank's workspace. Like all
// addresses that are worked out before the epoch is known, it is that of even launches.
template <class K>
ALLSUM_DEVICE uint32_t inbox_offset(const Args &args, Tile tile) {
  return args.buffer_offset +
         (tile.wire / kWarp * inbox_pitch<K>(args) + lane_index()) * kPacketBytes;
}

// Fills each of `packets` whose bit is set in `wanted` from `slots`, which are `step` packets
// apart. The others must not hold the sentinel.
template <int Count>
ALLSUM_DEVICE void receive(const Args &args, Launch &launch, Packet (&packets)[Count],
                           const Packet *slots, uint32_t step, uint32_t wanted) {
  Wait wait = {};
  bool missing = false;
  if (launch.failed) wanted = 0;
  do {
    FOR_EACH(k, Count) {
      if (has_bit(wanted, k)) packets[k] = load_relaxed_sys(slots + k * step);
    }
    peek_header(args, launch);
    missing = largest_word(packets) == kSentinel;
  } while (missing && keep_waiting(args, launch, wait, kNoRank));
}

// Sums `own` with the packets of `senders` in this rank's `inbox`.
template <class K>
ALLSUM_DEVICE Packet receive_sum(const Args &args, Launch &launch, const Packet *inbox,
                                 uint32_t senders, Packet own) {
  Lanes<typename K::T> total = {};
  ALLSUM_UNROLL_BY(1)
  for (uint32_t first = 0; first < rank_bound<K>(args); first += K::kGroup) {
    Packet terms[K::kGroup];
    FOR_EACH(k, K::kGroup) {
      FOR_EACH(i, 4) terms[k].word[i] = first + k == args.rank ? own.word[i] : K::T::kMinusZeros;
    }
    receive(args, launch, terms, inbox + first * kWarp, kWarp, senders >> first);
    accumulate<K>(args, total, terms, first);
  }
  return pack(total);
}

template <int Count>
ALLSUM_DEVICE void reset_slots(const Launch &launch, Packet *slots, uint32_t step, uint32_t used) {
  if (launch.failed) used = 0;
  FOR_EACH(k, Count) {
    if (has_bit(used, k)) reset_slot(slots + k * step);
  }
}
