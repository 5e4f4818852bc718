// Fourier transforms, and the tables that go with them. A signal is
// [..., samples, parts], with one part if it is real and two if it is complex.
#include <numbers>

#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
/// Up to this length, a product with a constant matrix is faster than an FFT.
constexpr int64_t kLongestDirect = 512;

Shape with_signal(Value z, const Shape& tail) {
  return joined(Shape(z.shape().begin(), z.shape().end() - 2), tail);
}

// exp(2 pi i * steps / period), along a new last axis. The integer remainder keeps it accurate.
Value phasor(Value steps, const Dim& period, DType dtype) {
  const Value angle =
      cast(pointwise(Fn::Rem, {unsqueeze(steps, -1), period}), DType::Float64) * kTurn / period;
  const Value is_real = equal(iota(steps.graph(), {2}, 0), 0);
  return cast(select(is_real, cos(angle), sin(angle)), dtype);
}

Value times_i(Value z) { return flip(z, -1) * cast(2 * iota(z.graph(), {2}, 0) - 1, z.dtype()); }

Value outer_product(ir::Graph& graph, const Dim& rows, const Dim& columns) {
  return count_along(graph, rows, 0, 2) * count_along(graph, columns, 1, 2);
}

// The first `bins` of `sum(z[j] * exp(sign * 2 pi i * j * k / length))`.
Value direct_transform(Value z, const Dim& length, const Dim& bins, int sign) {
  const Dim depth = z.dim(-2) * z.dim(-1);
  Value matrix =
      unsqueeze(phasor(outer_product(z.graph(), z.dim(-2), bins) * sign, length, z.dtype()), 1);
  if (z.dim(-1) == 2) matrix = ir::concat({matrix, times_i(matrix)}, 1);
  const Value y = matmul(reshape(z, {product(with_signal(z, {})), depth}),
                         reshape(matrix, {depth, 2 * bins}), {.exact = true});
  return reshape(y, with_signal(z, {bins, 2}));
}

// The signal has at most `length` samples, and is zero past its end.
Value transform(Value z, const Dim& length, const Dim& bins, int sign) {
  if (z.dim(-2).is_constant() && length.is_constant() && length.constant() <= kLongestDirect) {
    return direct_transform(z, length, bins, sign);
  }
  const Value rows = reshape(z, {product(with_signal(z, {})), z.dim(-2), z.dim(-1)});
  return reshape(z.graph().add(ir::Fft{length, bins, sign}, {rows}), with_signal(z, {bins, 2}));
}

Value read_signal(Value given) {
  const Value z = widen(expect_min_rank(expect_float(given, "the signal"), 2, "the signal"));
  const int64_t parts = z.graph().assumptions().fix(z.dim(-1));
  if (parts != 1 && parts != 2) {
    fail(ErrorCode::InvalidArgument, "the signal's last axis must have size 1 or 2, but it is {}",
         describe_shape(z));
  }
  return expect_shape(z, with_signal(z, {z.dim(-2), parts}), "the signal");
}

Dim at_least(NodeImporter& node, const Dim& size, int64_t least, std::string_view what) {
  if (!node.assume().at_most(least, size)) {
    fail(ErrorCode::InvalidArgument, "{} must be at least {}, not {}", what, least,
         node.assume().example(size));
  }
  return size;
}

Dim size_input(NodeImporter& node, size_t input, int64_t least, std::string_view what) {
  return at_least(node, dim_input(node, input, what), least, what);
}

int transformed_axis(NodeImporter& node, int rank) {
  const int64_t given = node.has_input(2) ? node.ints(expect_single(node.input(2), "axis")).front()
                                          : node.integer("axis", node.opset() < 20 ? 1 : -2);
  const int axis = ir::normalize_axis(given, rank);
  expect(axis != rank - 1, "the last axis holds the parts of a number and cannot be transformed");
  return axis;
}

// Each bin also stands for its mirror image, except the two that are their own.
Value real_inverse_transform(Value z, const Dim& length) {
  const Value bin = count_along(z.graph(), z.dim(-2), 0, 2);
  const Value both_sides = select(equal(bin, 0) | equal(2 * bin, length), z, 2 * z);
  return slice(transform(both_sides, length, length, 1), -1, 0, 1);
}

