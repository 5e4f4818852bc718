#include "passes/causal_mask.h"

#include "base/dtype.h"
#include "passes/indices.h"
#include "passes/patterns.h"
#include "passes/schedule/strides.h"

namespace subito::passes {

using namespace ir;

namespace {

constexpr int kDeepest = 8;

/// Which elements are `inside`, given that all the others are `outside`, as the half-plane where an
/// affine function of the index is not negative.
std::optional<Affine> half_plane(Value value, double inside, double outside, int depth);

Affine complement(const Affine& plane) {
  return difference(Affine{-1, Shape(plane.strides.size())}, plane);
}

/// For a single matrix whose first elements in each row are `inside`, one more in each row.
std::optional<Affine> lower_triangle(const Tensor& tensor, double inside, double outside) {
  constexpr int64_t kMostElements = int64_t{1} << 24;
  const size_t rank = tensor.shape().size();
  if (rank < 2 || tensor.size() == 0 || tensor.size() > kMostElements) return std::nullopt;
  const int64_t columns = tensor.shape()[rank - 1];
  if (tensor.size() != tensor.shape()[rank - 2] * columns) return std::nullopt;
  const std::vector<double> elements = to_doubles(tensor);
  int64_t offset = -1;
  while (offset + 1 < columns && elements[offset + 1] == inside) ++offset;
  for (int64_t row = 0; row < tensor.shape()[rank - 2]; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const double expected = column <= row + offset ? inside : outside;
      if (elements[row * columns + column] != expected) return std::nullopt;
    }
  }
  Affine plane{offset, Shape(rank)};
  plane.strides[rank - 2] = 1;
  plane.strides[rank - 1] = -1;
  return plane;
}

/// Where a bool value is true.
std::optional<Affine> true_half_plane(Value value, int depth) {
  if (is(value, Fn::Not)) return half_plane(value.operand(0), 0, 1, depth);
  if (is(value, Fn::Equal) && is_number(value.operand(1), 0)) {
    return half_plane(value.operand(0), 0, 1, depth);
  }
  if (value.as<Cast>() && value.as<Cast>()->mode == Cast::Mode::Convert) {
    return half_plane(value.operand(0), 1, 0, depth);
  }
  if (!is(value, Fn::Less) && !is(value, Fn::LessEqual)) return std::nullopt;
  const std::optional<Affine> low = as_affine(value.operand(0));
  const std::optional<Affine> high = as_affine(value.operand(1));
  if (!low || !high) return std::nullopt;
  return is(value, Fn::Less) ? complement(difference(*low, *high)) : difference(*high, *low);
}

std::optional<Affine> half_plane(Value value, double inside, double outside, int depth) {
  if (depth-- == 0) return std::nullopt;
  const auto opposite = [](std::optional<Affine> plane) {
    return plane ? std::optional(complement(*plane)) : std::nullopt;
  };
  if (const auto* view = value.as<View>()) {
    const std::optional<Affine> plane = half_plane(value.operand(0), inside, outside, depth);
    return plane ? std::optional(through(*plane, *view)) : std::nullopt;
  }
  if (const auto* constant = value.as<Constant>()) {
    const std::optional<Affine> plane = lower_triangle(constant->tensor, inside, outside);
    return plane ? plane : opposite(lower_triangle(constant->tensor, outside, inside));
  }
  if (is(value, Fn::Select)) {
    for (const size_t side : {1, 2}) {
      if (is_number(value.operand(side), inside) && is_number(value.operand(3 - side), outside)) {
        return half_plane(value.operand(0), side == 1 ? 1 : 0, side == 1 ? 0 : 1, depth);
      }
    }
    return std::nullopt;
  }
  if (value.dtype() != DType::Bool || inside + outside != 1) return std::nullopt;
  const std::optional<Affine> plane = true_half_plane(value, depth);
  return inside == 1 ? plane : opposite(plane);
}

}  // namespace

std::optional<Dim> causal_offset(Value mask, double visible, double hidden) {
  const std::optional<Affine> plane = half_plane(mask, visible, hidden, kDeepest);
  if (!plane) return std::nullopt;
  Shape expected(mask.shape().size());
  expected[expected.size() - 2] = 1;
  expected.back() = -1;
  for (int axis = 0; axis < mask.rank(); ++axis) {
    if (mask.dim(axis) != 1 && plane->strides[axis] != expected[axis]) return std::nullopt;
  }
  return plane->offset;
}

}  // namespace subito::passes
