// Parts by push. parts.cuh has the steps, and push.cuh says why the slots can be reused.
//
// Without a norm, any bits must get through. The sentinel and the next lower word both travel as
// the latter, and an escape mask then follows the packet, with a bit for each true sentinel. So an
// inbox has four slots per rank: a packet and a mask, for the input and for the result.
#include "csrc/kernels/exchange/define.cuh"
#include "csrc/kernels/exchange/parts.cuh"
#include "csrc/kernels/exchange/push.cuh"

constexpr uint32_t kEscapedSentinel = kSentinel - 1;

template <class K, int Count>
ALLSUM_DEVICE bool any_needs_escape(const Packet (&packets)[Count]) {
  return !K::kNorm && largest_word(packets) >= kEscapedSentinel;
}

template <class K>
ALLSUM_DEVICE bool needs_escape(Packet packet) {
  return any_needs_escape<K>({packet});
}

template <class K>
ALLSUM_DEVICE uint32_t *escape_mask_of(const Args &args, Packet *slot) {
  return slot[slots_size<K>(args)].word;
}

ALLSUM_DEVICE Packet *own_slot_on(const Args &args, uint32_t peer, uint32_t inbox) {
  return packet_at(args.workspaces[peer], inbox + args.rank * ALLSUM_SLICE_BYTES);
}

// The rare case, in a loop. `packet_for(peer)` is what that peer was sent.
template <class K, class PacketFor>
ALLSUM_DEVICE void send_escape_masks(const Args &args, uint32_t peers, uint32_t inbox,
                                     PacketFor packet_for) {
  ALLSUM_UNROLL_BY(1)
  for (; peers; peers &= peers - 1) {
    Packet packet = packet_for(lowest_bit(peers));
    uint32_t escape_mask = 0;
    FOR_EACH(i, 4) escape_mask |= packet.word[i] == kSentinel ? 1U << i : 0;
    store_relaxed_sys(escape_mask_of<K>(args, own_slot_on(args, lowest_bit(peers), inbox)),
                      escape_mask);
  }
}

template <class K>
ALLSUM_DEVICE void send_to_all(const Args &args, const Launch &launch, uint32_t peers,
                               uint32_t inbox, Tile tile, Packet packet) {
  if (!has_packet(unless_failed(launch, tile), 0)) return;
  for_each_rank<K>(peers, [&](uint32_t peer) {
    store_relaxed_sys(own_slot_on(args, peer, inbox), avoid_sentinel(packet));
  });
  if (needs_escape<K>(packet))
    send_escape_masks<K>(args, peers, inbox, [&](uint32_t) { return packet; });
}

template <class K>
ALLSUM_DEVICE void scatter(const Args &args, Launch &launch, uint32_t peers, uint32_t inbox,
                           Tile tile) {
  uint32_t escaped = 0;
  for_each_input_part<K>(args, launch, tile, peers, [&](Tile part, typename K::Fragment &fragment) {
    if (!has_packet(part, 0)) return;
    store_relaxed_sys(own_slot_on(args, part.part, inbox), avoid_sentinel(fragment[0]));
    escaped |= needs_escape<K>(fragment[0]) ? 1U << part.part : 0;
  });
  send_escape_masks<K>(args, escaped, inbox, [&](uint32_t peer) {
    return load_packet<K>(args, tile_ref(args.input, in_part(args, tile, peer)), 0, {});
  });
}

// Fills the `wanted` packets from neighbouring slots, and resets those. The others must need no
// escape.
template <class K, int Count>
ALLSUM_DEVICE void receive_exact(const Args &args, Launch &launch, Packet (&packets)[Count],
                                 Packet *slots, uint32_t wanted) {
  receive(args, launch, packets, slots, kWarp, wanted);
  reset_slots<Count>(launch, slots, kWarp, wanted);
  if (!any_needs_escape<K>(packets)) return;
  uint32_t escaped = 0;
  FOR_EACH(k, Count) escaped |= needs_escape<K>(packets[k]) ? 1U << k : 0;
  uint32_t escape_masks = 0;
  Wait wait = {};
  while (escaped && !launch.failed) {
    uint32_t k = lowest_bit(escaped);
    uint32_t *word = escape_mask_of<K>(args, slots + k * kWarp);
    uint32_t escape_mask = load_relaxed_sys(word);
    if (escape_mask == kSentinel && keep_waiting(args, launch, wait, kNoRank)) continue;
    store_weak(word, kSentinel);
    escape_masks |= escape_mask << 4 * k;
    escaped &= escaped - 1;
  }
  FOR_EACH(k, Count) FOR_EACH(i, 4) packets[k].word[i] |= has_bit(escape_masks, 4 * k + i);
}