Results dft(NodeImporter& node) {
  const int axis = transformed_axis(node, node.input(0).rank());
  const Value z = move_axis(read_signal(node.input(0)), axis, -2);
  const bool inverse = node.flag("inverse");
  const bool onesided = node.flag("onesided");
  const Dim natural = inverse && onesided ? 2 * (z.dim(-2) - 1) : z.dim(-2);
  const Dim length = node.has_input(1) ? size_input(node, 1, 1, "dft_length")
                                       : at_least(node, natural, 0, "the transform's length");
  const Dim half = min(floor_div(length, 2) + 1, length);
  const auto first = [&](const Dim& count) { return slice(z, -2, 0, min(z.dim(-2), count)); };

  const Value y = !inverse   ? transform(first(length), length, onesided ? half : length, -1)
                  : onesided ? real_inverse_transform(first(half), length) / length
                             : transform(first(length), length, length, 1) / length;
  return cast(move_axis(y, -2, axis), node.input(0).dtype());
}

Results stft(NodeImporter& node) {
  // PyTorch exports a real signal without its last axis.
  const Value given = node.input(0).rank() == 2 ? unsqueeze(node.input(0), 2) : node.input(0);
  const Value z = read_signal(expect_rank(given, 3, "the signal"));
  const Dim hop = size_input(node, 1, 1, "frame_step");
  const Dim length = node.has_input(3)
                         ? size_input(node, 3, 1, "frame_length")
                         : at_least(node, node.has_input(2) ? node.input(2).dim(0) : z.dim(1), 1,
                                    "the frame length");
  const Dim count = floor_div(at_least(node, z.dim(1) - length + hop, 0,
                                       "the signal's length less the overlap of two frames"),
                              hop);
  Value frames = view(z, {{0, 0, 0}, {{z.dim(0), 0}, {count, 1, hop}, {length, 1}, {z.dim(2), 2}}});
  if (node.has_input(2)) {
    const Value window = expect_shape(cast(node.input(2), z.dtype()), {length}, "the window");
    frames = frames * unsqueeze(window, 1);
  }
  const Dim bins = node.flag("onesided", true) ? floor_div(length, 2) + 1 : length;
  return cast(transform(frames, length, bins, -1), given.dtype());
}

Value as_output_type(const NodeImporter& node, Value table) {
  return cast(table, dtype_argument(node, "output_datatype", DType::Float32));
}

Value cosine_window(NodeImporter& node, double a0, double a1, double a2 = 0) {
  const Dim size = size_input(node, 0, 0, "size");
  const Dim period = node.flag("periodic", true) ? size : size - 1;
  const Value angle = cast(iota(node.graph(), {size}, 0), DType::Float64) * kTurn / period;
  return as_output_type(node, a0 - a1 * cos(angle) + a2 * cos(2 * angle));
}

Results hann_window(NodeImporter& node) { return cosine_window(node, 0.5, 0.5); }
Results hamming_window(NodeImporter& node) { return cosine_window(node, 25.0 / 46, 21.0 / 46); }
Results blackman_window(NodeImporter& node) { return cosine_window(node, 0.42, 0.5, 0.08); }

// Triangles whose corners are evenly spaced in mel, which is a multiple of log(1 + hertz / 700).
Results mel_weight_matrix(NodeImporter& node) {
  const Dim bands = size_input(node, 0, 0, "num_mel_bins");
  const Dim length = size_input(node, 1, 0, "dft_length");
  const auto number = [&](size_t input, std::string_view what) {
    return cast(expect_single(node.input(input), what), DType::Float64);
  };
  const Value lowest = log1p(number(3, "lower_edge_hertz") / 700);
  const Value step = (log1p(number(4, "upper_edge_hertz") / 700) - lowest) / (bands + 2);
  const Value band = cast(count_along(node.graph(), bands, 1, 2), DType::Float64);
  const auto corner = [&](int which) {
    const Value hertz = 700 * expm1(lowest + (band + which) * step);
    return floor(hertz * (length + 1) / number(2, "sample_rate"));
  };
  const Value bin = cast(count_along(node.graph(), floor_div(length, 2) + 1, 0, 2), DType::Float64);
  const Value peak = corner(1);
  const Value foot = select(bin < peak, corner(0), corner(2));
  return as_output_type(node, relu(1 - abs(bin - peak) / maximum(abs(foot - peak), 1)));
}

constexpr Operator kOperators[] = {
    {"BlackmanWindow", blackman_window},    {"DFT", dft},
    {"HammingWindow", hamming_window},      {"HannWindow", hann_window},
    {"MelWeightMatrix", mel_weight_matrix}, {"STFT", stft},
};

}  // namespace

std::span<const Operator> signal_operators() { return kOperators; }

}  // namespace subito::onnx
