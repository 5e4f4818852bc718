// Small pieces that the neural-network operators are built from.
#pragma once

#include <limits>
#include <numeric>
#include <vector>

#include "onnx/ops/arguments.h"
#include "onnx/ops/arrays.h"
#include "onnx/ops/expect.h"

namespace subito::onnx {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The axes in [first, last).
inline std::vector<int> axis_range(int first, int last) {
  std::vector<int> axes(last - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

/// The sizes from axis `first` on.
inline Shape sizes_from(Value x, int first) { return sizes_between(x, first, x.rank()); }

template <class T>
std::vector<T> joined(std::vector<T> head, const std::vector<T>& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

/// A vector or scalar, turned to lie along `axis` of a tensor of rank `rank`.
inline Value along_axis(Value vector, int axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = product(vector.shape());
  return reshape(vector, shape);
}

/// A vector with an element for each channel of `x`, ready to broadcast against it.
inline Value per_channel(Value vector, Value x, std::string_view what) {
  return along_axis(with_shape(vector, {x.dim(1)}, what), 1, x.rank());
}

/// x plus the node's input, if that is given: a vector along `axis`.
inline Value add_vector(NodeImporter& node, Value x, int64_t axis, size_t input,
                        std::string_view what = "the bias") {
  if (!node.has_input(input)) return x;
  const Value vector = with_shape(cast(node.input(input), x.dtype()), {x.dim(axis)}, what);
  return x + along_axis(vector, ir::normalize_axis(axis, x.rank()), x.rank());
}

/// Element `index` of `axis`, which goes away.
inline Value pick(Value x, int64_t axis, const Dim& index) {
  return squeeze(slice(x, axis, index, 1), axis);
}

}  // namespace subito::onnx