template <class K, class T = typename K::T>
ALLSUM_DEVICE Packet reduce_inbox(const Args &args, Launch &launch, Packet *inbox, Tile tile,
                                  Packet own) {
  uint32_t senders = has_packet(tile, 0) ? args.parts.terms & args.peers : 0;
  if (!K::kNorm && has_one_term(args)) {
    Packet only[1] = {};
    if (senders) receive_exact<K>(args, launch, only, inbox + lowest_bit(senders) * kWarp, 1);
    return senders ? only[0] : own;
  }
  Lanes<T> total = {};
  ALLSUM_UNROLL_BY(1)
  for (uint32_t first = 0; first < rank_bound<K>(args); first += K::kGroup) {
    Packet terms[K::kGroup];
    FOR_EACH(k, K::kGroup) terms[k] = minus_zeros<T>();
    receive_exact<K>(args, launch, terms, inbox + first * kWarp, senders >> first);
    FOR_EACH(k, K::kGroup) {
      FOR_EACH(i, 4) terms[k].word[i] = first + k == args.rank ? own.word[i] : terms[k].word[i];
    }
    accumulate<K>(args, total, terms, first);
  }
  return result_of<K>(args, total);
}

template <class K>
ALLSUM_DEVICE void push_parts(const Args &args) {
  static_assert(K::kDepth == 1, "a thread has a packet of each part");
  const allsum_parts_args &parts = args.parts;
  Epilogue<K> epilogue;
  init_epilogue(epilogue, args);
  Tile tile = first_tile(args, K::kDepth);
  Tile mine = own_tile(args, tile);
  set_tile(epilogue, args, own_output_tile(args, tile));
  TileRef input = precompute_ref<K>(tile_ref(args.input, only_if(parts.targets, mine)));

  Launch launch = begin_launch<K>(args);
  typename K::Fragment own = {};
  load_input<K>(args, launch, input, own);
  uint32_t inbox = inbox_offset<K>(args, tile) + buffer_shift(args, launch);
  uint32_t targets = parts.targets & args.peers;
  if (scatters(args)) {
    scatter<K>(args, launch, targets, inbox, tile);
  } else if (!K::kNorm) {
    send_to_all<K>(args, launch, targets, inbox, mine, own[0]);
  }
  send_header(args, launch);
  trigger_pdl_if_early(args);
  check_overlap(args, launch);
  pad_scales<K>(args);

  prefetch(epilogue, args);
  if (parts.terms) {
    own[0] = reduce_inbox<K>(args, launch, packet_at(args.control, inbox), mine, own[0]);
  }
  begin_epilogue(epilogue, args, launch, own);
  finish_epilogue(epilogue, args, launch, own);
  if (relays(args)) {
    inbox += 2 * slots_size<K>(args) * kPacketBytes;
    send_to_all<K>(args, launch, parts.receivers, inbox, mine, own[0]);
  }

  gather_parts<K>(epilogue, args, tile, parts.senders & args.peers,
                  [&](uint32_t first, uint32_t wanted, auto &fragments) {
                    Packet packets[kPartsAtOnce<K>] = {};
                    receive_exact<K>(args, launch, packets,
                                     packet_at(args.control, inbox) + first * kWarp, wanted);
                    FOR_EACH(k, kPartsAtOnce<K>) fragments[k][0] = packets[k];
                  });
  if (!(args.features & ALLSUM_FEATURE_TRIGGER_LAST)) pdl_trigger();
  end_launch(args, launch);
  poison_if_failed<K>(args, launch);
}

ALLSUM_DEFINE_PARTS(ALLSUM_PUSH_PARTS_VARIANTS)
