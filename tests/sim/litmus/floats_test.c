// The 16-bit conversions, against the formats' definitions.
#include <math.h>

#include "sim/device.h"
#include "tests/gtest_adapter/test.h"

typedef struct {
  int fraction_bits, bias;
  uint32_t (*round)(float value);
  uint32_t (*add)(uint32_t a, uint32_t b);
} format;

static const format f16 = {10, 15, sim_f16_from_float, sim_add_f16x2};
static const format bf16 = {7, 127, sim_bf16_from_float, sim_add_bf16x2};

static uint32_t infinity_of(format type) {
  return 0x7FFFU >> type.fraction_bits << type.fraction_bits;
}

// Reads infinity's bits as one more finite number, as rounding does.
static double value_of(format type, uint32_t bits) {
  uint32_t one = 1U << type.fraction_bits;
  int exponent = (int)(bits / one);
  uint32_t digits = bits % one + (exponent ? one : 0);
  return ldexp(digits, (exponent ? exponent : 1) - type.bias - type.fraction_bits);
}

static void check_rounding(format type) {
  for (uint32_t bits = 0; bits < infinity_of(type); bits++) {
    float exact = (float)value_of(type, bits);
    float tie = (float)((value_of(type, bits) + value_of(type, bits + 1)) / 2);
    CHECKF(type.round(exact) == bits && type.round(-exact) == (bits | 0x8000), "%#x", bits);
    CHECKF(type.round(nextafterf(tie, 0)) == bits, "below the tie after %#x", bits);
    CHECKF(type.round(tie) == bits + bits % 2, "at the tie after %#x", bits);
    CHECKF(type.round(nextafterf(tie, INFINITY)) == bits + 1, "above the tie after %#x", bits);
  }
  CHECK(type.round(INFINITY) == infinity_of(type) && type.round(-NAN) == 0x7FFF);
}

TEST(floats, f16_rounds_to_nearest_even) { check_rounding(f16); }
TEST(floats, bf16_rounds_to_nearest_even) { check_rounding(bf16); }

TEST(floats, f16_widens_exactly) {
  for (uint32_t bits = 0; bits < infinity_of(f16); bits++) {
    CHECKF(sim_float_from_f16(bits) == value_of(f16, bits), "%#x", bits);
  }
  CHECK(signbit(sim_float_from_f16(0x8000)) && sim_float_from_f16(0xFC00) == -INFINITY);
  CHECK(isnan(sim_float_from_f16(0xFC01)));
}

// In the low halves, two subnormals; in the high halves, opposite infinities.
static void check_sums(format type) {
  uint32_t infinity = infinity_of(type) << 16;
  CHECK(type.add(infinity | 1, 0x80000000 | infinity | 2) == (0x7FFFU << 16 | 3));
}

TEST(floats, pairs_add_lane_by_lane) {
  check_sums(f16);
  check_sums(bf16);
}
