// Operators that pick elements by their values. Where the count depends on the data, the picks are
// packed at the front of a vector of the largest possible size, and only their count is read back.
#include "onnx/ops/arguments.h"
#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

constexpr auto kSkip = ir::OutOfRange::Skip;

Value flattened(Value x) { return reshape(x, {product(x.shape())}); }

Value count_true(Value mask) { return squeeze(sum(cast(mask, DType::Int64), {0}), 0); }

/// Writes `values` at `places` along the last axis of an int64 tensor that is full of `fill`.
Value place(Value values, Value places, const Dim& fill, std::optional<Fn> combine = {}) {
  std::vector<int> follows = axis_range(0, values.rank());
  follows.back() = ir::kIndexed;
  return scatter(broadcast_to(size_value(values.graph(), fill), values.shape()), values, {places},
                 {.follows = follows, .out_of_range = kSkip, .combine = combine});
}

Value true_positions(NodeImporter& node, Value mask) {
  const Value so_far = scan(Fn::Add, cast(mask, DType::Int64), 0);
  const Value packed = place(iota(node.graph(), mask.shape(), 0), select(mask, so_far - 1, -1), 0);
  const Value all = take(so_far, size_value(node.graph(), mask.dim(0) - 1), 0, kSkip);
  const auto [count, kept] = node.read_back(all, {packed});
  return slice(kept[0], 0, 0, count);
}

Results non_zero(NodeImporter& node) {
  const Value x = node.input(0);
  const Value positions = unsqueeze(true_positions(node, flattened(cast(x, DType::Bool))), 0);
  if (x.rank() == 0) return slice(positions, 0, 0, 0);
  const auto column = [&](const Shape& sizes) {
    return unsqueeze(size_vector(node.graph(), sizes), 1);
  };
  return pointwise(Fn::Rem, {positions / column(dense_strides(x.shape())), column(x.shape())});
}

Results compress(NodeImporter& node) {
  const Value x = node.has_attribute("axis") ? node.input(0) : flattened(node.input(0));
  const int axis = ir::normalize_axis(node.integer("axis", 0), x.rank());
  return take(
      x, true_positions(node, cast(expect_rank(node.input(1), 1, "the condition"), DType::Bool)),
      axis);
}

Results top_k(NodeImporter& node) {
  const Value x = node.input(0);
  const int axis = ir::normalize_axis(node.integer("axis", -1), x.rank());
  const Dim k = node.opset() < 10 ? node.attribute<int64_t>("k") : dim_input(node, 1, "K");
  if (!node.assume().at_most(0, k) || !node.assume().at_most(k, x.dim(axis))) {
    fail(ErrorCode::InvalidArgument, "cannot take {} elements from axis {} of {}",
         node.assume().example(k), axis, describe_shape(x));
  }
  const Value positions = sorted_positions(x, axis, k, node.flag("largest", true));
  return {take_along(x, positions, axis, kSkip), positions};
}

/// For each element of a matrix, how many distinct smaller values its row has. NaNs are equal.
Value dense_ranks(Value x) {
  const Value order = sorted_positions(x, 1, x.dim(1));
  const Value sorted = take_along(x, order, 1, kSkip);
  const Value previous = take_along(sorted, relu(iota(x.graph(), x.shape(), 1) - 1), 1, kSkip);
  Value rises = ~equal(sorted, previous);
  if (is_float(x.dtype())) rises = rises & ~is_nan(previous);
  return place(scan(Fn::Add, cast(rises, DType::Int64), 1), order, 0);
}

/// The dense ranks of a matrix's columns in lexicographic order. Each round ranks pairs of rows.
Value column_ranks(Value matrix) {
  Value ranks = dense_ranks(matrix);
  while (!matrix.graph().assumptions().at_most(ranks.dim(0), 1)) {
    const Dim pairs = ceil_div(ranks.dim(0), 2);
    const Value even = pad(ranks, {0, 0}, {2 * pairs - ranks.dim(0), 0});
    ranks = dense_ranks(slice(even, 0, 0, pairs, 2) * ranks.dim(1) + slice(even, 0, 1, pairs, 2));
  }
  return squeeze(sum(ranks, {0}), 0);  // One row is left, or there never was any.
}

Results unique(NodeImporter& node) {
  const Value x = node.has_attribute("axis") ? node.input(0) : flattened(node.input(0));
  const int axis = ir::normalize_axis(node.integer("axis", 0), x.rank());
  const Dim& size = x.dim(axis);
  const Value keys = move_axis(x.dtype() == DType::Bool ? cast(x, DType::UInt8) : x, axis, -1);
  const Value position = iota(node.graph(), {size}, 0);

  Value group = column_ranks(reshape(keys, {product(sizes_between(keys, 0, x.rank() - 1)), size}));
  Value first = place(position, group, size, Fn::Min);
  if (!node.flag("sorted", true)) {
    const Value order = sorted_positions(first, 0, size);
    first = take(first, order, 0, kSkip);
    group = take(place(position, order, 0), group, 0, kSkip);
  }
  const auto [count, kept] = node.read_back(count_true(first < size), {first, group});
  first = slice(kept[0], 0, 0, count);
  group = kept[1];
  const Value members =
      place(full(node.graph(), DType::Int64, group.shape(), 1), group, 0, Fn::Add);
  return {take(x, first, axis, kSkip), first, group, slice(members, 0, 0, count)};
}

constexpr Operator kOperators[] = {
    {"Compress", compress},
    {"NonZero", non_zero},
    {"TopK", top_k},
    {"Unique", unique},
};

}  // namespace

std::span<const Operator> selection_operators() { return kOperators; }

}  // namespace subito::onnx
