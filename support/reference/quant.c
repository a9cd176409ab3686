#include "support/reference/quant.h"

#include <math.h>
#include <string.h>

#include "csrc/base/arithmetic.h"
#include "support/reference/minifloat.h"

enum { NVFP4_GROUP = 16, UE8M0_BIAS = 127, UE8M0_NAN = 0xFF, FP32_NAN = 0x7FFFFFFF };

static bool is_nvfp4(const ref_quantised *q) { return q->quant.format == ALLSUM_NVFP4; }

// ---- Layouts ------------------------------------------------------------------------------------

size_t ref_group_size(const ref_quantised *q) {
  if (is_nvfp4(q)) return NVFP4_GROUP;
  return q->quant.group ? q->quant.group : q->hidden;
}

size_t ref_groups(const ref_quantised *q) {
  return q->quant.format == ALLSUM_FP8_STATIC ? 0 : q->hidden / ref_group_size(q);
}

size_t ref_code_row_bytes(const ref_quantised *q) {
  return is_nvfp4(q) ? q->hidden / 2 : q->hidden;
}

size_t ref_scale_bytes(const ref_quantised *q) {
  return is_nvfp4(q) || q->quant.format == ALLSUM_FP8_PER_GROUP_UE8M0 ? 1 : sizeof(float);
}

size_t ref_default_scales_stride(const ref_quantised *q) {
  if (q->quant.layout != ALLSUM_COLUMN_MAJOR) return ref_groups(q);
  return ref_scale_bytes(q) == 1 ? ROUND_UP(q->rows, 4) : q->rows;
}

static size_t scales_stride(const ref_quantised *q) {
  return q->quant.scales_stride ? q->quant.scales_stride : ref_default_scales_stride(q);
}

size_t ref_scale_offset(const ref_quantised *q, size_t row, size_t group) {
  size_t bytes = ref_scale_bytes(q);
  if (q->quant.layout == ALLSUM_ROW_MAJOR) return (row * scales_stride(q) + group) * bytes;
  if (q->quant.layout == ALLSUM_COLUMN_MAJOR) {
    size_t per_word = 4 / bytes;
    return (group / per_word * scales_stride(q) + row) * 4 + group % per_word;
  }
  size_t tile = row / 128 * (ROUND_UP(ref_groups(q), 4) / 4) + group / 4;
  return tile * 512 + row % 32 * 16 + row % 128 / 32 * 4 + group % 4;
}

size_t ref_scales_extent(const ref_quantised *q) {
  size_t bytes = ref_scale_bytes(q);
  if (q->quant.layout == ALLSUM_ROW_MAJOR) return q->rows * scales_stride(q) * bytes;
  size_t row_bytes = ROUND_UP(ref_groups(q) * bytes, 4);
  if (q->quant.layout == ALLSUM_COLUMN_MAJOR) return row_bytes * scales_stride(q);
  return row_bytes * ROUND_UP(q->rows, 128);
}

static uint8_t *scale_at(const ref_quantised *q, size_t row, size_t group) {
  return (uint8_t *)q->quant.scales + ref_scale_offset(q, row, group);
}

static uint8_t *code_at(const ref_quantised *q, size_t row, size_t column) {
  size_t stride = q->quant.codes_stride ? q->quant.codes_stride : ref_code_row_bytes(q);
  return (uint8_t *)q->quant.codes + row * stride + (is_nvfp4(q) ? column / 2 : column);
}

static void zero_padding(const ref_quantised *q) {
  if (q->quant.layout == ALLSUM_ROW_MAJOR || ref_scale_bytes(q) != 1) return;
  size_t rows = q->quant.layout == ALLSUM_SWIZZLED_128X4 ? ROUND_UP(q->rows, 128) : q->rows;
  size_t groups = ref_groups(q);
  for (size_t row = 0; row < rows; row++) {
    for (size_t group = row < q->rows ? groups : 0; group < ROUND_UP(groups, 4); group++) {
      *scale_at(q, row, group) = 0;
    }
  }
}

