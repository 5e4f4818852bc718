// Operators that read a shape, or rearrange or repeat all of a tensor's elements.
#include <algorithm>

#include "onnx/ops/arguments.h"
#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

Results shape_of(NodeImporter& node) {
  const Value x = node.input(0);
  const auto clamped = [rank = x.rank()](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const int start = clamped(node.integer("start", 0));
  const int end = clamped(node.integer("end", x.rank()));
  return size_vector(node.graph(), sizes_between(x, start, std::max(start, end)));
}

Results size_of(NodeImporter& node) {
  return size_value(node.graph(), product(node.input(0).shape()));
}

Results reshape_to(NodeImporter& node) {
  ir::Assumptions& assume = node.assume();
  const Value x = node.input(0);
  const std::optional<Shape> asked = dims_argument(node, "shape", 1);
  expect(asked.has_value(), "shape is missing");
  const auto refuse = [&](std::string_view reason) {
    fail(ErrorCode::InvalidArgument, "cannot reshape {} to {}: {}", describe_shape(x),
         assume.describe(*asked), reason);
  };

  Shape shape = *asked;
  Dim* inferred = nullptr;
  const bool zero_copies = !node.flag("allowzero");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& size = shape[axis];
    const bool in_input = axis < x.shape().size();
    // The input's own size is right whether or not it is 0, so that needs no guard.
    if (in_input && size == x.shape()[axis]) continue;
    if (assume.at_most(zero_copies ? 1 : 0, size)) continue;
    if (assume.equal(size, 0)) {
      if (!in_input) refuse("a 0 copies an axis that the input lacks");
      size = x.shape()[axis];
    } else {
      if (!assume.equal(size, -1)) refuse("a size is negative");
      if (inferred != nullptr) refuse("only one size may be -1");
      inferred = &(size = 1);
    }
  }

  const Dim count = product(x.shape());
  if (inferred != nullptr) {
    const Dim known = product(shape);
    const std::optional<Dim> exact = known == 0 ? std::nullopt : exact_div(count, known);
    if (!exact && assume.equal(known, 0)) refuse("-1 could be any size beside a 0");
    *inferred = exact ? *exact : floor_div(count, known);
  }
  if (!assume.equal(product(shape), count)) refuse("the element counts differ");
  return reshape(x, shape);
}

Results flatten(NodeImporter& node) {
  const Value x = node.input(0);
  const int64_t given = node.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : ir::normalize_axis(given, x.rank());
  return reshape(x, {product(sizes_between(x, 0, axis)), product(sizes_from(x, axis))});
}

Results squeeze_axes(NodeImporter& node) {
  const Value x = node.input(0);
  const std::vector<int64_t> named =
      ints_argument(node, "axes", 1).value_or(std::vector<int64_t>{});
  std::vector<int> axes;
  for (const int axis : named.empty() ? axis_range(0, x.rank()) : axis_set(named, x.rank())) {
    if (node.assume().equal(x.dim(axis), 1)) {
      axes.push_back(axis);
    } else if (!named.empty()) {
      fail(ErrorCode::InvalidArgument, "axis {} of {} does not have size 1", axis,
           describe_shape(x));
    }
  }
  return drop_axes(x, axes);
}

Results unsqueeze_axes(NodeImporter& node) {
  const Value x = node.input(0);
  const std::optional<std::vector<int64_t>> named = ints_argument(node, "axes", 1);
  expect(named.has_value(), "axes is missing");
  std::vector<int> axes = distinct_axes(*named, x.rank() + static_cast<int>(named->size()));
  std::ranges::sort(axes);
  ir::View wider = whole_view(x);
  for (const int axis : axes) wider.axes.insert(wider.axes.begin() + axis, {.size = 1});
  return view(x, std::move(wider));
}

Results permute(NodeImporter& node) {
  const Value x = node.input(0);
  std::vector<int> order = axis_range(0, x.rank());
  std::ranges::reverse(order);
  if (node.has_attribute("perm")) {
    const auto perm = node.attribute<std::vector<int64_t>>("perm");
    check_length("perm", perm.size(), order.size());
    order = distinct_axes(perm, x.rank());
  }
  return transpose(x, order);
}

