// How every launch ends. A block that has failed leaves nothing plausible in its outputs.
#pragma once

#include "csrc/kernels/epilogue.cuh"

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
  store_packet<K>(args, place_if_present(args.output, tile), p, poison());
  if constexpr (K::kNorm) {
    Place residual = place_if_present(args.norm.residual_out, only_if(is_own, tile));
    store_packet<K>(args, residual, p, poison());
  }
  if constexpr (kMayTake<K, ALLSUM_DO_QUANTISE>) {
    if (takes<K>(args, ALLSUM_DO_QUANTISE)) {
      store_quantised<K>(args, place_codes<K>(args, tile, p), poison());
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
ALLSUM_DEVICE void conclude(const Args &args, const Launch &launch) {
  if (launch.failed) end_in_failure<K>(args, launch.epoch);
}

// The end of a launch with one tile. Where registers allow, its chores overlap the row's reduction.
template <class K>
ALLSUM_DEVICE void emit_and_end(Epilogue<K> &epilogue, const Args &args, Launch &launch,
                                typename K::Batch &batch) {
  if (K::kHolds) end_launch(args, launch);
  emit(epilogue, args, launch, batch);
  pdl_trigger();
  if (!K::kHolds) end_launch(args, launch);
  conclude<K>(args, launch);
}
