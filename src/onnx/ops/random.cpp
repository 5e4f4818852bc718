// Random operators. An element is a hash of the node's seed and its own position, so generating it
// is ordinary pointwise work: it fuses, needs no state, and is the same on every back end.
#include <cmath>
#include <numbers>

#include "onnx/ops/arguments.h"
#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

/// The output function of the SplitMix64 generator.
Value mix(Value z) {
  const auto folded = [](Value x, int shift) { return x ^ pointwise(Fn::ShiftRight, {x, shift}); };
  z = folded(z, 30) * 0xbf58476d1ce4e5b9;
  z = folded(z, 27) * 0x94d049bb133111eb;
  return folded(z, 31);
}

/// Numbers in [0, 1) that `dtype` holds exactly, in its register type.
Value uniform(Value seed, const Shape& shape, DType dtype) {
  constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;
  const Value counter =
      seed.graph().add(ir::Index{.shape = shape, .start = 1, .steps = dense_strides(shape)});
  const Value bits = mix(mix(seed) + cast(counter, DType::UInt64) * kGoldenGamma);
  int digits = dtype == DType::Float64 ? 53 : 24;
  if (const std::optional<FloatFormat> narrow = float_format(dtype))
    digits = narrow->mantissa_bits + 1;
  return cast(pointwise(Fn::ShiftRight, {bits, 64 - digits}), register_type(dtype)) *
         std::ldexp(1.0, -digits);
}

Value draw_uniform(NodeImporter& node, const Shape& shape, DType dtype) {
  const double low = node.real("low", 0);
  return low + (node.real("high", 1) - low) * uniform(node.random_seed(), shape, dtype);
}

// The Box-Muller transform.
Value draw_normal(NodeImporter& node, const Shape& shape, DType dtype) {
  const Value seed = node.random_seed();
  const Value radius = sqrt(-2 * log(1 - uniform(seed, shape, register_type(dtype))));
  const Value angle = 2 * std::numbers::pi * uniform(~seed, shape, register_type(dtype));
  return node.real("mean", 0) + node.real("scale", 1) * radius * cos(angle);
}

using Distribution = Value (*)(NodeImporter&, const Shape&, DType);

Value draw(NodeImporter& node, Distribution distribution, const Shape& shape, DType fallback) {
  const DType dtype = dtype_argument(node, "dtype", fallback);
  if (!is_float(dtype)) {
    fail(ErrorCode::InvalidModel, "the output is {}, but must be a float", to_string(dtype));
  }
  return cast(distribution(node, shape, dtype), dtype);
}

template <Distribution D>
Results of_shape(NodeImporter& node) {
  const auto sizes = node.attribute<std::vector<int64_t>>("shape");
  const Shape shape(sizes.begin(), sizes.end());
  check_sizes(node, "shape", shape);
  return draw(node, D, shape, DType::Float32);
}

template <Distribution D>
Results like_input(NodeImporter& node) {
  const Value x = node.input(0);
  return draw(node, D, x.shape(), x.dtype());
}

Results bernoulli(NodeImporter& node) {
  const Value chance = widen(node.input(0));
  return cast(uniform(node.random_seed(), chance.shape(), chance.dtype()) < chance,
              dtype_argument(node, "dtype", node.input(0).dtype()));
}

// The largest of the log-probabilities plus Gumbel noise is a sample, with no need to normalise.
Results multinomial(NodeImporter& node) {
  const Value logits = cast(expect_rank(node.input(0), 2, "the input"), DType::Float64);
  const Dim samples = node.integer("sample_size", 1);
  check_sizes(node, "sample_size", {samples});
  if (node.assume().equal(logits.dim(1), 0))
    fail(ErrorCode::InvalidArgument, "there are no classes");
  const Shape shape{logits.dim(0), samples, logits.dim(1)};
  const Value noise = -log(-log(uniform(node.random_seed(), shape, DType::Float64)));
  const Value scores = cast(unsqueeze(logits, 1) + noise, DType::Float32);
  const Value winner = extreme_position(Fn::Max, scores, 2);
  return cast(squeeze(winner, 2), dtype_argument(node, "dtype", DType::Int32));
}

bool may_be_training(NodeImporter& node) {
  if (!node.has_input(2)) return false;
  const std::optional<Tensor> known =
      node.if_constant(expect_single(node.input(2), "training_mode"));
  return !known || to_ints(*known).front() != 0;
}

Results dropout(NodeImporter& node) {
  const Value x = node.input(0);
  if (!may_be_training(node)) {
    return {x, full(node.graph(), node.opset() < 10 ? x.dtype() : DType::Bool, x.shape(), 1)};
  }
  const Value real = widen(x);
  const Value asked = node.has_input(1) ? cast(expect_single(node.input(1), "ratio"), real.dtype())
                                        : scalar(node.graph(), real.dtype(), 0.5);
  const Value ratio = select(expect_single(node.input(2), "training_mode"), asked, 0);
  const Value kept = uniform(node.random_seed(), x.shape(), real.dtype()) >= ratio;
  return {cast(select(kept, real / (1 - ratio), 0), x.dtype()), kept};
}

constexpr Operator kOperators[] = {
    {"Bernoulli", bernoulli},
    {"Dropout", dropout},
    {"Multinomial", multinomial},
    {"RandomNormal", of_shape<draw_normal>},
    {"RandomNormalLike", like_input<draw_normal>},
    {"RandomUniform", of_shape<draw_uniform>},
    {"RandomUniformLike", like_input<draw_uniform>},
};

}  // namespace

std::span<const Operator> random_operators() { return kOperators; }

}  // namespace subito::onnx
