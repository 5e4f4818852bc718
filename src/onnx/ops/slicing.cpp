// Operators that cut a box out of a tensor, or put a border around it.
#include <algorithm>
#include <cmath>

#include "onnx/ops/arguments.h"
#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

/// Exporters write "to the end" as 2^31 - 1, 2^63 - 1, a billion and the like.
constexpr int64_t kHuge = 999'999'999;

/// Keeps arithmetic on such a number from overflowing.
Dim tamed(const Dim& position) {
  constexpr int64_t kBound = int64_t{1} << 60;
  return position.is_constant() ? std::clamp(position.constant(), -kBound, kBound) : position;
}

/// `min(count, size)`. Where only an empty or a huge axis could change which it is, a guard buys
/// the simpler spelling.
Dim limited(ir::Assumptions& assume, const Dim& count, const Dim& size) {
  if (count.is_constant() && (count.constant() <= 1 || count.constant() >= kHuge)) {
    return assume.at_most(count, size) ? count : size;
  }
  return min(count, size);
}

/// The boundary in [0, size] before the element at `position`, or `after` it.
Dim boundary(ir::Assumptions& assume, const Dim& position, const Dim& size, bool after) {
  const Dim shifted = tamed(position) + (after ? 1 : 0);
  if (assume.at_most(0, tamed(position))) return limited(assume, shifted, size);
  return size - limited(assume, -shifted, size);
}

Value slice_axis(Value x, int axis, const Dim& start, const Dim& end, int64_t step) {
  if (step == 0) fail(ErrorCode::InvalidArgument, "a step is 0");
  ir::Assumptions& assume = x.graph().assumptions();
  const Dim& size = x.dim(axis);
  const bool backward = step < 0;
  Dim from = boundary(assume, start, size, backward);
  // Unlike NumPy, ONNX moves a backward start that lies before the axis onto its first element.
  if (backward && from != size) from = max(from, limited(assume, 1, size));
  // ONNX Runtime reads these two as "to the end" in either direction.
  const bool to_first = backward && (end == INT64_MAX || assume.equal(tamed(end), INT32_MAX));
  const Dim to = to_first ? 0 : boundary(assume, end, size, backward);
  const Dim& low = backward ? to : from;
  const Dim& high = backward ? from : to;
  const Dim extent = low == 0 || high == size ? high - low : max(high - low, 0);
  const Dim first = backward ? from - 1 : from;

  const int64_t stride = std::abs(tamed(step).constant());
  if (stride >= kHuge && assume.at_most(size, stride)) return slice(x, axis, first, min(extent, 1));
  return slice(x, axis, first, ceil_div(extent, stride), step);
}

/// The axes that an optional argument names, or else the first `count`.
std::vector<int> named_axes(const std::optional<std::vector<int64_t>>& axes, Value x,
                            size_t count) {
  if (axes) return distinct_axes(*axes, x.rank());
  return axis_range(0, static_cast<int>(std::min(count, x.shape().size())));
}

Results slice_box(NodeImporter& node) {
  Value x = node.input(0);
  const std::optional<Shape> starts = dims_argument(node, "starts", 1);
  const std::optional<Shape> ends = dims_argument(node, "ends", 2);
  if (!starts || !ends) fail(ErrorCode::InvalidModel, "starts or ends is missing");
  const std::vector<int> axes = named_axes(ints_argument(node, "axes", 3), x, starts->size());
  const auto steps = ints_argument(node, "steps", 4).value_or(std::vector<int64_t>(axes.size(), 1));
  check_length("starts", starts->size(), axes.size());
  check_length("ends", ends->size(), axes.size());
  check_length("steps", steps.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    x = slice_axis(x, axes[i], (*starts)[i], (*ends)[i], steps[i]);
  }
  return x;
}

/// With `num_outputs` the last part may be smaller.
Shape equal_parts(const NodeImporter& node, const Dim& size) {
  const auto count = static_cast<int64_t>(node.output_count());
  if (count == 0 || node.integer("num_outputs", count) != count) {
    fail(ErrorCode::InvalidModel, "num_outputs is {}, but the node has {} outputs",
         node.integer("num_outputs", 0), count);
  }
  Shape parts(count, ceil_div(size, count));
  if (node.has_attribute("num_outputs")) parts.back() = size - parts.front() * (count - 1);
  return parts;
}

Results split(NodeImporter& node) {
  const Value x = node.input(0);
  const int axis = ir::normalize_axis(node.integer("axis", 0), x.rank());
  Shape sizes = dims_argument(node, "split", 1).value_or(Shape{});
  if (sizes.empty()) sizes = equal_parts(node, x.dim(axis));
  check_length("split", sizes.size(), node.output_count());
  check_sizes(node, "split", sizes);
  Shape starts{0};
  for (const Dim& size : sizes) starts.push_back(starts.back() + size);
  if (!node.assume().equal(starts.back(), x.dim(axis))) {
    fail(ErrorCode::InvalidArgument, "cannot split axis {} of {} into parts of {}", axis,
         describe_shape(x), node.assume().describe(sizes));
  }
  std::vector<Value> parts;
  for (size_t i = 0; i < sizes.size(); ++i) parts.push_back(slice(x, axis, starts[i], sizes[i]));
  return parts;
}

