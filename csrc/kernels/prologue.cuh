// Where a tile of this rank's input comes from: the input tensor, or a mixture of its rows.
#pragma once

#include "csrc/kernels/dtypes.cuh"
#include "csrc/kernels/launch.cuh"
#include "csrc/kernels/tensor.cuh"

constexpr int kExpertsInFlight = 4;
constexpr uint32_t kNoExpert = UINT32_MAX;  // the caller's -1

template <class T>
ALLSUM_DEVICE float expert_weight(const allsum_moe_args &moe, uint32_t slot) {
  if (!moe.weights) return 1;
  if constexpr (T::kLanes == 8) {
    if (!moe.has_fp32_weights) return T::unpack(load_weak(at<uint16_t>(moe.weights, 0) + slot)).low;
  }
  return float_from_bits(load_weak(at<uint32_t>(moe.weights, 0) + slot));
}

// Adds the experts from `first` on. One that is skipped adds 0 * -0, which changes nothing.
template <class K, class T = typename K::T>
ALLSUM_DEVICE bool add_experts(const Args &args, Tile tile, int p, uint32_t first,
                               Lanes<T> &total) {
  const allsum_moe_args &moe = args.moe;
  uint32_t token = args.first_row + tile.row + tile.part * args.parts.rows;
  uint32_t rows[kExpertsInFlight];
  float weights[kExpertsInFlight] = {};
  FOR_EACH(k, kExpertsInFlight) {
    uint32_t slot = token * moe.token_step + (first + k) * moe.expert_step;
    rows[k] = kNoExpert;
    if (first + k >= moe.top_k) continue;
    rows[k] = moe.indices ? load_weak(moe.indices + slot) : slot;
    weights[k] = expert_weight<T>(moe, slot);
  }
  bool are_in_range = true;
  Packet terms[kExpertsInFlight];
  FOR_EACH(k, kExpertsInFlight) {
    bool exists = rows[k] < moe.rows;
    are_in_range &= exists || rows[k] == kNoExpert;
    Tile row = only_if(exists, {exists ? rows[k] : 0, tile.column, tile.wire, tile.room, 0});
    terms[k] = load_packet<K>(args, place_in(args.input, row), p, minus_zeros<T>());
  }
  FOR_EACH(k, kExpertsInFlight) {
    Lanes<T> term = unpack<T>(terms[k]);
    float weight = rows[k] < moe.rows ? weights[k] : 0;
    FOR_EACH(i, T::kLanes) total.lane[i] = fma_rn(weight, term.lane[i], total.lane[i]);
  }
  return are_in_range;
}

template <class K, class T = typename K::T>
ALLSUM_DEVICE Packet combine_experts(const Args &args, Launch &launch, Tile tile, int p) {
  if (!has_packet(tile, p)) return {};
  Packet shared =
      load_packet<K>(args, place_if_present(args.moe.shared, tile), p, minus_zeros<T>());
  Lanes<T> total = {};
  bool are_in_range = true;
  ALLSUM_UNROLL_BY(1)
  for (uint32_t first = 0; first < args.moe.top_k; first += kExpertsInFlight) {
    are_in_range &= add_experts<K>(args, tile, p, first, total);
  }
  if (!are_in_range && !launch.failed) fail(args, launch, ALLSUM_ERROR_INDEX);
  Lanes<T> result = unpack<T>(shared);
  FOR_EACH(i, T::kLanes) {
    result.lane[i] = fma_rn(args.moe.routed_scale, total.lane[i], result.lane[i]);
  }
  return pack(result);
}

// `input` is a place in args.input.
template <class K>
ALLSUM_DEVICE void load_input(const Args &args, Launch &launch, Place input,
                              typename K::Batch &batch) {
  if constexpr (K::kNorm) {
    if (takes<K>(args, ALLSUM_DO_COMBINE_EXPERTS)) {
      return transform_rolled(
          batch, [&](int p, Packet) { return combine_experts<K>(args, launch, input.tile, p); });
    }
  }
  load<K>(args, input, batch);
}
