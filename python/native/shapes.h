// Two shapes agree if one only merges dimensions of the other. So (6, 8) and (48) agree with
// (2, 3, 8), and (3, 2, 8) does not. allsum/_traced_checks.py has the rule for symbolic shapes.
#pragma once

#include "python/native/call.h"

namespace allsum {

struct Shape {
  Dimensions leading;  // those before the last
  size_t width;
};

Shape shape_of(const Operand &operand);

// These check only the arrangement; Call::rows checks the number of elements.
void require_shape(const Operand &operand, Shape expected);
void require_matrix(const Operand &operand, size_t rows, size_t width);

// `whole` has a `part` for each of the `ranks`, along its first dimension.
void require_parts(const Operand &whole, const Operand &part, int ranks);

}  // namespace allsum