enum class Border { Constant, Reflect, Edge, Wrap };

/// For each position of a padded axis, the position in [0, size) that it copies.
Value border_source(Border border, Value padded, const Dim& size, const Dim& before,
                    const Dim& after) {
  ir::Assumptions& assume = padded.graph().assumptions();
  if (assume.equal(size, 0)) {
    fail(ErrorCode::InvalidArgument, "an empty axis can only be padded with a constant");
  }
  const Value position = padded - before;
  const Dim last = size - 1;
  if (border == Border::Edge) return clamp(position, 0, last);
  if (border == Border::Wrap) return pointwise(Fn::Mod, {position, size});
  // Nearly every border reflects only once, and then no element pays for a division.
  const bool once = assume.at_most(before, last) && assume.at_most(after, last);
  const Value folded = once ? abs(position) : pointwise(Fn::Mod, {position, max(2 * last, 1)});
  return last - abs(last - folded);
}

Value pad_with_copies(Value x, Border border, const Shape& before, const Shape& after) {
  Shape shape = x.shape();
  std::vector<int> follows = axis_range(0, x.rank());
  std::vector<Value> indices;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    shape[axis] += before[axis] + after[axis];
    follows[axis] = ir::kIndexed;
    const Value padded = count_along(x.graph(), shape[axis], axis, x.rank());
    indices.push_back(border_source(border, padded, x.dim(axis), before[axis], after[axis]));
  }
  return indices.empty() ? x : gather(x, follows, indices, shape, ir::OutOfRange::Skip);
}

Value pad_with_constant(NodeImporter& node, Value x, const Shape& before, const Shape& after) {
  const Value padded = pad(x, before, after);
  // Some exporters give an empty tensor for "no value".
  const bool given = node.has_input(2) && product(node.input(2).shape()) != 0;
  const Value fill = given ? expect_single(node.input(2), "constant_value")
                           : scalar(node.graph(), x.dtype(), node.real("value", 0));
  if (const std::optional<Tensor> known = node.if_constant(fill)) {
    const double number = to_doubles(*known).front();
    if (number == 0 && !std::signbit(number)) return padded;
  }
  Value inside = scalar(node.graph(), DType::Bool, 1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Value position = count_along(node.graph(), padded.dim(axis), axis, x.rank());
    if (before[axis] != 0) inside = inside & (position >= before[axis]);
    if (after[axis] != 0) inside = inside & (position < before[axis] + x.dim(axis));
  }
  return select(inside, padded, fill);
}

Results pad_box(NodeImporter& node) {
  ir::Assumptions& assume = node.assume();
  Value x = node.input(0);
  const std::optional<Shape> pads = dims_argument(node, node.opset() < 2 ? "paddings" : "pads", 1);
  expect(pads.has_value(), "pads is missing");
  const std::vector<int> axes = named_axes(ints_argument(node, "axes", 3), x, x.shape().size());
  check_length("pads", pads->size(), 2 * axes.size());

  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  const auto cut_by = [&](const Dim& count) { return assume.at_most(0, count) ? 0 : -count; };
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axes[i];
    const Dim front = cut_by((*pads)[i]);
    const Dim back = cut_by((*pads)[i + axes.size()]);
    if (!assume.at_most(front + back, x.dim(axis))) {
      fail(ErrorCode::InvalidArgument, "pads {} remove more than all of axis {} of {}",
           assume.describe(*pads), axis, describe_shape(node.input(0)));
    }
    x = slice(x, axis, front, x.dim(axis) - front - back);
    before[axis] = (*pads)[i] + front;
    after[axis] = (*pads)[i + axes.size()] + back;
  }
  const auto border = choice<Border>(node, "mode",
                                     {{"constant", Border::Constant},
                                      {"reflect", Border::Reflect},
                                      {"edge", Border::Edge},
                                      {"wrap", Border::Wrap}});
  if (border == Border::Constant) return pad_with_constant(node, x, before, after);
  return pad_with_copies(x, border, before, after);
}

Results center_crop_pad(NodeImporter& node) {
  Value x = node.input(0);
  const Shape sizes = node.dims(node.input(1));
  const std::vector<int> axes =
      node.has_attribute("axes")
          ? distinct_axes(node.attribute<std::vector<int64_t>>("axes"), x.rank())
          : axis_range(0, x.rank());
  check_length("shape", sizes.size(), axes.size());
  check_sizes(node, "shape", sizes);
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axes[i];
    const Dim kept = min(x.dim(axis), sizes[i]);
    x = slice(x, axis, floor_div(x.dim(axis) - kept, 2), kept);
    before[axis] = floor_div(sizes[i] - kept, 2);
    after[axis] = sizes[i] - kept - before[axis];
  }
  return pad(x, before, after);
}

constexpr Operator kOperators[] = {
    {"CenterCropPad", center_crop_pad},
    {"Pad", pad_box},
    {"Slice", slice_box},
    {"Split", split},
};

}  // namespace

std::span<const Operator> slicing_operators() { return kOperators; }

}  // namespace subito::onnx
