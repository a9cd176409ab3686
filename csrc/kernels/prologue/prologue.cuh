// Where a tile of this rank's input comes from: the input tensor, or a weighted sum of MoE experts.
#pragma once

#include "csrc/kernels/core/dtypes.cuh"
#include "csrc/kernels/core/launch.cuh"
#include "csrc/kernels/core/tensor.cuh"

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

// Each lane looks up one of 32 experts, for the whole warp. One that is skipped adds -0 * 0, which
// changes nothing.
struct Experts {
  float row;  // its bits
  float weight;
};

template <class T>
ALLSUM_DEVICE Experts look_up_experts(const Args &args, Tile tile, uint32_t first) {
  const allsum_moe_args &moe = args.moe;
  bool warp_has_packets = tile.packets_left + static_cast<int>(lane_index()) > 0;
  uint32_t k = first + lane_index();
  if (k >= moe.top_k || !warp_has_packets) return {float_from_bits(kNoExpert), -0.0F};
  uint32_t token = args.first_row + tile.row + tile.part * args.parts.rows;
  uint32_t slot = token * moe.token_step + k * moe.expert_step;
  uint32_t row = moe.indices ? load_weak(moe.indices + slot) : slot;
  float weight = expert_weight<T>(moe, slot);
  return {float_from_bits(row), row < moe.rows ? weight : -0.0F};
}

// Adds some of them, from lane `first` on. Returns the most rows that any of their indices needs.
template <class K, class T = typename K::T>
ALLSUM_DEVICE uint32_t add_experts(const Args &args, Tile tile, int p, Experts experts,
                                   uint32_t first, Lanes<T> &total) {
  TileRef ref = tile_ref(args.input, {0, tile.column, tile.wire, tile.packets_left, 0});
  const Packet *in_row_0 = ref.vectors + p * kWarp;
  uint32_t valid_rows = has_packet(tile, p) ? args.moe.rows : 0;
  uint32_t rows[kExpertsInFlight];
  Packet terms[kExpertsInFlight] = {};
  FOR_EACH(k, kExpertsInFlight) {
    rows[k] = ref.tile.row = bits_from_float(shuffle_from(experts.row, first + k));
    if (rows[k] >= valid_rows) continue;
    uint64_t offset = static_cast<uint64_t>(rows[k]) * static_cast<uint32_t>(args.input.stride);
    terms[k] = has_vectors<K>(args.input, ref.tile) ? load_weak(at<Packet>(in_row_0, offset))
                                                    : load_packet<K>(args, ref, p, {});
  }
  uint32_t needed = 0;
  FOR_EACH(k, kExpertsInFlight) {
    float weight = shuffle_from(experts.weight, first + k);
    Lanes<T> term = unpack<T>(terms[k]);
    FOR_EACH(i, T::kLanes) total.lane[i] = fma_rn(weight, term.lane[i], total.lane[i]);
    needed = max(needed, rows[k] + 1);
  }
  return needed;
}

// The whole warp takes part. `experts` are the token's first 32.
template <class K, class T = typename K::T>
ALLSUM_DEVICE Packet combine_experts(const Args &args, Launch &launch, Tile tile, int p,
                                     Experts experts) {
  Packet shared =
      load_packet<K>(args, optional_tile_ref(args.moe.shared, tile), p, minus_zeros<T>());
  Lanes<T> total = {};
  uint32_t rows_needed = 0;
  ALLSUM_UNROLL_BY(1)
  for (uint32_t first = 0; first < args.moe.top_k; first += kExpertsInFlight) {
    if (first && first % kWarp == 0) experts = look_up_experts<T>(args, tile, first);
    rows_needed = max(rows_needed, add_experts<K>(args, tile, p, experts, first % kWarp, total));
  }
  if (rows_needed > args.moe.rows && !launch.failed) fail(args, launch, ALLSUM_ERROR_INDEX);
  Lanes<T> result = unpack<T>(shared);
  FOR_EACH(i, T::kLanes) {
    result.lane[i] = fma_rn(args.moe.routed_scale, total.lane[i], result.lane[i]);
  }
  return has_packet(tile, p) ? pack(result) : Packet{};
}

// `input` refers to args.input.
template <class K>
ALLSUM_DEVICE void load_input(const Args &args, Launch &launch, TileRef input,
                              typename K::Fragment &fragment) {
  if constexpr (kMayHave<K, ALLSUM_FEATURE_MOE>) {
    if (has_feature<K>(args, ALLSUM_FEATURE_MOE)) {
      Experts experts = look_up_experts<typename K::T>(args, input.tile, 0);
      return transform_rolled(fragment, [&](int p, Packet) {
        return combine_experts<K>(args, launch, input.tile, p, experts);
      });
    }
  }
  load<K>(args, input, fragment);
}
