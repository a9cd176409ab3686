// Exchanges of parts: every collective in which ranks own whole runs of a tensor. A thread handles
// the same tile of each part. The masks of allsum_parts_args choose among three steps:
//
//   send    the input to each target: one part for all, or under ALLSUM_FEATURE_SCATTER a part each
//   reduce  what the terms sent, and run the epilogue on it
//   gather  from the senders what they sent, or under ALLSUM_FEATURE_RELAY their results
//
// All-gather sends and gathers, reduce-scatter sends and reduces, and a sharded all-reduce does all
// three. What is only moved keeps every bit, and so does a reduction of one term.
#pragma once

#include "csrc/kernels/epilogue/poison.cuh"
#include "csrc/kernels/prologue/prologue.cuh"

// Parts whose tiles are in flight at once.
template <class K>
constexpr int kPartsAtOnce = K::kFallback ? 1 + 3 * (K::kDepth == 1) + (K::kDepth == 2)
                                          : (K::kRanks < 8 / K::kDepth ? K::kRanks : 8 / K::kDepth);

ALLSUM_DEVICE bool scatters(const Args &args) { return args.features & ALLSUM_FEATURE_SCATTER; }
ALLSUM_DEVICE bool relays(const Args &args) { return args.features & ALLSUM_FEATURE_RELAY; }

ALLSUM_DEVICE bool has_one_term(const Args &args) {
  return (args.parts.terms & (args.parts.terms - 1)) == 0;
}

ALLSUM_DEVICE Tile own_tile(const Args &args, Tile tile) { return in_part(args, tile, args.rank); }

ALLSUM_DEVICE Tile own_output_tile(const Args &args, Tile tile) {
  return only_if(has_bit(args.parts.senders, args.rank), own_tile(args, tile));
}

// Those of `parts` that reach as far as the tile.
ALLSUM_DEVICE uint32_t parts_with(const Args &args, Tile tile, uint32_t parts) {
  uint32_t count = args.parts.short_part + (tile.wire < args.parts.short_wire_end);
  return has_packet(tile, 0) ? parts & ((1U << count) - 1) : 0;
}

// The tile of one part, which is empty unless that is among `parts`.
template <class K>
ALLSUM_DEVICE Tile part_among(const Args &args, Tile tile, uint32_t parts, uint32_t part) {
  if (K::kDepth > 1) return only_if(has_bit(parts, part), in_part(args, tile, part));
  return {tile.row, tile.column, tile.wire, has_bit(parts_with(args, tile, parts), part), part};
}

// Calls `use(tile, fragment)` with this tile of each of the input's `parts`.
template <class K, class Use>
ALLSUM_DEVICE void for_each_input_part(const Args &args, Launch &launch, Tile tile, uint32_t parts,
                                       Use use) {
  if (K::kFallback || has_feature<K>(args, ALLSUM_FEATURE_MOE)) {
    ALLSUM_UNROLL_BY(1)
    for (; parts; parts &= parts - 1) {
      typename K::Fragment fragment = {};
      Tile part = in_part(args, tile, lowest_bit(parts));
      load_input<K>(args, launch, tile_ref(args.input, part), fragment);
      use(unless_failed(launch, part), fragment);
    }
    return;
  }
  constexpr int kCount = kPartsAtOnce<K>;
  ALLSUM_UNROLL_BY(1)
  for (uint32_t first = 0; first < K::kRanks; first += kCount) {
    auto part = [&](int k) { return part_among<K>(args, tile, parts, first + k); };
    typename K::Fragment fragments[kCount];
    FOR_EACH(k, kCount) load<K>(args, tile_ref(args.input, part(k)), fragments[k]);
    FOR_EACH(k, kCount) use(unless_failed(launch, part(k)), fragments[k]);
  }
}

// Stores this tile of each of the output's `parts`. `take(first, wanted, fragments)` gets those of
// part `first` and on.
template <class K, class Take>
ALLSUM_DEVICE void gather_parts(Epilogue<K> &epilogue, const Args &args, Tile tile, uint32_t parts,
                                Take take) {
  constexpr int kCount = kPartsAtOnce<K>;
  ALLSUM_UNROLL_BY(1)
  for (uint32_t first = 0; first < K::kRanks && parts >> first; first += kCount) {
    auto part = [&](int k) { return part_among<K>(args, tile, parts, first + k); };
    typename K::Fragment fragments[kCount] = {};
    take(first, parts_with(args, tile, parts) >> first, fragments);
    if (!K::kFallback && !has_feature<K>(args, ALLSUM_FEATURE_QUANTISE)) {
      FOR_EACH(k, kCount) store<K>(args, tile_ref(args.output, part(k)), fragments[k]);
      continue;
    }
    ALLSUM_UNROLL_BY(1)
    for (int k = 0; k < kCount; k++) {  // as in transform_rolled
      if (has_bit(parts, first + k)) store_gathered(epilogue, args, part(k), fragments[0]);
      FOR_EACH(next, kCount - 1) copy(fragments[next], fragments[next + 1]);
    }
  }
}
