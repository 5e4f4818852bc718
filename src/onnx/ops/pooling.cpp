#include "onnx/ops/pooling.h"

#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"
#include "onnx/ops/window.h"

namespace subito::onnx {
namespace {

using Kind = ir::Pool::Kind;

Value image_input(NodeImporter& node) {
  return expect_min_rank(expect_float(node.input(0), "the input"), 3, "the input");
}

// The last axes of an unfolded x, or of something that broadcasts to it.
std::vector<int> tap_axes(Value patches, const Window& window) {
  return axis_range(patches.rank() - static_cast<int>(window.size()), patches.rank());
}

Value drop_tap_axes(Value reduced, const Window& window) {
  return drop_axes(reduced, tap_axes(reduced, window));
}

// Which taps lie in x or, `with_pads`, in its padding.
Value taps_inside(Value x, const Window& window, bool with_pads) {
  Value inside = scalar(x.graph(), DType::Bool, 1);
  for (size_t a = 0; a < window.size(); ++a) {
    const Value position = tap_positions(x.graph(), window, a);
    const Dim size = x.shape()[2 + a];
    inside = inside & (with_pads ? position < size + window[a].pad_after
                                 : (position >= 0) & (position < size));
  }
  return inside;
}

Value pool(Value x, Kind kind, const Window& window) {
  if (window.size() <= kMaxCoreWindowRank) return x.graph().add(ir::Pool{kind, window}, {x});
  const Value patches = widen(unfold(x, window));
  const Value inside = taps_inside(x, window, kind == Kind::AverageWithPads);
  const std::vector<int> axes = tap_axes(patches, window);
  const Value pooled =
      kind == Kind::Max
          ? reduce(Fn::Max, select(inside, patches, -kInfinity), axes)
          : sum(patches, axes) / sum(cast(inside, patches.dtype()), tap_axes(inside, window));
  return cast(drop_tap_axes(pooled, window), x.dtype());
}

// Where each window's first largest element lies in its channel, whose axes have these strides.
Value first_maximum(Value x, const Window& window, const Shape& strides) {
  const Value values = maximum(widen(unfold(x, window)), std::numeric_limits<float>::lowest());
  const Value patches = select(taps_inside(x, window, false), values, -kInfinity);
  const Shape taps = tap_counts(window);
  const Value rows = reshape(patches, joined(sizes_between(patches, 0, x.rank()), {product(taps)}));
  const Value best = squeeze(extreme_position(Fn::Max, rows, x.rank()), -1);

  const Shape tap_strides = dense_strides(taps);
  Value position = size_value(x.graph(), 0);
  for (int a = 0; a < std::ssize(window); ++a) {
    const ir::WindowAxis& axis = window[a];
    const Value output = count_along(x.graph(), axis.output, 2 + a, x.rank());
    const Value tap = pointwise(Fn::Rem, {best / tap_strides[a], axis.taps});
    position =
        position + (output * axis.stride + tap * axis.dilation - axis.pad_before) * strides[a];
  }
  return position;
}

Shape column_major_strides(const Shape& shape) {
  const Shape strides = ir::dense_strides({shape.rbegin(), shape.rend()});
  return {strides.rbegin(), strides.rend()};
}

Results max_pool(NodeImporter& node) {
  const bool bytes = ir::is_byte_integer(node.input(0).dtype());
  const Value given = bytes ? expect_min_rank(node.input(0), 3, "the input") : image_input(node);
  const Value x = bytes ? cast(given, DType::Float32) : given;
  const Window window = pooling_window(node, sizes_from(x, 2), false, false);
  const Value y =
      cast(pool(window.size() <= kMaxCoreWindowRank ? given : x, Kind::Max, window), given.dtype());
  if (!node.has_output(1)) return y;
  const Shape image = sizes_from(x, 2);
  const Shape strides =
      node.flag("storage_order") ? column_major_strides(image) : dense_strides(image);
  const Value channel = count_along(node.graph(), x.dim(0), 0, x.rank()) * x.dim(1) +
                        count_along(node.graph(), x.dim(1), 1, x.rank());
  return {y, channel * product(image) + first_maximum(x, window, strides)};
}

Results average_pool_of_input(NodeImporter& node) { return average_pool(node, image_input(node)); }

/// `add_up` takes the powers of x.
template <class AddUp>
Value lp_norm(NodeImporter& node, Value x, const AddUp& add_up) {
  const int64_t p = node.integer("p", 2);
  expect(p > 0, "p must be positive, not {}", p);
  const Value total = add_up(pow(abs(widen(x)), p));
  return cast(p == 2 ? sqrt(total) : pow(total, 1 / static_cast<double>(p)), x.dtype());
}

Results lp_pool(NodeImporter& node) {
  const Value x = image_input(node);
  Window window = pooling_window(node, sizes_from(x, 2), true, false);
  // With pads that reach past every window, each average is over all the taps.
  for (ir::WindowAxis& axis : window)
    axis.pad_after += Dim(axis.taps) * axis.dilation + axis.stride;
  return lp_norm(node, x, [&](Value powers) {
    return pool(powers, Kind::AverageWithPads, window) * product(tap_counts(window));
  });
}

Results global_average_pool(NodeImporter& node) {
  const Value x = image_input(node);
  return cast(mean(x, axis_range(2, x.rank())), x.dtype());
}

Results global_max_pool(NodeImporter& node) {
  const Value x = image_input(node);
  return reduce(Fn::Max, x, axis_range(2, x.rank()));
}

Results global_lp_pool(NodeImporter& node) {
  const Value x = image_input(node);
  return lp_norm(node, x, [](Value powers) { return sum(powers, axis_range(2, powers.rank())); });
}

Shape unpooled_shape(NodeImporter& node, Value x) {
  if (!node.has_input(2)) {
    const auto taps = node.attribute<std::vector<int64_t>>("kernel_shape");
    return joined({x.dim(0), x.dim(1)},
                  output_sizes(transposed_window(node, sizes_from(x, 2), taps)));
  }
  const Shape shape = node.dims(node.input(2));
  check_length("output_shape", shape.size(), x.shape().size());
  check_sizes(node, "output_shape", shape);
  return shape;
}

// The indices count through the result, as MaxPool's count through its input.
Results max_unpool(NodeImporter& node) {
  const Value x = image_input(node);
  const Value indices =
      expect_shape(expect_integer(node.input(1), "the indices"), x.shape(), "the indices");
  const Shape shape = unpooled_shape(node, x);
  const Value zeros = full(node.graph(), x.dtype(), {product(shape)}, 0);
  return reshape(scatter(zeros, x, {indices}, {{ir::kIndexed}}), shape);
}

constexpr Operator kOperators[] = {
    {"AveragePool", average_pool_of_input},
    {"GlobalAveragePool", global_average_pool},
    {"GlobalLpPool", global_lp_pool},
    {"GlobalMaxPool", global_max_pool},
    {"LpPool", lp_pool},
    {"MaxPool", max_pool},
    {"MaxUnpool", max_unpool},
};

}  // namespace

Value average_pool(NodeImporter& node, Value x) {
  return pool(x, node.flag("count_include_pad") ? Kind::AverageWithPads : Kind::Average,
              pooling_window(node, sizes_from(x, 2), true, node.opset() < 19));
}

std::span<const Operator> pooling_operators() { return kOperators; }

}  // namespace subito::onnx
