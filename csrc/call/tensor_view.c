#include "csrc/call/tensor_view.h"

#include <stdint.h>

#include "csrc/base/driver.h"
#include "csrc/base/error.h"

const char *allsum_operand_name(allsum_operand operand) {
  static const char *const names[ALLSUM_OPERANDS] = {
      "output",   "residual_out", "quant->codes", "quant->scales", "input",
      "residual", "moe->shared",  "input",        "moe->indices",  "moe->weights",
      "bias",     "weight",       "pre_weight",   "quant->scale"};
  return names[operand];
}

allsum_status allsum_view_of(allsum_view *views, allsum_operand operand, const void *data,
                             allsum_shape shape, size_t stride) {
  if (!data || shape.rows == 0) return ALLSUM_OK;
  const char *name = allsum_operand_name(operand);
  if ((uintptr_t)data & (shape.element - 1)) {
    return ALLSUM_REFUSE("%s is %p, which is not aligned to its %zu-byte elements", name, data,
                         shape.element);
  }
  if (stride && stride < shape.columns) {
    return ALLSUM_REFUSE(
        "%s_stride is %zu, less than %s, %zu", name, stride,
        operand == ALLSUM_CODES || operand == ALLSUM_SCALES ? "it spans" : "hidden", shape.columns);
  }
  if (!stride || shape.rows == 1) stride = shape.columns;
  size_t bytes = 0;
  if (__builtin_mul_overflow(shape.rows, stride, &bytes) ||
      __builtin_mul_overflow(bytes, shape.element, &bytes) || bytes > ALLSUM_MAX_TENSOR_BYTES) {
    return ALLSUM_REFUSE("%s has %zu rows of %zu elements, beyond the limit of 2^48 bytes", name,
                         shape.rows, stride);
  }
  stride *= shape.element;
  views[operand] = (allsum_view){(char *)data, (char *)data + shape.own_row * stride, shape.rows,
                                 shape.columns * shape.element, stride};
  return ALLSUM_OK;
}

allsum_status allsum_require_view(allsum_view *views, allsum_operand operand, const void *data,
                                  allsum_shape shape, size_t stride) {
  if (!data && shape.rows) return ALLSUM_REFUSE("%s is NULL", allsum_operand_name(operand));
  return allsum_view_of(views, operand, data, shape, stride);
}

// Exact, since column slices of one matrix interleave without touching.
static bool overlap(const allsum_view *a, const allsum_view *b) {
  uintptr_t a_row = (uintptr_t)a->data;
  uintptr_t b_row = (uintptr_t)b->data;
  uintptr_t a_end = a_row + allsum_span_of(a);
  uintptr_t b_end = b_row + allsum_span_of(b);
  if (a_end <= b_row || b_end <= a_row) return false;
  for (size_t rows_seen = 0; a_row < a_end && b_row < b_end; rows_seen++) {
    if (a->stride == b->stride && rows_seen > 2) return false;  // the pattern repeats
    if (a_row + a->row_bytes <= b_row) {
      a_row += ((b_row - a_row - a->row_bytes) / a->stride + 1) * a->stride;
    } else if (b_row + b->row_bytes <= a_row) {
      b_row += ((a_row - b_row - b->row_bytes) / b->stride + 1) * b->stride;
    } else {
      return true;
    }
  }
  return false;
}

// The two are the same tensor, or one is this rank's part of the other.
static bool are_the_same_rows(const allsum_view *a, const allsum_view *b) {
  return a->own == b->own && (a->stride == b->stride || a->rows == 1 || b->rows == 1);
}

allsum_status allsum_check_overlaps(const allsum_view *views) {
  for (allsum_operand written = 0; written < ALLSUM_INPUT; written++) {
    const allsum_view *a = &views[written];
    for (allsum_operand other = written + 1; other < ALLSUM_OPERANDS && a->data; other++) {
      const allsum_view *b = &views[other];
      bool may_alias = written < ALLSUM_CODES && other >= ALLSUM_INPUT && other < ALLSUM_EXPERTS;
      if (!b->data || (may_alias && are_the_same_rows(a, b)) || !overlap(a, b)) continue;
      return ALLSUM_REFUSE("%s (%p) overlaps %s (%p)%s", allsum_operand_name(written),
                           (void *)a->data, allsum_operand_name(other), (void *)b->data,
                           may_alias ? " without being the same rows" : "");
    }
  }
  return ALLSUM_OK;
}

static bool is_device_memory(const char *address) {
  CUmemorytype type = CU_MEMORYTYPE_HOST;
  allsum_cu.PointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)address);
  return type == CU_MEMORYTYPE_DEVICE;
}

allsum_status allsum_check_device_memory(const allsum_view *views) {
  for (allsum_operand operand = 0; operand < ALLSUM_OPERANDS; operand++) {
    const allsum_view *view = &views[operand];
    if (!view->data) continue;
    size_t span = allsum_span_of(view);
    if (is_device_memory(view->data) && is_device_memory(view->data + span - 1)) continue;
    return ALLSUM_REFUSE("%s (%zu bytes at %p) is not in device memory",
                         allsum_operand_name(operand), span, (void *)view->data);
  }
  return ALLSUM_OK;
}
