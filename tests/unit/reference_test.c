// The reference's own roundings, against their definitions.
#include <math.h>

#include "tests/harness/harness.h"

// y is the nearest float to 1 / sqrt(x) if x times the square of each neighbouring midpoint falls
// on its side of 1. The midpoints have 25 bits, so fma gives the sign exactly. Other exponents only
// scale.
TEST(reference, rsqrt_is_correctly_rounded) {
  for (uint32_t bits = 0x3F800000; bits < 0x40800000; bits++) {
    float x = 0;
    memcpy(&x, &bits, sizeof x);
    float y = ref_rsqrt(x);
    double below = ((double)y + nextafterf(y, 0)) / 2;
    double above = ((double)y + nextafterf(y, 2)) / 2;
    CHECKF(fma(below * below, x, -1) < 0 && fma(above * above, x, -1) > 0, "%a", (double)x);
  }
}

static uint16_t rounded(allsum_dtype dtype, float value) {
  uint16_t bits = 0;
  ref_set(dtype, &bits, 0, value);
  return bits;
}

static void check_rounding(allsum_dtype dtype, uint16_t one, uint16_t infinity, float least) {
  CHECK(ref_get(dtype, &one, 0) == 1 && ref_get(dtype, &(uint16_t){1}, 0) == least);
  CHECK(isinf(ref_get(dtype, &infinity, 0)) &&
        isnan(ref_get(dtype, &(uint16_t){rounded(dtype, NAN)}, 0)));
  float step = least;
  for (uint16_t low = 0; low < infinity; low++) {
    uint16_t high = (uint16_t)(low + 1);
    float value = ref_get(dtype, &low, 0);
    if (high < infinity) step = ref_get(dtype, &high, 0) - value;
    float middle = value + step / 2;
    CHECKF(rounded(dtype, value) == low && rounded(dtype, -value) == (low | 0x8000) &&
               rounded(dtype, nextafterf(middle, 0)) == low &&
               rounded(dtype, nextafterf(middle, INFINITY)) == high &&
               rounded(dtype, middle) == (low % 2 ? high : low),
           "%s %#x", ref_dtype_name(dtype), low);
  }
}

TEST(reference, rounds_to_nearest_even) {
  check_rounding(ALLSUM_FLOAT16, 0x3C00, 0x7C00, 0x1p-24F);
  check_rounding(ALLSUM_BFLOAT16, 0x3F80, 0x7F80, 0x1p-133F);
}
