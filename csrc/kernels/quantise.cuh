// Turns a tile of the norm's output into codes and scales, by the formulas of allsum.h.
//
// A quantised packet has its codes in words 0 and 1, as to_codes leaves them, and its group's scale
// in word 2.
#pragma once

#include "csrc/kernels/minifloat.cuh"
#include "csrc/kernels/row_reduction.cuh"

constexpr int kScaleWord = 2;

ALLSUM_DEVICE bool is_finite(float magnitude) { return bits_from_float(magnitude) < kInfinityBits; }

// What depends on the caller's one scale alone: its reciprocal for the static format.
ALLSUM_DEVICE float given_factor(const allsum_quant_args &quant, uint32_t scale_bits) {
  float scale = float_from_bits(scale_bits);
  return quant.format == ALLSUM_FP8_STATIC ? div_rn(1, scale) : scale;
}

template <class T>
ALLSUM_DEVICE Lanes<T> times(Lanes<T> values, float factor) {
  FOR_EACH(i, T::kLanes) values.lane[i] = mul_rn(values.lane[i], factor);
  return values;
}

// A quotient that underflows is far below the least code.
template <class T>
ALLSUM_DEVICE Lanes<T> divided_by(Lanes<T> values, float divisor) {
  float inverse = div_rn(1, divisor);
  FOR_EACH(i, T::kLanes) values.lane[i] = quotient(values.lane[i], divisor, inverse);
  return values;
}

ALLSUM_DEVICE float fp8_scale(uint32_t format, float amax) {
  constexpr float kTiny = 1e-10F;
  if (!is_finite(amax)) return float_from_bits(kNanBits);
  float scale =
      div_rn(format == ALLSUM_FP8_PER_GROUP ? max_number(amax, kTiny) : amax, kLargestE4m3);
  if (format == ALLSUM_FP8_PER_GROUP) return scale;
  if (format == ALLSUM_FP8_PER_TOKEN) return max_number(scale, 1 / (512 * kLargestE4m3));
  return power_of_two((bits_from_float(max_number(scale, kTiny)) + 0x7FFFFF) >> 23);
}

template <class T>
ALLSUM_DEVICE Packet to_scaled_fp8(uint32_t format, const Lanes<T> &values, float amax) {
  float scale = fp8_scale(format, amax);
  Packet packet = to_codes<8>(divided_by(values, scale));
  packet.word[kScaleWord] =
      bits_from_float(scale) >> (format == ALLSUM_FP8_PER_GROUP_UE8M0 ? 23 : 0);
  return packet;
}

template <class T>
ALLSUM_DEVICE Packet to_nvfp4(const Lanes<T> &values, float amax, float global) {
  uint32_t code =
      is_finite(amax) ? to_e4m3(mul_rn(global, div_rn(amax, kLargestE2m1)), 0) : kNanE4m3;
  float scale = code == kNanE4m3 ? float_from_bits(kNanBits) : from_e4m3(code);
  Packet packet = to_codes<4>(times(values, scale == 0 ? 0 : div_rn(global, scale)));
  packet.word[kScaleWord] = code;
  return packet;
}

template <class K>
ALLSUM_DEVICE float row_amax(const Args &args, RowReduction<K> &row, const typename K::Batch &y) {
  float largest[K::kDepth];
  FOR_EACH(p, K::kDepth) {
    largest[p] = float_from_bits(largest_magnitude(unpack<typename K::T>(y[p])));
  }
  start_row_reduction<Largest>(row, largest);
  return finish_row_reduction<Largest>(args, row);
}

// The whole team takes part.
template <class K, class T = typename K::T>
ALLSUM_DEVICE void quantise(const Args &args, RowReduction<K> &row, float factor,
                            typename K::Batch &batch) {
  uint32_t format = args.quant.format;
  if (format == ALLSUM_FP8_STATIC) {
    FOR_EACH(p, K::kDepth) batch[p] = to_codes<8>(times(unpack<T>(batch[p]), factor));
    return;
  }
  float amax = format == ALLSUM_FP8_PER_TOKEN ? row_amax(args, row, batch) : 0;
  transform_rolled(batch, [&](int, Packet y) {
    Lanes<T> values = unpack<T>(y);
    if (format != ALLSUM_FP8_PER_TOKEN) {
      amax = butterfly<Largest>(float_from_bits(largest_magnitude(values)),
                                1U << args.quant.group_shift);
    }
    return format == ALLSUM_NVFP4 ? to_nvfp4(values, amax, factor)
                                  : to_scaled_fp8(format, values, amax);
  });
}
