// Quantised output: what is refused, and where its codes and scales lie.
#include "csrc/base/arithmetic.h"
#include "csrc/base/error.h"
#include "csrc/call/call.h"

enum { NVFP4_GROUP = 16, SWIZZLE_ROWS = 128, SCALES_PER_WORD = 4 };

static bool has_groups(const allsum_quant *quant) { return quant->format >= ALLSUM_FP8_PER_GROUP; }

static bool has_byte_scales(const allsum_quant *quant) {
  return quant->format > ALLSUM_FP8_PER_GROUP;
}

static size_t group_of(const allsum_quant *quant) {
  return quant->format == ALLSUM_NVFP4 ? NVFP4_GROUP : quant->group;
}

static size_t count_groups(const allsum_quant *quant, size_t hidden) {
  return has_groups(quant) ? hidden / group_of(quant) : quant->format == ALLSUM_FP8_PER_TOKEN;
}

static allsum_status check_group(const allsum_quant *quant, size_t hidden) {
  size_t group = quant->group;
  if (!has_groups(quant) || quant->format == ALLSUM_NVFP4) {
    if (group) return ALLSUM_REFUSE("quant->group is %zu, but must be 0 in this format", group);
  } else if (group != 32 && group != 64 && group != 128) {
    return ALLSUM_REFUSE("quant->group is %zu, not 32, 64 or 128", group);
  }
  if (!has_groups(quant) || hidden % group_of(quant) == 0) return ALLSUM_OK;
  return ALLSUM_REFUSE("hidden is %zu, which is no multiple of the format's group of %zu", hidden,
                       group_of(quant));
}

allsum_status allsum_check_quant(const allsum_quant *quant, size_t tokens, size_t hidden) {
  if (quant->format < ALLSUM_FP8_STATIC || quant->format > ALLSUM_NVFP4) {
    return ALLSUM_REFUSE("quant->format is %d, which is no allsum_format", (int)quant->format);
  }
  allsum_layout last = has_byte_scales(quant) ? ALLSUM_SWIZZLED_128X4
                       : has_groups(quant)    ? ALLSUM_COLUMN_MAJOR
                                              : ALLSUM_ROW_MAJOR;
  if ((unsigned)quant->layout > last) {
    return ALLSUM_REFUSE("quant->layout is %d, but this format takes 0 to %d", (int)quant->layout,
                         (int)last);
  }
  if (quant->scales_stride && (!has_groups(quant) || quant->layout == ALLSUM_SWIZZLED_128X4)) {
    return ALLSUM_REFUSE("quant->scales_stride is %zu, but must be 0 in this format and layout",
                         quant->scales_stride);
  }
  if (tokens > INT32_MAX) return ALLSUM_REFUSE("tokens is %zu, beyond quant's 2^31 - 1", tokens);
  return check_group(quant, hidden);
}

// A column-major tensor is seen transposed, and a swizzled one as a row for each tile of 128.
static allsum_status view_scales(allsum_call *call, size_t rows) {
  const allsum_quant *quant = call->norm->quant;
  size_t groups = count_groups(quant, call->args->hidden);
  size_t words = has_byte_scales(quant) ? CEIL_DIV(groups, SCALES_PER_WORD) : groups;
  size_t stride = quant->scales_stride;
  allsum_shape shape = {rows, groups, has_byte_scales(quant) ? 1 : sizeof(float), 0};
  if (quant->layout == ALLSUM_COLUMN_MAJOR) {
    shape = (allsum_shape){words, rows, sizeof(uint32_t), 0};
    if (!stride && has_byte_scales(quant)) stride = ROUND_UP(rows, 4);
  } else if (quant->layout == ALLSUM_SWIZZLED_128X4) {
    shape = (allsum_shape){CEIL_DIV(rows, SWIZZLE_ROWS), words * SWIZZLE_ROWS, sizeof(uint32_t), 0};
  }
  if (rows == 0 || groups == 0) return ALLSUM_OK;
  return allsum_require_view(call->views, ALLSUM_SCALES, quant->scales, shape, stride);
}

allsum_status allsum_view_quant(allsum_call *call, size_t rows) {
  const allsum_quant *quant = call->norm->quant;
  bool is_fp4 = quant->format == ALLSUM_NVFP4;
  allsum_shape codes = {rows, call->args->hidden / (is_fp4 ? 2 : 1), 1, 0};
  allsum_shape scale = {is_fp4 || quant->format == ALLSUM_FP8_STATIC, 1, sizeof(float), 0};
  ALLSUM_TRY(
      allsum_require_view(call->views, ALLSUM_CODES, quant->codes, codes, quant->codes_stride));
  ALLSUM_TRY(allsum_require_view(call->views, ALLSUM_GIVEN_SCALE, quant->scale, scale, 0));
  return view_scales(call, rows);
}

static void describe_layout(allsum_quant_args *args, const allsum_quant *quant,
                            const allsum_view *scales) {
  bool is_column_major = quant->layout == ALLSUM_COLUMN_MAJOR;
  bool packs_words = has_byte_scales(quant) && quant->layout != ALLSUM_ROW_MAJOR;
  args->scales_stride = is_column_major ? sizeof(uint32_t) : scales->stride;
  args->group_stride = has_byte_scales(quant) ? 1
                       : is_column_major      ? scales->stride
                                              : sizeof(float);
  args->quad_stride = SCALES_PER_WORD * args->group_stride;
  args->padded_groups = args->groups;
  if (!packs_words) return;
  args->quad_stride = is_column_major ? scales->stride : SWIZZLE_ROWS * sizeof(uint32_t);
  args->padded_groups = (uint32_t)ROUND_UP(args->groups, SCALES_PER_WORD);
}

void allsum_fill_quant_args(allsum_kernel_args *args, const allsum_call *call) {
  const allsum_quant *quant = call->norm->quant;
  const allsum_view *codes = &call->views[ALLSUM_CODES];
  size_t lanes = ALLSUM_PACKET_BYTES / allsum_element_bytes(call->args->dtype);
  size_t packet_codes = quant->format == ALLSUM_NVFP4 ? lanes / 2 : lanes;
  bool is_swizzled = quant->layout == ALLSUM_SWIZZLED_128X4;
  bool pads = is_swizzled && args->first_row == 0 && codes->rows % SWIZZLE_ROWS;
  args->quant = (allsum_quant_args){
      .codes = codes->data,
      .scales = call->views[ALLSUM_SCALES].data,
      .scale = (const float *)call->views[ALLSUM_GIVEN_SCALE].data,
      .codes_stride = codes->stride,
      .part_rows = call->collective == ALLSUM_ALL_REDUCE ? args->parts.rows : 0,
      .row_codes = (uint32_t)codes->row_bytes,
      .groups = (uint32_t)count_groups(quant, call->args->hidden),
      .pad_from_row = pads ? (uint32_t)codes->rows : 0,
      .format = (uint8_t)quant->format,
      .group_shift = (uint8_t)(has_groups(quant) ? __builtin_ctzl(group_of(quant) / lanes) : 31),
      .is_swizzled = is_swizzled,
      .is_aligned =
          (((uintptr_t)codes->data | codes->stride | codes->row_bytes) & (packet_codes - 1)) == 0};
  describe_layout(&args->quant, quant, &call->views[ALLSUM_SCALES]);
}
