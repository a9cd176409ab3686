// Which shapes may stand for one another: those of which one only merges dimensions of the other.
// So (6, 8) and (48) agree with (2, 3, 8), and (3, 2, 8) does not.
// allsum/_traced_checks.py has the same rule for traced calls.
#ifndef ALLSUM_PYTHON_SHAPES_H
#define ALLSUM_PYTHON_SHAPES_H

#include "python/native/call.h"

typedef struct {
  int64_t leading_count;
  const int64_t *leading;  // the dimensions before the last
  size_t width;
} op_shape;

op_shape shape_of(const op_tensor *tensor);

// These check only the arrangement; rows_of checks the number of elements.
void require_shape(op_call *call, const op_tensor *tensor, op_shape expected);

void require_matrix(op_call *call, const op_tensor *tensor, size_t rows, size_t width);

// `whole` has a `part` for each rank, along its first dimension.
void require_parts(op_call *call, const op_tensor *whole, const op_tensor *part);

#endif  // ALLSUM_PYTHON_SHAPES_H
