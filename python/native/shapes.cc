#include "python/native/shapes.h"

namespace allsum {
namespace {

std::string text_of(Shape shape) {
  std::string text = "(";
  for (int64_t extent : shape.leading) text += std::to_string(extent) + ", ";
  return text + std::to_string(shape.width) + ")";
}

// A span is the number of elements that one step along a dimension covers.
bool has_span(Shape shape, size_t wanted) {
  size_t span = shape.width;
  for (size_t d = shape.leading.size(); d-- > 0 && span < wanted;) span *= shape.leading[d];
  return span == wanted;
}

bool merges(Shape merged, Shape split, size_t count) {
  size_t span = merged.width;
  for (size_t d = merged.leading.size(); d-- > 0 && span < count; span *= merged.leading[d]) {
    if (span > 1 && !has_span(split, span)) return false;
  }
  return true;
}

// Compares the arrangement within the first `count` elements.
bool agree(Shape first, Shape second, size_t count) {
  return merges(first, second, count) || merges(second, first, count);
}

}  // namespace

Shape shape_of(const Operand &operand) {
  Dimensions sizes = operand.sizes;
  return {{sizes.data(), sizes.empty() ? 0 : sizes.size() - 1}, operand.width};
}

void require_shape(const Operand &operand, Shape expected) {
  Shape shape = shape_of(operand);
  if (!agree(shape, expected, operand.count)) {
    refuse(operand.name, " has the shape ", text_of(shape), ", not ", text_of(expected));
  }
}

void require_matrix(const Operand &operand, size_t rows, size_t width) {
  require_shape(operand, {{int64_t(rows)}, width});
}

void require_parts(const Operand &whole, const Operand &part, int ranks) {
  // If the first dimension happens to count the ranks, the spans agree even for parts that lie
  // along another.
  bool differ_later = whole.count != part.count && whole.sizes.size() == part.sizes.size() &&
                      whole.sizes.size() > 1 && whole.sizes[0] == part.sizes[0] &&
                      whole.sizes[0] > 1;
  if (differ_later || !agree(shape_of(whole), shape_of(part), part.count)) {
    refuse(whole.name, " has the shape ", text_of(shape_of(whole)), ", which is not ", ranks,
           " parts of ", text_of(shape_of(part)), " along the first dimension");
  }
}

}  // namespace allsum
