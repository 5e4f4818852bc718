#include "onnx/ops/families.h"
#include "onnx/ops/interpolation.h"
#include "onnx/ops/layers.h"
#include "onnx/ops/quantization.h"
#include "onnx/ops/window.h"

namespace subito::onnx {
namespace {

/// The operands of `ir::Conv`.
struct Convolution {
  Value x;
  Value weights;
  ir::Conv op;

  const Dim& groups() const { return weights.dim(0); }
  Dim output_channels() const { return groups() * weights.dim(1); }
};

Convolution read_convolution(NodeImporter& node, Value x, Value weights, bool transposed) {
  expect_min_rank(x, 3, "the input");
  expect_rank(expect_dtype(weights, x.dtype(), "the weights"), x.rank(), "the weights");
  std::vector<int64_t> sizes;
  for (const Dim& size : weights.shape()) sizes.push_back(node.assume().fix(size));
  const std::vector<int64_t> taps(sizes.begin() + 2, sizes.end());
  const auto declared = node.attribute("kernel_shape", taps);
  expect(declared.empty() || declared == taps, "kernel_shape is {}, but the weights have shape {}",
         to_string(declared), to_string(sizes));

  const int64_t groups = node.integer("group", 1);
  const int64_t per_group =
      expect_divisible(sizes[0], groups, transposed ? "input channels" : "output channels");
  Shape input = x.shape();
  input[1] = Dim(groups) * (transposed ? per_group : sizes[1]);
  if (!node.assume().equal(x.dim(1), input[1])) {
    fail(ErrorCode::InvalidArgument,
         "the input has {} channels, but the weights expect {} (input {}, weights {})",
         node.assume().example(x.dim(1)), input[1].constant(), describe_shape(x), to_string(sizes));
  }

  const Value grouped =
      reshape(weights, joined({groups, per_group}, Shape(sizes.begin() + 1, sizes.end())));
  const auto window = transposed ? transposed_window : sliding_window;
  return {expect_shape(x, input, "the input"),
          transposed ? move_axis(grouped, 1, 2) : grouped,
          {window(node, sizes_from(x, 2), taps), transposed}};
}

// Weighs patches of [N, C, taps..., output...] elements, in that order.
Value weigh_patches(const Convolution& conv, Value patches) {
  const Shape output = output_sizes(conv.op.window);
  const Dim batch = conv.x.dim(0);
  const Dim depth = product(sizes_from(conv.weights, 2));
  const Value y =
      matmul(reshape(conv.weights, {conv.groups(), conv.weights.dim(1), depth}),
             reshape(patches, {batch, conv.groups(), depth, product(output)}), {conv.op.exact});
  return reshape(y, joined({batch, conv.output_channels()}, output));
}

// Swaps the two runs of `rank` axes that follow the batch and the channels.
Value swap_window_axes(Value x, int rank) {
  return transpose(x,
                   joined({0, 1}, joined(axis_range(2 + rank, x.rank()), axis_range(2, 2 + rank))));
}

Value convolve(const Convolution& conv) {
  const Window& window = conv.op.window;
  if (window.size() <= kMaxCoreWindowRank) {
    return conv.x.graph().add(conv.op, {conv.x, conv.weights});
  }
  const int rank = static_cast<int>(window.size());
  if (!conv.op.transposed)
    return weigh_patches(conv, swap_window_axes(unfold(conv.x, window), rank));

  const Shape input = sizes_from(conv.x, 2);
  const Shape taps = tap_counts(window);
  const Dim depth = conv.weights.dim(2);
  const Value patches =
      matmul(reshape(move_axis(conv.weights, 2, -1),
                     {conv.groups(), conv.weights.dim(1) * product(taps), depth}),
             reshape(conv.x, {conv.x.dim(0), conv.groups(), depth, product(input)}));
  const Shape shape = joined({conv.x.dim(0), conv.output_channels()}, joined(taps, input));
  return fold(swap_window_axes(reshape(patches, shape), rank), window);
}

template <bool Transposed>
Results conv(NodeImporter& node) {
  const Value x = expect_float(node.input(0), "the input");
  return add_vector(node, convolve(read_convolution(node, x, node.input(1), Transposed)), 1, 2);
}

// The int32 sums. A parameter that is a vector runs along the output channels.
Value convolve_codes(NodeImporter& node, size_t x_zero_point, size_t weights, size_t w_zero_point) {
  const auto centered = [&](size_t input, size_t parameter, int64_t axis, std::string_view what) {
    const Value quantized = node.input(input);
    expect(is_integer(quantized.dtype()), "{} must have an integer type", what);
    std::optional<Value> zero_point = node.optional_input(parameter);
    if (zero_point) zero_point = spread_parameter(*zero_point, quantized, axis);
    return subtract_zero_point(quantized, zero_point);
  };
  return convolve(read_convolution(node, centered(0, x_zero_point, 1, "the input"),
                                   centered(weights, w_zero_point, 0, "the weights"), false));
}

Results conv_integer(NodeImporter& node) { return convolve_codes(node, 2, 1, 3); }

Results qlinear_conv(NodeImporter& node) {
  const Value sums = add_vector(node, convolve_codes(node, 2, 3, 5), 1, 8);
  const Value scale = expect_single(node.input(1), "x_scale") *
                      spread_parameter(node.input(4), sums, 1) /
                      expect_single(node.input(6), "y_scale");
  const Value zero_point = expect_single(node.input(7), "y_zero_point");
  return encode_steps(cast(sums, DType::Float32) * scale, zero_point, zero_point.dtype());
}

// Each tap reads the input at its usual place plus a learned, fractional offset.
Results deform_conv(NodeImporter& node) {
  const Convolution conv =
      read_convolution(node, expect_float(node.input(0), "the input"), node.input(1), false);
  const Window& window = conv.op.window;
  const int rank = static_cast<int>(window.size());
  const Dim batch = conv.x.dim(0);
  const int64_t groups = node.integer("offset_group", 1);
  const int64_t channels = expect_divisible(conv.x.dim(1).constant(), groups, "input channels");
  const Shape output = output_sizes(window);
  const Dim taps = product(tap_counts(window));

  // Offsets and masks are shared by the channels of a group: [N, groups, 1, taps..., output...].
  const Shape shared = joined({batch, groups, 1}, joined(tap_counts(window), output));
  const auto per_tap = [&](size_t input, int64_t count, std::string_view what) {
    const Value given = expect_shape(expect_dtype(node.input(input), conv.x.dtype(), what),
                                     joined({batch, groups * taps * count}, output), what);
    return widen(reshape(given, joined({batch, groups * taps, count}, output)));
  };
  const Value offsets = per_tap(2, rank, "the offsets");
  std::vector<Taps> samples;
  for (int a = 0; a < rank; ++a) {
    const Value usual = transpose(tap_positions(node.graph(), window, a),
                                  joined(axis_range(rank, 2 * rank), axis_range(0, rank)));
    const Value offset = reshape(pick(offsets, 2, a), shared);
    const Position shift = split_position(offset);
    samples.push_back(linear_taps({usual + shift.whole, shift.fraction}));
  }

  // The patches are [N, output..., taps..., groups, channels], so channels share their indices.
  const std::vector<int> order = joined(joined({0}, axis_range(3 + rank, 3 + 2 * rank)),
                                        joined(axis_range(3, 3 + rank), {1, 2}));
  const auto in_order = [&](Value x) { return transpose(broadcast_to(x, shared), order); };
  for (Taps& along : samples) {
    for (Tap& tap : along) tap = {in_order(tap.index), in_order(*tap.weight)};
  }
  const Shape shape =
      joined(joined({batch}, output), joined(tap_counts(window), {groups, channels}));
  const Value x = reshape(move_axis(conv.x, 1, -1),
                          joined(joined({batch}, sizes_from(conv.x, 2)), {groups, channels}));
  const std::vector<int> follows =
      joined(joined({0}, std::vector(rank, ir::kIndexed)), {1 + 2 * rank, 2 + 2 * rank});
  Value patches = interpolate(x, follows, samples, shape);
  if (node.has_input(4)) patches = patches * in_order(reshape(per_tap(4, 1, "the mask"), shared));

  const Dim rows = batch * product(output);
  const Dim depth = conv.weights.dim(2);
  const Value a =
      move_axis(reshape(cast(patches, x.dtype()), {rows, taps, conv.groups(), depth}), 2, 0);
  const Value b = transpose(
      reshape(conv.weights, {conv.groups(), conv.weights.dim(1), depth, taps}), {0, 3, 2, 1});
  const Value y = matmul(reshape(a, {conv.groups(), rows, taps * depth}),
                         reshape(b, {conv.groups(), taps * depth, conv.weights.dim(1)}));
  const Value last =
      reshape(move_axis(y, 0, 1), joined(joined({batch}, output), {conv.output_channels()}));
  return add_vector(node, move_axis(last, -1, 1), 1, 3);
}

Results col2im(NodeImporter& node) {
  const Value columns = expect_rank(node.input(0), 3, "the input");
  const Shape image = node.dims(node.input(1));
  check_sizes(node, "image_shape", image);
  Window window = sliding_window(node, image, node.ints(node.input(2)));
  const Shape blocks = output_sizes(window);
  const Shape taps = tap_counts(window);
  const Dim& batch = columns.dim(0);
  const Dim channels = floor_div(columns.dim(1), product(taps));
  const Value patches = reshape(
      expect_shape(columns, {batch, channels * product(taps), product(blocks)}, "the input"),
      joined({batch, channels}, joined(taps, blocks)));
  for (size_t a = 0; a < image.size(); ++a) window[a].output = image[a];
  return fold(swap_window_axes(patches, static_cast<int>(image.size())), window);
}

constexpr Operator kOperators[] = {
    {"Col2Im", col2im},
    {"Conv", conv<false>},
    {"ConvInteger", conv_integer},
    {"ConvTranspose", conv<true>},
    {"DeformConv", deform_conv},
    {"QLinearConv", qlinear_conv},
};

}  // namespace

std::span<const Operator> convolution_operators() { return kOperators; }

}  // namespace subito::onnx