/// Exporters make up an empty cache's other sizes, and ONNX Runtime does not look at them.
Results concatenate(NodeImporter& node) {
  const int64_t axis = node.opset() < 4 ? node.integer("axis", 1) : node.attribute<int64_t>("axis");
  std::vector<Value> parts = node.inputs();
  const auto other_sizes = [&](Value part) {
    std::vector<int64_t> sizes = evaluate(part.shape(), node.assume().examples());
    sizes[ir::normalize_axis(axis, part.rank())] = 0;
    return sizes;
  };
  if (std::ranges::adjacent_find(parts, std::not_equal_to(), other_sizes) != parts.end()) {
    const Value first = parts[0];
    std::erase_if(parts, [&](Value part) { return node.assume().equal(part.dim(axis), 0); });
    if (parts.empty()) return first;
  }
  return concat(parts, axis);
}

Results expand(NodeImporter& node) {
  const Value x = node.input(0);
  const Shape shape = node.dims(node.input(1));
  check_sizes(node, "shape", shape);
  return broadcast_to(x, broadcast_shapes(node.graph(), x.shape(), shape));
}

Results tile(NodeImporter& node) {
  const Value x = node.input(0);
  const Shape repeats = node.dims(node.input(1));
  check_length("repeats", repeats.size(), x.shape().size());
  check_sizes(node, "repeats", repeats);
  ir::View copies{.starts = Shape(x.rank(), 0)};
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) copies.axes.push_back({.size = repeats[axis]});
    if (repeats[axis] == 1 || x.dim(axis) != 1) copies.axes.push_back({x.dim(axis), axis});
    shape.push_back(repeats[axis] * x.dim(axis));
  }
  return reshape(view(x, std::move(copies)), shape);
}

int64_t block_size(const NodeImporter& node) {
  const auto block = node.attribute<int64_t>("blocksize");
  if (block < 1) fail(ErrorCode::InvalidModel, "blocksize is {}, but must be positive", block);
  return block;
}

bool channels_vary_slowest(const NodeImporter& node) {
  return choice<bool>(node, "mode", {{"DCR", false}, {"CRD", true}});
}

/// How many blocks of `block` elements make up an axis of x.
Dim whole_blocks(Value x, int axis, const Dim& block) {
  ir::Assumptions& assume = x.graph().assumptions();
  Dim count = floor_div(x.dim(axis), block);
  if (!assume.equal(count * block, x.dim(axis))) {
    fail(ErrorCode::InvalidArgument, "axis {} of {} is not a multiple of {}", axis,
         describe_shape(x), assume.example(block));
  }
  return count;
}

Results depth_to_space(NodeImporter& node) {
  const Value x = expect_rank(node.input(0), 4, "the input");
  const Dim block = block_size(node);
  const Dim& n = x.dim(0);
  const Dim c = whole_blocks(x, 1, block * block);
  const Dim& h = x.dim(2);
  const Dim& w = x.dim(3);
  const Value moved = channels_vary_slowest(node)
                          ? transpose(reshape(x, {n, c, block, block, h, w}), {0, 1, 4, 2, 5, 3})
                          : transpose(reshape(x, {n, block, block, c, h, w}), {0, 3, 4, 1, 5, 2});
  return reshape(moved, {n, c, h * block, w * block});
}

Results space_to_depth(NodeImporter& node) {
  const Value x = expect_rank(node.input(0), 4, "the input");
  const Dim block = block_size(node);
  const Dim& n = x.dim(0);
  const Dim& c = x.dim(1);
  const Dim h = whole_blocks(x, 2, block);
  const Dim w = whole_blocks(x, 3, block);
  const Value blocks = reshape(x, {n, c, h, block, w, block});
  const Value moved = channels_vary_slowest(node) ? transpose(blocks, {0, 1, 3, 5, 2, 4})
                                                  : transpose(blocks, {0, 3, 5, 1, 2, 4});
  return reshape(moved, {n, c * block * block, h, w});
}

constexpr Operator kOperators[] = {
    {"Concat", concatenate}, {"DepthToSpace", depth_to_space}, {"Expand", expand},
    {"Flatten", flatten},    {"Reshape", reshape_to},          {"Shape", shape_of},
    {"Size", size_of},       {"SpaceToDepth", space_to_depth}, {"Squeeze", squeeze_axes},
    {"Tile", tile},          {"Transpose", permute},           {"Unsqueeze", unsqueeze_axes},
};

}  // namespace

std::span<const Operator> shape_operators() { return kOperators; }

}  // namespace subito::onnx
