#include "onnx/ops/arguments.h"

#include <algorithm>
#include <numeric>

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

namespace {

Value single_element_input(NodeImporter& node, size_t index, std::string_view name) {
  const Value x = node.input(index);
  if (!node.assume().equal(product(x.shape()), 1)) {
    fail(ErrorCode::InvalidArgument, "{} must be a scalar, but has shape {}", name,
         node.assume().describe(x.shape()));
  }
  return x;
}

}  // namespace

Value scalar_input(NodeImporter& node, size_t index, std::string_view name) {
  return reshape(single_element_input(node, index, name), {});
}

Dim dim_input(NodeImporter& node, size_t index, std::string_view name) {
  return node.dims(single_element_input(node, index, name)).front();
}

Value input_of_rank(NodeImporter& node, size_t index, int lowest, std::optional<int> highest) {
  const Value x = node.input(index);
  if (x.rank() < lowest || x.rank() > highest.value_or(x.rank())) {
    const bool too_few = x.rank() < lowest;
    const char* bound = too_few ? "at least " : "at most ";
    fail(ErrorCode::InvalidArgument, "input {} has shape {}, but its rank must be {}{}", index,
         node.assume().describe(x.shape()), highest == lowest ? "" : bound,
         too_few ? lowest : highest.value_or(lowest));
  }
  return x;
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

std::vector<int> every_axis(int rank) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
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
  std::vector<int> result = every_axis(rank);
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

Value with_shape(Value x, const Shape& shape, std::string_view name) {
  ir::Assumptions& assume = x.graph().assumptions();
  const auto same = [&](const Dim& a, const Dim& b) { return assume.equal(a, b); };
  if (!std::ranges::equal(x.shape(), shape, same)) {
    fail(ErrorCode::InvalidArgument, "the shape of {} is {}, but must be {}", name,
         assume.describe(x.shape()), assume.describe(shape));
  }
  return broadcast_to(x, shape);
}

}  // namespace subito::onnx
