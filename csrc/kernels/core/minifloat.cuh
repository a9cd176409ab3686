// e4m3 and e2m1. Both round to nearest even and saturate. The NaN that a product makes, which is
// positive, gets the highest positive code.
#pragma once

#include "csrc/kernels/core/dtypes.cuh"

constexpr float kLargestE4m3 = 448;
constexpr float kLargestE2m1 = 6;
constexpr uint32_t kNanE4m3 = 0x7F;

ALLSUM_DEVICE float power_of_two(uint32_t biased_exponent) {
  return float_from_bits(biased_exponent << 23);
}

// Adds a number whose last place is the format's at this magnitude. That rounds, and the difference
// in bits then counts the format's steps.
template <int ExponentBits, int MantissaBits>
ALLSUM_DEVICE uint32_t to_minifloat(float value, float largest) {
  constexpr uint32_t kLeastExponent = 127 + 2 - (1 << (ExponentBits - 1));
  constexpr int kSignAt = ExponentBits + MantissaBits;
  uint32_t bits = bits_from_float(value) & ~kSignBit;
  if (ExponentBits == 4 && bits > kInfinityBits) return kNanE4m3;
  bits = min(bits, bits_from_float(largest));
  uint32_t exponent = max(bits >> 23, kLeastExponent);
  float anchor = power_of_two(exponent + 23 - MantissaBits);
  uint32_t steps = bits_from_float(add_rn(float_from_bits(bits), anchor)) - bits_from_float(anchor);
  return (steps + ((exponent - kLeastExponent) << MantissaBits)) |
         bits_from_float(value) >> 31 << kSignAt;
}

// Two codes, the first in the low bits.
ALLSUM_DEVICE uint32_t to_e4m3(float first, float second) {
  if (kConvertsToE4m3) return pack_e4m3x2({first, second});
  return to_minifloat<4, 3>(first, kLargestE4m3) | to_minifloat<4, 3>(second, kLargestE4m3) << 8;
}

ALLSUM_DEVICE uint32_t to_e2m1(float first, float second) {
  return to_minifloat<2, 1>(first, kLargestE2m1) | to_minifloat<2, 1>(second, kLargestE2m1) << 4;
}

// Of the low byte, which is no NaN. Its bits are an fp32's, but for the exponent's bias.
ALLSUM_DEVICE float from_e4m3(uint32_t code) {
  return mul_rn(float_from_bits((code & 0x80) << 24 | (code & 0x7F) << 20), 0x1p120F);
}

// A packet's codes lie in the low bits of two words, half in each.
template <int CodeBits, class T>
ALLSUM_DEVICE Packet to_codes(const Lanes<T> &values) {
  constexpr int kPairsPerWord = T::kLanes / 4;
  Packet codes = {};
  FOR_EACH(i, T::kLanes / 2) {
    float first = values.lane[2 * i];
    float second = values.lane[2 * i + 1];
    uint32_t pair = CodeBits == 8 ? to_e4m3(first, second) : to_e2m1(first, second);
    codes.word[i / kPairsPerWord] |= pair << i % kPairsPerWord * 2 * CodeBits;
  }
  return codes;
}
