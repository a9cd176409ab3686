// The 16-bit float instructions. The CPU reference has conversions of its own, so that each checks
// the other.
#include <math.h>

#include "sim/device.h"

enum { NAN_16 = 0x7FFF, NAN_32 = 0x7FFFFFFF, F16_INFINITY = 0x7C00, REBIAS = (127 - 15) << 23 };

typedef union {
  float value;
  uint32_t bits;
} word;

static float from_bits(uint32_t bits) { return (word){.bits = bits}.value; }
static uint32_t to_bits(float value) { return (word){.value = value}.bits; }

static uint32_t shift_to_nearest_even(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

float sim_float_from_f16(uint32_t bits) {
  uint32_t sign = (bits & 0x8000) << 16;
  uint32_t magnitude = bits & 0x7FFF;
  if (magnitude > F16_INFINITY) return from_bits(NAN_32);
  if (magnitude == F16_INFINITY) return from_bits(sign | to_bits(INFINITY));
  if (magnitude < 0x400) return from_bits(sign | to_bits((float)magnitude * 0x1p-24F));
  return from_bits(sign | ((magnitude << 13) + REBIAS));
}

uint32_t sim_f16_from_float(float value) {
  if (isnan(value)) return NAN_16;
  uint32_t sign = to_bits(value) >> 16 & 0x8000;
  float magnitude = fabsf(value);
  if (magnitude >= 0x1p16F) return sign | F16_INFINITY;
  // Floats above 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
  if (magnitude < 0x1p-14F) return sign | (to_bits(magnitude + 0.5F) - to_bits(0.5F));
  return sign | shift_to_nearest_even(to_bits(magnitude) - REBIAS, 13);
}

uint32_t sim_bf16_from_float(float value) {
  return isnan(value) ? NAN_16 : shift_to_nearest_even(to_bits(value), 16);
}

// Rounding twice is harmless in these sums: fp32 has over twice the digits, and two more.

uint32_t sim_add_f16x2(uint32_t a, uint32_t b) {
  float low = sim_float_from_f16(a & 0xFFFF) + sim_float_from_f16(b & 0xFFFF);
  float high = sim_float_from_f16(a >> 16) + sim_float_from_f16(b >> 16);
  return sim_f16_from_float(low) | sim_f16_from_float(high) << 16;
}

uint32_t sim_add_bf16x2(uint32_t a, uint32_t b) {
  float low = from_bits(a << 16) + from_bits(b << 16);
  float high = from_bits(a & 0xFFFF0000) + from_bits(b & 0xFFFF0000);
  return sim_bf16_from_float(low) | sim_bf16_from_float(high) << 16;
}
