// Parts by pull. parts.cuh has the steps, and pull.cuh says why sources can be reused.
//
// `sources[r]` is the part of rank r's input that is meant for this rank. A result lies in its
// owner's buffer, behind any staged parts. The barrier that publishes it also shows that the
// sources have been read.
#include "csrc/kernels/exchange/define.cuh"
#include "csrc/kernels/exchange/parts.cuh"
#include "csrc/kernels/exchange/pull.cuh"

template <class K>
ALLSUM_DEVICE void stage_parts(const Args &args, Launch &launch) {
  uint32_t targets = args.parts.targets & args.staged_sources;
  if (!targets) return;
  uint32_t parts = scatters(args) ? targets : 1U << args.rank;
  Tile tile = first_tile(args, K::kDepth);
  do {
    for_each_input_part<K>(
        args, launch, tile, parts, [&](Tile part, typename K::Fragment &fragment) {
          stage<K>(args, buffer_start(args, launch) + part.part * args.parts.staged_pitch, part,
                   fragment);
        });
  } while (advance(args, tile));
}

ALLSUM_DEVICE uint32_t result_start(const Args &args, const Launch &launch) {
  return buffer_start(args, launch) + args.parts.result_offset;
}

// Quantised results lie as compressed packets do, with a word for each group's scale.
ALLSUM_DEVICE uint32_t *scale_in(const Args &args, const void *results, Tile tile, int p) {
  return at<uint32_t>(results, scales_offset(args)) + tile.row * args.quant.groups +
         group_of(args, tile, p);
}

template <class K>
ALLSUM_DEVICE void store_result(const Args &args, const Launch &launch, Tile tile,
                                const typename K::Fragment &result) {
  if (!exchanges_codes<K>(args)) return stage<K>(args, result_start(args, launch), tile, result);
  char *results = at<char>(args.control, result_start(args, launch));
  FOR_EACH(p, K::kDepth) {
    if (!has_packet(tile, p)) break;
    store_weak(at<uint64_t>(results, 0) + tile.wire + p * kWarp, first_half(result[p]));
    if (is_group_leader<K>(args, tile, p)) {
      store_weak(scale_in(args, results, tile, p), result[p].word[kScaleWord]);
    }
  }
}

template <class K>
ALLSUM_DEVICE void load_part(const char *from, Tile tile, typename K::Fragment &fragment) {
  FOR_EACH(p, K::kDepth) {
    if (has_packet(tile, p)) fragment[p] = load_weak(packet_at(from, 0) + tile.wire + p * kWarp);
  }
}

template <class K>
ALLSUM_DEVICE void load_codes(const Args &args, const char *results, Tile tile,
                              typename K::Fragment &fragment) {
  FOR_EACH(p, K::kDepth) {
    if (!has_packet(tile, p)) continue;
    fragment[p] = with_first_half(load_weak(at<uint64_t>(results, 0) + tile.wire + p * kWarp));
    if (is_group_leader<K>(args, tile, p)) {
      fragment[p].word[kScaleWord] = load_weak(scale_in(args, results, tile, p));
    }
  }
}

template <class K>
ALLSUM_DEVICE void reduce_own_part(Epilogue<K> &epilogue, const Args &args, Launch &launch) {
  Tile tile = first_tile(args, K::kDepth);
  do {
    Tile mine = unless_failed(launch, own_tile(args, tile));
    set_tile(epilogue, args, own_output_tile(args, tile));
    prefetch(epilogue, args);
    typename K::Fragment result = {};
    if (!K::kNorm && has_one_term(args)) {
      load_part<K>(source_of(args, launch, lowest_bit(args.parts.terms)), mine, result);
    } else {
      pull_tile<K>(args, launch, mine, result);
    }
    begin_epilogue(epilogue, args, launch, result);
    finish_epilogue(epilogue, args, launch, result);
    if (args.parts.receivers) store_result<K>(args, launch, mine, result);
  } while (advance(args, tile));
}

template <class K>
ALLSUM_DEVICE void gather(Epilogue<K> &epilogue, const Args &args, const Launch &launch) {
  uint32_t senders = args.parts.senders & (args.parts.terms ? args.peers : UINT32_MAX);
  if (!senders) return;
  auto from = [&](uint32_t rank) {
    return K::kNorm || relays(args)
               ? at<const char>(args.workspaces[rank], result_start(args, launch))
               : source_of(args, launch, rank);
  };
  Tile tile = first_tile(args, K::kDepth);
  do {
    auto take = [&](uint32_t first, uint32_t wanted, auto &fragments) {
      auto part = [&](int k) {
        return only_if(has_bit(wanted, k) && !launch.failed, in_part(args, tile, first + k));
      };
      if (exchanges_codes<K>(args)) {
        FOR_EACH(k, kPartsAtOnce<K>)
        load_codes<K>(args, from(first + k), part(k), fragments[k]);
      } else {
        FOR_EACH(k, kPartsAtOnce<K>) load_part<K>(from(first + k), part(k), fragments[k]);
      }
    };
    gather_parts<K>(epilogue, args, tile, senders, take);
  } while (advance(args, tile));
}

template <class K>
ALLSUM_DEVICE void pull_parts(const Args &args) {
  Epilogue<K> epilogue;
  init_epilogue(epilogue, args);
  Launch launch = begin_launch<K>(args);
  uint32_t barriers = barriers_so_far(args, launch);
  if (stages_input(args)) stage_parts<K>(args, launch);
  publish_input(args, launch, barriers);
  if (K::kNorm || args.parts.terms) reduce_own_part<K>(epilogue, args, launch);
  if (relays(args)) peer_barrier<Barrier::kStoresDone>(args, launch, barriers);
  gather<K>(epilogue, args, launch);
  pad_scales<K>(args);
  pdl_trigger();
  if (!stages_input(args) && !relays(args)) {
    signal_and_wait<Barrier::kLoadsDone>(args, launch, barriers);
  }
  end_launch(args, launch);
  poison_if_failed<K>(args, launch);
}

ALLSUM_DEFINE_PARTS(ALLSUM_PULL_PARTS_VARIANTS)
