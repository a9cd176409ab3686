// Turns a tile of the norm's output into codes and scales, by the formulas of allsum.h.
//
// A quantised packet has its codes in words 0 and 1, as to_codes leaves them, and its group's scale
// in word 2.
#pragma once

#include "csrc/kernels/core/minifloat.cuh"
#include "csrc/kernels/epilogue/row_reduction.cuh"

constexpr int kScaleWord = 2;

ALLSUM_DEVICE bool is_finite(float magnitude) { return bits_from_float(magnitude) < kInfinityBits; }

// What depends on the caller's one scale alone: its reciprocal for the static format.
template <class K>
ALLSUM_DEVICE float given_factor(const Args &args, uint32_t scale_bits) {
  float scale = float_from_bits(scale_bits);
  return has_format<K>(args, ALLSUM_FP8_STATIC) ? div_rn(1, scale) : scale;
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

template <class K>
ALLSUM_DEVICE float fp8_scale(const Args &args, float amax) {
  constexpr float kTiny = 1e-10F;
  bool is_per_group = has_format<K>(args, ALLSUM_FP8_PER_GROUP);
  float least = has_format<K>(args, ALLSUM_FP8_PER_TOKEN) ? 1 / (512 * kLargestE4m3) : kTiny;
  // A quotient that underflows is below `least`.
  float scale =
      quotient(is_per_group ? max_number(amax, kTiny) : amax, kLargestE4m3, 1 / kLargestE4m3);
  if (!is_per_group) scale = max_number(scale, least);
  if (has_format<K>(args, ALLSUM_FP8_PER_GROUP_UE8M0)) {
    scale = power_of_two((bits_from_float(scale) + 0x7FFFFF) >> 23);
  }
  return is_finite(amax) ? scale : float_from_bits(kNanBits);
}

template <class K, class T = typename K::T>
ALLSUM_DEVICE Packet to_scaled_fp8(const Args &args, const Lanes<T> &values, float amax) {
  float scale = fp8_scale<K>(args, amax);
  Packet packet = to_codes<8>(divided_by(values, scale));
  packet.word[kScaleWord] =
      bits_from_float(scale) >> (has_format<K>(args, ALLSUM_FP8_PER_GROUP_UE8M0) ? 23 : 0);
  return packet;
}

template <class T>
ALLSUM_DEVICE Packet to_nvfp4(const Lanes<T> &values, float amax, float global) {
  float wanted = mul_rn(global, divide_magnitude(amax, kLargestE2m1, 1 / kLargestE2m1));
  uint32_t code = is_finite(amax) ? to_e4m3(wanted, 0) : kNanE4m3;
  float scale = code == kNanE4m3 ? float_from_bits(kNanBits) : from_e4m3(code);
  Packet packet = to_codes<4>(times(values, scale == 0 ? 0 : div_rn(global, scale)));
  packet.word[kScaleWord] = code;
  return packet;
}

template <class K>
ALLSUM_DEVICE float row_amax(const Args &args, RowReduction<K> &row,
                             const typename K::Fragment &y) {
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
                            typename K::Fragment &fragment) {
  if (has_format<K>(args, ALLSUM_FP8_STATIC)) {
    FOR_EACH(p, K::kDepth) fragment[p] = to_codes<8>(times(unpack<T>(fragment[p]), factor));
    return;
  }
  bool is_per_token = has_format<K>(args, ALLSUM_FP8_PER_TOKEN);
  bool is_nvfp4 = has_format<K>(args, ALLSUM_NVFP4);
  float amax = is_per_token ? row_amax(args, row, fragment) : 0;
  auto step = [&](int, Packet y) {
    Lanes<T> values = unpack<T>(y);
    uint32_t lanes = is_nvfp4 ? 16 / T::kLanes : 1U << args.quant.group_shift;
    if (!is_per_token) amax = butterfly<Largest>(float_from_bits(largest_magnitude(values)), lanes);
    return is_nvfp4 ? to_nvfp4(values, amax, factor) : to_scaled_fp8<K>(args, values, amax);
  };
  if constexpr (K::kAllFusions) {
    transform_rolled(fragment, step);
  } else {
    FOR_EACH(p, K::kDepth) fragment[p] = step(p, fragment[p]);
  }
}
