// Small pieces that the neural-network operators are built from.
#pragma once

#include <limits>
#include <numeric>
#include <vector>

#include "onnx/ops/arguments.h"

namespace subito::onnx {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The float type in which to compute on `dtype` without losing range.
inline DType working_dtype(DType dtype) {
  const bool wide = dtype == DType::Float64 || (is_integer(dtype) && bit_width(dtype) > 16);
  return wide ? DType::Float64 : DType::Float32;
}

inline Value widen(Value x) { return cast(x, working_dtype(x.dtype())); }

/// The axes in [first, last).
inline std::vector<int> axis_range(int first, int last) {
  std::vector<int> axes(last - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

/// The sizes from axis `first` on.
inline Shape sizes_from(Value x, int first) { return {x.shape().begin() + first, x.shape().end()}; }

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

/// 0, 1, ... `size - 1` along `axis` of a tensor of rank `rank`.
inline Value count_along(ir::Graph& graph, const Dim& size, int axis, int rank) {
  Shape shape(rank, 1);
  shape[axis] = size;
  return iota(graph, shape, axis);
}

/// A vector with an element for each channel of `x`, ready to broadcast against it.
inline Value per_channel(Value vector, Value x, std::string_view what) {
  return along_axis(expect_shape(vector, {x.dim(1)}, what), 1, x.rank());
}

/// x plus the node's input, if that is given: a vector along `axis`.
inline Value add_vector(NodeImporter& node, Value x, int64_t axis, size_t input,
                        std::string_view what = "the bias") {
  if (!node.has_input(input)) return x;
  const Value vector = expect_shape(cast(node.input(input), x.dtype()), {x.dim(axis)}, what);
  return x + along_axis(vector, ir::normalize_axis(axis, x.rank()), x.rank());
}

/// Element `index` of `axis`, which goes away.
inline Value pick(Value x, int64_t axis, const Dim& index) {
  return squeeze(slice(x, axis, index, 1), axis);
}

}  // namespace subito::onnx
