// The reference's formats and layouts, against their definitions and some worked examples.
#include <math.h>

#include "support/reference/compression.h"
#include "support/reference/minifloat.h"
#include "tests/harness/harness.h"

static float from_fields(int code, int mantissa_bits, int bias) {
  int exponent = code >> mantissa_bits;
  int significand = code % (1 << mantissa_bits) + (exponent ? 1 << mantissa_bits : 0);
  return ldexpf((float)significand, (exponent ? exponent : 1) - bias - mantissa_bits);
}

static void check_minifloat(uint8_t (*to)(float), float (*from)(uint8_t), int mantissa_bits,
                            int bias, uint8_t largest, uint8_t sign) {
  for (uint8_t code = 0; code <= largest; code++) {
    float value = from_fields(code, mantissa_bits, bias);
    float tie = (value + from_fields(code + 1, mantissa_bits, bias)) / 2;
    uint8_t above = code < largest ? code + 1 : code;
    CHECKF(from(code) == value && from(code | sign) == -value && to(value) == code &&
               to(-value) == (code | sign) && to(nextafterf(tie, 0)) == code &&
               to(tie) == (code % 2 ? above : code) && to(nextafterf(tie, INFINITY)) == above,
           "code %#x", code);
  }
  CHECK(to(INFINITY) == largest && to(-INFINITY) == (largest | sign) && to(-NAN) == sign - 1);
}

TEST(reference, minifloats_round_to_nearest_even_and_saturate) {
  check_minifloat(ref_to_e4m3, ref_from_e4m3, 3, 7, 126, REF_E4M3_SIGN);
  check_minifloat(ref_to_e2m1, ref_from_e2m1, 1, 1, 7, REF_E2M1_SIGN);
  CHECK(ref_from_e4m3(126) == 448 && ref_from_e2m1(7) == 6 && isnan(ref_from_e4m3(0xFF)));
}

TEST(reference, scales_lie_where_the_header_says) {
  ref_quantised q = {ALLSUM_QUANT_INIT, .rows = 201, .hidden = 6 * 32};
  q.quant.group = 32;
  q.quant.format = ALLSUM_FP8_PER_GROUP;
  CHECK(ref_scale_offset(&q, 200, 5) == (200 * 6 + 5) * 4);
  q.quant.layout = ALLSUM_COLUMN_MAJOR;
  CHECK(ref_scale_offset(&q, 200, 5) == (5 * 201 + 200) * 4);
  q.quant.format = ALLSUM_FP8_PER_GROUP_UE8M0;
  CHECK(ref_scale_offset(&q, 200, 5) == (204 + 200) * 4 + 1 && ref_scales_extent(&q) == 204 * 8);
  q.quant.layout = ALLSUM_SWIZZLED_128X4;
  CHECK(ref_scale_offset(&q, 200, 5) == 128 * 8 + 512 + 8 * 16 + 2 * 4 + 1);
  CHECK(ref_scales_extent(&q) == 256 * 8);
}

TEST(reference, compression_scales_each_block_by_a_power_of_two) {
  float values[][4] = {{255, 17, 0x1p-10F, -0x3p-10F},
                       {0x1.FEp127F, 1, -1, 0x1p111F},
                       {0x1p-130F, 0x1p-135F, 0x1p-136F, 0},
                       {1, 2, INFINITY, 3}};
  const float wanted[][4] = {{256, 16, 0, -0x1p-8F},
                             {INFINITY, 0, -0.0F, 0x1p111F},
                             {0x1p-130F, 0x1p-135F, 0, 0},
                             {NAN, NAN, NAN, NAN}};
  ref_round_trip(ALLSUM_COMPRESS_FP8, ALLSUM_FLOAT32, 1, 16, values);
  CHECK(ref_first_difference(ALLSUM_FLOAT32, values, wanted, 16) == 16);
}