// ---- Scales -------------------------------------------------------------------------------------

static uint8_t ue8m0_at_least(float value) {
  int exponent = 0;
  float fraction = frexpf(value, &exponent);  // in [0.5, 1)
  return (uint8_t)(UE8M0_BIAS + (fraction == 0.5F ? exponent - 1 : exponent));
}

static void store_fp32_scale(uint8_t *to, float amax, float scale) {
  memcpy(to, &scale, sizeof scale);
  if (isnan(amax)) memcpy(to, &(uint32_t){FP32_NAN}, sizeof scale);
}

static void store_scale(const ref_quantised *q, size_t row, size_t group, float amax) {
  if (q->quant.format == ALLSUM_FP8_STATIC) return;
  uint8_t *to = scale_at(q, row, group);
  if (q->quant.format == ALLSUM_FP8_PER_TOKEN) {
    store_fp32_scale(to, amax, fmaxf(amax / 448, 1.0F / (512 * 448)));
  } else if (q->quant.format == ALLSUM_FP8_PER_GROUP) {
    store_fp32_scale(to, amax, fmaxf(amax, 1e-10F) / 448);
  } else if (q->quant.format == ALLSUM_FP8_PER_GROUP_UE8M0) {
    *to = isnan(amax) ? UE8M0_NAN : ue8m0_at_least(fmaxf(amax / 448, 1e-10F));
  } else {
    *to = ref_to_e4m3(*q->quant.scale * (amax / 6));
  }
}

static float load_scale(const ref_quantised *q, size_t row, size_t group) {
  if (q->quant.format == ALLSUM_FP8_STATIC) return *q->quant.scale;
  const uint8_t *from = scale_at(q, row, group);
  if (is_nvfp4(q)) return ref_from_e4m3(*from);
  if (ref_scale_bytes(q) == 1) return *from == UE8M0_NAN ? NAN : ldexpf(1, *from - UE8M0_BIAS);
  float scale = 0;
  memcpy(&scale, from, sizeof scale);
  return scale;
}

// ---- Codes --------------------------------------------------------------------------------------

static uint8_t encode(const ref_quantised *q, float y, float scale) {
  if (q->quant.format == ALLSUM_FP8_STATIC) return ref_to_e4m3(y * (1 / scale));
  if (is_nvfp4(q)) return ref_to_e2m1(y * (scale == 0 ? 0 : *q->quant.scale / scale));
  return ref_to_e4m3(y / scale);
}

static void store_code(const ref_quantised *q, size_t row, size_t column, uint8_t code) {
  uint8_t *to = code_at(q, row, column);
  *to = is_nvfp4(q) && column % 2 ? (uint8_t)(*to | code << 4) : code;
}

void ref_quantise(const ref_quantised *q, allsum_dtype dtype, const void *y) {
  size_t size = ref_group_size(q);
  for (size_t first = 0; first < q->rows * q->hidden; first += size) {
    size_t row = first / q->hidden;
    size_t column = first % q->hidden;
    store_scale(q, row, column / size, ref_amax(dtype, y, first, size));
    float scale = load_scale(q, row, column / size);
    for (size_t i = 0; i < size; i++) {
      store_code(q, row, column + i, encode(q, ref_get(dtype, y, first + i), scale));
    }
  }
  zero_padding(q);
}

uint8_t ref_code(const ref_quantised *q, size_t row, size_t column) {
  uint8_t byte = *code_at(q, row, column);
  if (!is_nvfp4(q)) return byte;
  return column % 2 ? byte >> 4 : byte & 0xF;
}

double ref_dequantise(const ref_quantised *q, size_t row, size_t column) {
  double scale = load_scale(q, row, column / ref_group_size(q));
  uint8_t code = ref_code(q, row, column);
  return is_nvfp4(q) ? ref_from_e2m1(code) * scale / *q->quant.scale : ref_from_e4m3(code) * scale;
}
