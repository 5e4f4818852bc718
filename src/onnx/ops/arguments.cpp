#include "onnx/ops/arguments.h"

#include "onnx/ops/layers.h"

namespace subito::onnx {

std::optional<std::vector<int64_t>> ints_argument(NodeImporter& node, std::string_view name,
                                                  size_t index) {
  if (node.has_attribute(name)) return node.attribute<std::vector<int64_t>>(name);
  if (node.has_input(index)) return node.ints(node.input(index));
  return std::nullopt;
}

std::optional<std::vector<Dim>> dims_argument(NodeImporter& node, std::string_view name,
                                              size_t index) {
  if (node.has_attribute(name)) {
    const auto numbers = node.attribute<std::vector<int64_t>>(name);
    return std::vector<Dim>(numbers.begin(), numbers.end());
  }
  if (node.has_input(index)) return node.dims(node.input(index));
  return std::nullopt;
}

Dim dim_input(NodeImporter& node, size_t index, std::string_view name) {
  const Value x = node.input(index);
  expect_single(x, name);
  return node.dims(x).front();
}

DType dtype_argument(const NodeImporter& node, std::string_view name,
                     std::optional<DType> fallback) {
  if (fallback && node.integer(name, 0) == 0) return *fallback;
  const auto number = node.attribute<int64_t>(name);
  const std::optional<DType> dtype = dtype_from_onnx(number);
  if (!dtype || dtype == DType::String) {
    fail(ErrorCode::NotImplemented, "{} is {}, which is not a supported numeric type", name,
         number);
  }
  return *dtype;
}

std::vector<int> distinct_axes(std::span<const int64_t> axes, int rank) {
  std::vector<int> result;
  std::vector<bool> seen(rank);
  for (const int64_t given : axes) {
    const int axis = ir::normalize_axis(given, rank);
    if (seen[axis]) {
      fail(ErrorCode::InvalidModel, "axis {} appears twice in {}", axis, to_string(axes));
    }
    seen[axis] = true;
    result.push_back(axis);
  }
  return result;
}

std::vector<int> axis_set(std::span<const int64_t> axes, int rank) {
  std::vector<bool> named(rank);
  for (const int64_t axis : axes) named[ir::normalize_axis(axis, rank)] = true;
  std::vector<int> result = axis_range(0, rank);
  std::erase_if(result, [&](int axis) { return !named[axis]; });
  return result;
}

void check_length(std::string_view name, size_t length, size_t expected) {
  if (length != expected) {
    fail(ErrorCode::InvalidModel, "{} has length {}, but must have length {}", name, length,
         expected);
  }
}

void check_sizes(NodeImporter& node, std::string_view name, const Shape& sizes) {
  for (const Dim& size : sizes) {
    if (!node.assume().at_most(0, size)) {
      fail(ErrorCode::InvalidArgument, "{} must not be negative, but is {}", name,
           node.assume().describe(sizes));
    }
  }
}

}  // namespace subito::onnx
