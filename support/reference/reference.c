#include "support/reference/reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PACKET_BYTES = 16, ROW_PACKETS = ALLSUM_MAX_NORM_HIDDEN / 4 };

static uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static float float_of(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static uint32_t shift_right_to_even(uint32_t value, int shift) {
  return (value + (1U << (shift - 1)) - 1 + ((value >> shift) & 1)) >> shift;
}

static uint16_t to_bfloat16(float value) {
  return isnan(value) ? 0x7FFF : (uint16_t)shift_right_to_even(bits_of(value), 16);
}

static uint16_t to_float16(float value) {
  uint32_t sign = (bits_of(value) >> 16) & 0x8000;
  float magnitude = fabsf(value);
  if (isnan(value)) return 0x7FFF;
  if (magnitude >= 65520.0F) return (uint16_t)(sign | 0x7C00);
  if (magnitude < 0x1p-14F) return (uint16_t)(sign | (uint32_t)lrintf(magnitude * 0x1p24F));
  return (uint16_t)(sign | shift_right_to_even(bits_of(magnitude) - ((127U - 15) << 23), 13));
}

static float from_float16(uint16_t half) {
  uint32_t magnitude = half & 0x7FFFU;
  float value = magnitude >= 0x7C00 ? float_of(0x7F800000 | (magnitude << 13))
                : magnitude < 0x400 ? (float)magnitude * 0x1p-24F
                                    : float_of((magnitude << 13) + ((127U - 15) << 23));
  return half & 0x8000 ? -value : value;
}

static float round_to(allsum_dtype dtype, float value) {
  if (dtype == ALLSUM_FLOAT16) return from_float16(to_float16(value));
  if (dtype == ALLSUM_BFLOAT16) return float_of((uint32_t)to_bfloat16(value) << 16);
  return value;
}

size_t ref_element_bytes(allsum_dtype dtype) {
  static const size_t bytes[] = {[ALLSUM_FLOAT16] = 2, [ALLSUM_BFLOAT16] = 2, [ALLSUM_FLOAT32] = 4,
                                 [ALLSUM_INT32] = 4,   [ALLSUM_INT64] = 8,    [ALLSUM_BYTE] = 1};
  return bytes[dtype];
}

const char *ref_dtype_name(allsum_dtype dtype) {
  static const char *const names[] = {"?", "fp16", "bf16", "fp32", "int32", "int64", "byte"};
  return names[dtype];
}

float ref_get(allsum_dtype dtype, const void *array, size_t index) {
  if (dtype == ALLSUM_FLOAT32) return ((const float *)array)[index];
  uint16_t bits = ((const uint16_t *)array)[index];
  return dtype == ALLSUM_FLOAT16 ? from_float16(bits) : float_of((uint32_t)bits << 16);
}

void ref_set(allsum_dtype dtype, void *array, size_t index, float value) {
  if (dtype == ALLSUM_FLOAT32) {
    ((float *)array)[index] = value;
  } else {
    ((uint16_t *)array)[index] = dtype == ALLSUM_FLOAT16 ? to_float16(value) : to_bfloat16(value);
  }
}

static uint64_t scramble(uint64_t x) {
  x = (x ^ (x >> 32)) * 0xD6E8FEB86659FD93;
  x = (x ^ (x >> 32)) * 0xD6E8FEB86659FD93;
  return x ^ (x >> 32);
}

// Past a pool of fresh values, runs are copied from random places in it, which is much quicker.
void ref_fill_random(allsum_dtype dtype, void *array, size_t count, uint64_t seed) {
  enum { POOL = 1 << 15, RUN = 251 };
  uint64_t start = scramble(seed + 1);
  size_t element = ref_element_bytes(dtype);
  for (size_t i = 0; i < count && i < POOL; i++) {
    ref_set(dtype, array, i, (float)(int32_t)scramble(start + i) * 0x1.FCp-32F);
  }
  for (size_t i = POOL; i < count; i += RUN) {
    memcpy((char *)array + i * element,
           (char *)array + scramble(start + i) % (POOL - RUN) * element,
           (count - i < RUN ? count - i : RUN) * element);
  }
}

float ref_amax(allsum_dtype dtype, const void *array, size_t first, size_t count) {
  float amax = 0;
  for (size_t i = first; i < first + count; i++) {
    float magnitude = fabsf(ref_get(dtype, array, i));
    if (!isfinite(magnitude)) return NAN;
    if (magnitude > amax) amax = magnitude;
  }
  return amax;
}

// Rounding twice is harmless here: reference_test.c proves it for every significand.
float ref_rsqrt(float x) { return (float)(1.0 / sqrt((double)x)); }

void ref_sum(allsum_dtype dtype, int ranks, const void *const *inputs, size_t count, void *sum) {
  enum { RUN = 1024 };
  float totals[RUN];
  for (size_t first = 0; first < count; first += RUN) {
    size_t run = count - first < RUN ? count - first : RUN;
    for (size_t i = 0; i < run; i++) totals[i] = ref_get(dtype, inputs[0], first + i);
    for (int rank = 1; rank < ranks; rank++) {
      for (size_t i = 0; i < run; i++) totals[i] += ref_get(dtype, inputs[rank], first + i);
    }
    for (size_t i = 0; i < run; i++) ref_set(dtype, sum, first + i, totals[i]);
  }
}

// Each packet's squares are summed in order. Packets then meet in a balanced tree of neighbours,
// whose first five levels are the butterfly of a slice.
static float sum_of_squares(const float *row, size_t hidden, size_t packet_elements) {
  float sums[ROW_PACKETS + 1];
  size_t count = 0;
  for (size_t first = 0; first < hidden; first += packet_elements) {
    float sum = 0;
    for (size_t i = first; i < first + packet_elements && i < hidden; i++) {
      sum = fmaf(row[i], row[i], sum);
    }
    sums[count++] = sum;
  }
  for (; count > 1; count = (count + 1) / 2) {
    sums[count] = 0;
    for (size_t i = 0; 2 * i < count; i++) sums[i] = sums[2 * i] + sums[2 * i + 1];
  }
  return count ? sums[0] : 0;
}

static void normalise(allsum_dtype dtype, float *row, size_t hidden, const allsum_norm *norm,
                      const void *weight) {
  allsum_dtype weight_dtype = norm->flags & ALLSUM_NORM_FP32_WEIGHTS ? ALLSUM_FLOAT32 : dtype;
  float squares = sum_of_squares(row, hidden, PACKET_BYTES / ref_element_bytes(dtype));
  float scale = ref_rsqrt(squares / (float)hidden + norm->eps);
  for (size_t i = 0; i < hidden; i++) {
    float factor = weight ? norm->weight_offset + ref_get(weight_dtype, weight, i) : 1.0F;
    row[i] = round_to(dtype, row[i] * scale * factor);
  }
}

static void add(allsum_dtype dtype, float *row, size_t hidden, const void *term, size_t first) {
  for (size_t i = 0; term && i < hidden; i++) {
    row[i] = round_to(dtype, row[i] + ref_get(dtype, term, first + i));
  }
}

static void store(allsum_dtype dtype, const float *row, size_t hidden, void *to, size_t first) {
  for (size_t i = 0; to && i < hidden; i++) ref_set(dtype, to, first + i, row[i]);
}

void ref_norm(allsum_dtype dtype, size_t tokens, size_t hidden, const void *sum,
              const allsum_norm *norm, void *output) {
  float *row = calloc(hidden, sizeof *row);
  if (!row) abort();
  for (size_t first = 0; first < tokens * hidden; first += hidden) {
    for (size_t i = 0; i < hidden; i++) row[i] = ref_get(dtype, sum, first + i);
    add(dtype, row, hidden, norm->bias, 0);
    if (norm->flags & ALLSUM_NORM_PRE) normalise(dtype, row, hidden, norm, norm->pre_weight);
    add(dtype, row, hidden, norm->residual, first);
    store(dtype, row, hidden, norm->residual_out, first);
    normalise(dtype, row, hidden, norm, norm->weight);
    store(dtype, row, hidden, output, first);
  }
  free(row);
}

size_t ref_first_difference(allsum_dtype dtype, const void *a, const void *b, size_t count) {
  if (memcmp(a, b, count * ref_element_bytes(dtype)) == 0) return count;
  for (size_t i = 0; i < count; i++) {
    float x = ref_get(dtype, a, i);
    float y = ref_get(dtype, b, i);
    if (bits_of(x) != bits_of(y) && !(isnan(x) && isnan(y))) return i;
  }
  return count;
}
