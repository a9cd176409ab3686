#include "python/native/shapes.h"

#include <stdio.h>
#include <string.h>

typedef struct {
  char text[128];
} shape_text;

static shape_text text_of(op_shape shape) {
  shape_text result = {"("};
  for (int64_t d = 0; d <= shape.leading_count; d++) {
    bool is_last = d == shape.leading_count;
    size_t used = strlen(result.text);
    (void)snprintf(result.text + used, sizeof result.text - used, "%zu%s",
                   is_last ? shape.width : (size_t)shape.leading[d], is_last ? ")" : ", ");
  }
  return result;
}

op_shape shape_of(const op_tensor *tensor) {
  return (op_shape){tensor->dim ? tensor->dim - 1 : 0, tensor->sizes, tensor->width};
}

// A span is the number of elements that one step along a dimension covers.
static bool has_span(op_shape shape, size_t wanted) {
  size_t span = shape.width;
  for (int64_t d = shape.leading_count - 1; d >= 0 && span < wanted; d--) {
    span *= (size_t)shape.leading[d];
  }
  return span == wanted;
}

static bool merges(op_shape merged, op_shape split, size_t count) {
  size_t span = merged.width;
  for (int64_t d = merged.leading_count - 1; d >= 0 && span < count; d--) {
    if (span > 1 && !has_span(split, span)) return false;
    span *= (size_t)merged.leading[d];
  }
  return true;
}

// Compares the arrangement within the first `count` elements.
static bool agree(op_shape first, op_shape second, size_t count) {
  return merges(first, second, count) || merges(second, first, count);
}

void require_shape(op_call *call, const op_tensor *tensor, op_shape expected) {
  if (!agree(shape_of(tensor), expected, tensor->count)) {
    refuse(call, "%s has the shape %s, not %s", tensor->name, text_of(shape_of(tensor)).text,
           text_of(expected).text);
  }
}

void require_matrix(op_call *call, const op_tensor *tensor, size_t rows, size_t width) {
  require_shape(call, tensor, (op_shape){1, &(int64_t){(int64_t)rows}, width});
}

void require_parts(op_call *call, const op_tensor *whole, const op_tensor *part) {
  // If the first dimension happens to count the ranks, the spans agree even for parts along
  // another.
  bool differ_later = whole->count != part->count && whole->dim == part->dim && whole->dim > 1 &&
                      whole->sizes[0] == part->sizes[0] && whole->sizes[0] > 1;
  if (differ_later || !agree(shape_of(whole), shape_of(part), part->count)) {
    refuse(call, "%s has the shape %s, which is not %d parts of %s along the first dimension",
           whole->name, text_of(shape_of(whole)).text, call->group.size,
           text_of(shape_of(part)).text);
  }
}
