// A view is a caller's tensor as rows of bytes. This checks which views may share memory.
#pragma once

#include <stdbool.h>

#include "allsum.h"

// No GPU comes near it, and sums of such sizes cannot overflow.
#define ALLSUM_MAX_TENSOR_BYTES ((size_t)1 << 48)

// Ordered for the check of overlaps.
typedef enum {
  ALLSUM_OUTPUT,  // these two may be exactly a tensor of tokens that is read
  ALLSUM_RESIDUAL_OUT,
  ALLSUM_CODES,
  ALLSUM_SCALES,
  ALLSUM_INPUT,  // the first that is only read
  ALLSUM_RESIDUAL,
  ALLSUM_SHARED_EXPERT,
  ALLSUM_EXPERTS,  // the first that no output may be; a mixture has it in place of the input
  ALLSUM_INDICES,
  ALLSUM_EXPERT_WEIGHTS,
  ALLSUM_BIAS,
  ALLSUM_WEIGHT,
  ALLSUM_PRE_WEIGHT,
  ALLSUM_GIVEN_SCALE,
  ALLSUM_OPERANDS,
} allsum_operand;

typedef struct {
  size_t rows;
  size_t columns;
  size_t element;  // bytes
  size_t own_row;  // where this rank's part begins, if the tensor has parts
} allsum_shape;

typedef struct {
  char *data;  // NULL if absent
  char *own;   // this rank's part
  size_t rows;
  size_t row_bytes;
  size_t stride;
} allsum_view;

// Leaves the view as it is, absent, if there is no data or no row. `stride` counts elements, and 0
// means dense.
allsum_status allsum_view_of(allsum_view *views, allsum_operand operand, const void *data,
                             allsum_shape shape, size_t stride);

// The same, for a tensor that must be there if it has rows.
allsum_status allsum_require_view(allsum_view *views, allsum_operand operand, const void *data,
                                  allsum_shape shape, size_t stride);

const char *allsum_operand_name(allsum_operand operand);
allsum_status allsum_check_overlaps(const allsum_view *views);
allsum_status allsum_check_device_memory(const allsum_view *views);

static inline bool allsum_is_dense(const allsum_view *view) {
  return view->stride == view->row_bytes;
}

static inline size_t allsum_span_of(const allsum_view *view) {
  return (view->rows - 1) * view->stride + view->row_bytes;
}
