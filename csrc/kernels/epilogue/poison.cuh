// How a launch ends. A block that has failed fills its outputs with NaN, so none looks right.
#pragma once

#include "csrc/kernels/epilogue/epilogue.cuh"

// A NaN in every float type, and as any code or scale.
ALLSUM_DEVICE Packet poison() { return {{UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX}}; }

template <class K, class Step>
ALLSUM_DEVICE void for_each_packet_of_thread(const Args &args, Step step) {
  Tile tile = first_tile(args, K::kDepth);
  do {
    ALLSUM_UNROLL_BY(1)
    for (int p = 0; p < K::kDepth && has_packet(tile, p); p++) step(tile, p);
  } while (advance(args, tile));
}

template <class K>
ALLSUM_DEVICE void poison_outputs(const Args &args, Tile tile, int p, bool is_own) {
  store_packet<K>(args, optional_tile_ref(args.output, tile), p, poison());
  if constexpr (K::kNorm) {
    TileRef residual = optional_tile_ref(args.norm.residual_out, only_if(is_own, tile));
    store_packet<K>(args, residual, p, poison());
  }
  if constexpr (kMayHave<K, ALLSUM_FEATURE_QUANTISE>) {
    if (has_feature<K>(args, ALLSUM_FEATURE_QUANTISE)) {
      store_quantised<K>(args, quant_ref<K>(args, tile, p), poison());
    }
  }
}

template <class K>
ALLSUM_COLD void end_in_failure(const Args &args, uint32_t epoch) {
  announce_failure(args, epoch);
  for_each_packet_of_thread<K>(args, [&](Tile tile, int p) {
    if (!K::kParts) return poison_outputs<K>(args, tile, p, true);
    ALLSUM_UNROLL_BY(1)
    for (uint32_t parts = args.parts.senders; parts; parts &= parts - 1) {
      uint32_t part = lowest_bit(parts);
      poison_outputs<K>(args, in_part(args, tile, part), p, part == args.rank);
    }
  });
}

// After end_launch, and after the last store to an output.
template <class K>
ALLSUM_DEVICE void poison_if_failed(const Args &args, const Launch &launch) {
  if (launch.failed) end_in_failure<K>(args, launch.epoch);
}

// The end of a launch with one tile. Where registers allow, end_launch overlaps the row reduction.
template <class K>
ALLSUM_DEVICE void finish_epilogue_and_launch(Epilogue<K> &epilogue, const Args &args,
                                              Launch &launch, typename K::Fragment &fragment) {
  if (K::kEndsBeforeEpilogue) end_launch(args, launch);
  finish_epilogue(epilogue, args, launch, fragment);
  pdl_trigger();
  if (!K::kEndsBeforeEpilogue) end_launch(args, launch);
  poison_if_failed<K>(args, launch);
}
