// Stores quantised packets in the caller's layouts.
#pragma once

#include "csrc/kernels/quantise.cuh"

constexpr uint32_t kSwizzleRows = 128;

ALLSUM_DEVICE uint32_t group_of(const Args &args, Tile tile, int p) {
  return (tile.column + p * kWarp) >> args.quant.group_shift;
}

// The first packet of a group deals with its scale.
ALLSUM_DEVICE bool leads_group(const Args &args, Tile tile, int p) {
  return args.quant.groups &&
         group_of(args, tile, p) << args.quant.group_shift == tile.column + p * kWarp;
}

// Where a row's codes and scales begin.
struct QuantisedRow {
  char *codes;
  char *scales;
};

ALLSUM_DEVICE QuantisedRow quantised_row(const Args &args, Tile tile) {
  const allsum_quant_args &quant = args.quant;
  uint32_t row = args.first_row + tile.row + tile.part * quant.part_rows;
  uint64_t scales = quant.is_swizzled ? row / kSwizzleRows * quant.scales_stride + row % 32 * 16 +
                                            row % kSwizzleRows / 32 * 4
                                      : row * quant.scales_stride;
  return {quant.codes + row * quant.codes_stride, quant.scales + scales};
}

// Of a packet whose codes take `Bytes`.
template <class K, uint32_t Bytes>
ALLSUM_DEVICE void store_codes(const Args &args, char *row, uint32_t column, Packet packet) {
  using Word =
      std::conditional_t<Bytes == 8, uint64_t, std::conditional_t<Bytes == 4, uint32_t, uint16_t>>;
  auto codes = static_cast<Word>(packet.word[0] | static_cast<Word>(packet.word[1]) << 4 * Bytes);
  uint32_t first = column * Bytes;
  if (!K::kGeneral || args.quant.is_aligned) return store_weak(at<Word>(row, first), codes);
  ALLSUM_UNROLL_BY(1)
  for (uint32_t i = 0; i < Bytes && first + i < args.quant.row_codes; i++) {
    store_weak(at<uint8_t>(row, first + i), static_cast<uint8_t>(codes >> 8 * i));
  }
}

ALLSUM_DEVICE void store_scale(const Args &args, char *row, uint32_t group, uint32_t scale) {
  const allsum_quant_args &quant = args.quant;
  char *to = row + group / 4 * quant.quad_stride + group % 4 * quant.group_stride;
  if (quant.format <= ALLSUM_FP8_PER_GROUP) return store_weak(at<uint32_t>(to, 0), scale);
  store_weak(at<uint8_t>(to, 0), static_cast<uint8_t>(scale));
  if (group + 1 < quant.groups) return;
  ALLSUM_UNROLL_BY(1)
  for (uint32_t i = 1; group + i < quant.padded_groups; i++) store_weak(at<uint8_t>(to, i), 0);
}

template <class K>
ALLSUM_DEVICE void store_quantised(const Args &args, QuantisedRow row, Tile tile, int p,
                                   Packet packet) {
  constexpr uint32_t kLanes = K::T::kLanes;
  if (!has_packet(tile, p)) return;
  uint32_t column = tile.column + p * kWarp;
  if (args.quant.format == ALLSUM_NVFP4) {
    store_codes<K, kLanes / 2>(args, row.codes, column, packet);
  } else {
    store_codes<K, kLanes>(args, row.codes, column, packet);
  }
  if (leads_group(args, tile, p)) {
    store_scale(args, row.scales, group_of(args, tile, p), packet.word[kScaleWord]);
  }
}

// The whole grid zeroes the rows that fill the last swizzled tile. A word holds one row's scales.
ALLSUM_DEVICE void pad_scales(const Args &args) {
  const allsum_quant_args &quant = args.quant;
  if (!quant.pad_from_row) return;
  char *tile = quant.scales + quant.pad_from_row / kSwizzleRows * quant.scales_stride;
  uint32_t threads = blockDim.x * blockDim.y;
  ALLSUM_UNROLL_BY(1)
  for (uint32_t word = block_index() * threads + threadIdx.y * blockDim.x + threadIdx.x;
       word < quant.padded_groups * kSwizzleRows / 4; word += gridDim.x * gridDim.y * threads) {
    uint32_t row = word % 4 * 32 + word / 4 % 32;
    if (row >= quant.pad_from_row % kSwizzleRows) store_weak(at<uint32_t>(tile, 0) + word, 0);
  }
}
