// Stores quantised packets in the caller's layouts.
#pragma once

#include "csrc/kernels/epilogue/quantise.cuh"

constexpr uint32_t kSwizzleRows = 128;

ALLSUM_DEVICE uint32_t group_of(const Args &args, Tile tile, int p) {
  return (tile.column + p * kWarp) >> args.quant.group_shift;
}

// The first packet of a group deals with its scale.
template <class K>
ALLSUM_DEVICE bool is_group_leader(const Args &args, Tile tile, int p) {
  return !has_format<K>(args, ALLSUM_FP8_STATIC) &&
         group_of(args, tile, p) << args.quant.group_shift == tile.column + p * kWarp;
}

// Where a packet's codes and scale go. Either is NULL if they go nowhere.
struct QuantRef {
  char *codes;
  char *scale;
  uint32_t packets_left;  // for codes, in bytes
  uint32_t spare_bytes;   // after the scale, to be zeroed
};

template <class K>
ALLSUM_DEVICE QuantRef quant_ref(const Args &args, Tile tile, int p) {
  const allsum_quant_args &quant = args.quant;
  uint32_t row = args.first_row + tile.row + tile.part * quant.part_rows;
  uint32_t first = (tile.column + p * kWarp) * K::T::kLanes >> has_format<K>(args, ALLSUM_NVFP4);
  uint32_t group = group_of(args, tile, p);
  uint64_t scale = row * quant.scales_stride;
  if (!has_format<K>(args, ALLSUM_FP8_PER_TOKEN)) {
    if (quant.is_swizzled) {
      scale =
          row / kSwizzleRows * quant.scales_stride + row % 32 * 16 + row % kSwizzleRows / 32 * 4;
    }
    scale += group / 4 * quant.quad_stride + group % 4 * quant.group_stride;
  }
  bool exists = has_packet(tile, p);
  return {exists ? quant.codes + row * quant.codes_stride + first : nullptr,
          exists && is_group_leader<K>(args, tile, p) ? quant.scales + scale : nullptr,
          quant.row_codes - first,
          group + 1 == quant.groups ? quant.padded_groups - quant.groups : 0};
}

// Of a packet whose codes take `Bytes`.
template <class K, uint32_t Bytes>
ALLSUM_DEVICE void store_codes(const Args &args, QuantRef ref, Packet packet) {
  using Word =
      std::conditional_t<Bytes == 8, uint64_t, std::conditional_t<Bytes == 4, uint32_t, uint16_t>>;
  auto codes = static_cast<Word>(packet.word[0] | static_cast<Word>(packet.word[1]) << 4 * Bytes);
  if (!K::kFallback || args.quant.is_aligned) return store_weak(at<Word>(ref.codes, 0), codes);
  ALLSUM_UNROLL_BY(1)
  for (uint32_t i = 0; i < min(Bytes, ref.packets_left); i++) {
    store_weak(at<uint8_t>(ref.codes, i), static_cast<uint8_t>(codes >> 8 * i));
  }
}

template <class K>
ALLSUM_DEVICE void store_quantised(const Args &args, QuantRef ref, Packet packet) {
  constexpr uint32_t kLanes = K::T::kLanes;
  bool is_nvfp4 = has_format<K>(args, ALLSUM_NVFP4);
  if (ref.codes && is_nvfp4) store_codes<K, kLanes / 2>(args, ref, packet);
  if (ref.codes && !is_nvfp4) store_codes<K, kLanes>(args, ref, packet);
  if (has_format<K>(args, ALLSUM_FP8_STATIC) || !ref.scale) return;
  uint32_t scale = packet.word[kScaleWord];
  if (!is_nvfp4 && !has_format<K>(args, ALLSUM_FP8_PER_GROUP_UE8M0)) {
    return store_weak(at<uint32_t>(ref.scale, 0), scale);
  }
  store_weak(at<uint8_t>(ref.scale, 0), static_cast<uint8_t>(scale));
  FOR_EACH(i, 3) {
    if (i < static_cast<int>(ref.spare_bytes)) store_weak(at<uint8_t>(ref.scale, 1 + i), 0);
  }
}

// The whole grid zeroes the rows that fill the last swizzled tile. A word holds one row's scales,
// and a packet the words of every 32nd row.
template <class K>
ALLSUM_DEVICE void pad_scales(const Args &args) {
  const allsum_quant_args &quant = args.quant;
  bool has_bytes =
      has_format<K>(args, ALLSUM_NVFP4) || has_format<K>(args, ALLSUM_FP8_PER_GROUP_UE8M0);
  if (!has_feature<K>(args, ALLSUM_FEATURE_QUANTISE) || !has_bytes || !quant.pad_from_row) return;
  char *tile = quant.scales + quant.pad_from_row / kSwizzleRows * quant.scales_stride;
  uint32_t threads = blockDim.x * blockDim.y;
  uint32_t first = block_index() * threads + threadIdx.y * blockDim.x + threadIdx.x;
  uint32_t words = quant.padded_groups * kSwizzleRows / 4;
  uint32_t step = 4 * gridDim.x * gridDim.y * threads;
  ALLSUM_UNROLL_BY(1)
  for (uint32_t word = 4 * first; word < words; word += step) {
    FOR_EACH(i, 4) {
      bool is_padding = i * 32 + lane_index() >= quant.pad_from_row % kSwizzleRows;
      if (is_padding) store_weak(at<uint32_t>(tile, 0) + word + i, 0);
    }
  }
}
