#include "support/reference/compression.h"

#include <math.h>

#include "support/reference/minifloat.h"

enum { BLOCK_BYTES = 16 };

// The power of two that brings amax into [128, 256), or else the least normal one.
static float block_scale(float amax) {
  if (isnan(amax)) return NAN;
  return ldexpf(1, ilogbf(fmaxf(amax, 0x1p-119F)) - 7);
}

static void through_fp8(allsum_dtype dtype, void *values, size_t first, size_t count) {
  float scale = block_scale(ref_amax(dtype, values, first, count));
  for (size_t i = first; i < first + count; i++) {
    uint8_t code = ref_to_e4m3(ref_get(dtype, values, i) / scale);
    ref_set(dtype, values, i, ref_from_e4m3(code) * scale);
  }
}

static void through_bf16(allsum_dtype dtype, void *values, size_t first, size_t count) {
  for (size_t i = first; i < first + count; i++) {
    uint16_t narrow = 0;
    ref_set(ALLSUM_BFLOAT16, &narrow, 0, ref_get(dtype, values, i));
    ref_set(dtype, values, i, ref_get(ALLSUM_BFLOAT16, &narrow, 0));
  }
}

void ref_round_trip(allsum_compression compression, allsum_dtype dtype, size_t rows, size_t columns,
                    void *values) {
  if (compression == ALLSUM_COMPRESS_BF16) through_bf16(dtype, values, 0, rows * columns);
  if (compression != ALLSUM_COMPRESS_FP8) return;
  size_t block = BLOCK_BYTES / ref_element_bytes(dtype);
  for (size_t row = 0; row < rows; row++) {
    for (size_t column = 0; column < columns; column += block) {
      size_t count = columns - column < block ? columns - column : block;
      through_fp8(dtype, values, row * columns + column, count);
    }
  }
}
