// With zero points za and zb, and also where int32 wraps:
//   sum((a - za) (b - zb)) = sum(a b) - za sum(b - zb) - zb sum(a)
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <ranges>
#include <unordered_set>

#include "base/dtype.h"
#include "ir/subgraph.h"
#include "passes/constant_values.h"
#include "passes/dequantized.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace subito::passes {
namespace {

using namespace ir;

constexpr int64_t kLargestTerm = int64_t{255} * 255;

std::vector<int> axes_from(int first, Value x) {
  std::vector<int> axes(x.rank() - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

bool is_uniform(const Dequantized& x, const std::vector<int>& axes) {
  return std::ranges::all_of(axes, [&](int axis) {
    return is_uniform_along(x.zero_point, axis) && (!x.scale || is_uniform_along(*x.scale, axis));
  });
}

/// The same differences from bytes of `dtype`. Broadcasts along the first `batch_axes` stay such.
Dequantized recoded(Dequantized x, DType dtype, int batch_axes) {
  if (x.quantized.dtype() == dtype) return x;
  const int shift = dtype == DType::UInt8 ? 128 : -128;
  const Shape shape = x.quantized.shape();
  x.quantized = broadcast_to(with_other_sign(compact(x.quantized, batch_axes)), shape);
  x.zero_point = broadcast_to(compact(x.zero_point) + shift, shape);
  if (x.known_zero) *x.known_zero += shift;
  return x;
}

/// Surrounds x with its zero point as far as the windows reach, and moves them to match.
Value pad_with_zero_point(const Dequantized& x, std::vector<WindowAxis>& window) {
  Graph& graph = x.quantized.graph();
  Shape before(2, 0);
  Shape after(2, 0);
  Shape image(2, 1);
  for (WindowAxis& axis : window) {
    const Dim& size = image.emplace_back(x.quantized.dim(std::ssize(image)));
    const Dim end =
        (axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1 - axis.pad_before;
    before.push_back(max(axis.pad_before, 0));
    after.push_back(provably_at_most(end, size) ? 0 : max(end - size, 0));
    axis.pad_before = axis.pad_before - before.back();
  }
  if (before == after && before == Shape(before.size(), 0)) return x.quantized;
  const Value inside = pad(full(graph, DType::Bool, image, 1), before, after);
  return select(inside, pad(x.quantized, before, after),
                cast(compact(x.zero_point), x.quantized.dtype()));
}

/// A MatMul or Conv whose operands are both dequantised.
class QuantizedProduct {
 public:
  QuantizedProduct(Value product, const Dequantized& a, const Dequantized& b,
                   const ByteSupport& support)
      : product_(product),
        conv_(product.as<Conv>()),
        a_(a),
        b_(b),
        support_(support),
        depth_axes_(conv_ ? axes_from(2, b.quantized) : std::vector{product.rank() - 2}) {
    for (const int axis : depth_axes_) depth_ *= b.quantized.dim(axis);
    if (!are_bytes()) return;
    const int batch_axes = conv_ ? 0 : product.rank() - 2;
    if (!support.signed_input) a_ = recoded(a_, DType::UInt8, batch_axes);
    b_ = recoded(b_, DType::Int8, batch_axes);
  }

  /// Why it cannot multiply bytes, or should not. Empty if it will.
  std::string_view obstacle(bool has_weights) const {
    const bool is_real = is_float(product_.dtype());
    if (are_e4m3()) {
      if (!support_.e4m3)
        return "not in 8 bits: the device has no fp8 products, or use_tf32 is off";
      if (conv_ ? conv_->exact : product_.as<MatMul>()->exact)
        return "not in 8 bits: fp8 sums lose digits that it needs";
      if (a_.known_zero != 0 || b_.known_zero != 0)
        return "not in 8 bits: its fp8 values have a zero point";
    } else if (!are_bytes()) {
      return "not in 8 bits: its operands are not both int8 or uint8, nor both E4M3";
    } else if (!support_.integers) {
      return "not in 8 bits: the device has no int8 products";
    } else if (is_real &&
               (depth_.upper_bound() > INT32_MAX / kLargestTerm || !have_coded_zeros())) {
      return "not in 8 bits: its sums are not known to fit int32";
    }
    if (!a_.has_moderate_scale || !b_.has_moderate_scale)
      return "not in 8 bits: a scale is extreme or not finite";
    if (!is_uniform(a_, conv_ ? axes_from(0, a_.quantized) : std::vector{product_.rank() - 1}) ||
        !is_uniform(b_, depth_axes_)) {
      return "not in 8 bits: a scale or zero point varies within a sum";
    }
    if (conv_) return obstacle_to_conv();
    if (is_real && !has_weights && !support_.sums_activations &&
        (a_.known_zero != 0 || b_.known_zero != 0)) {
      return "not in 8 bits: two activations with zero points are faster as floats";
    }
    return {};
  }

  Value in_bytes() const {
    const Value sums = conv_ ? convolve() : multiply();
    if (!is_float(product_.dtype())) return sums;
    std::optional<Value> scale;
    if (a_.scale) scale = compact(*a_.scale);
    if (b_.scale) scale = scale ? *scale * by_column(*b_.scale) : by_column(*b_.scale);
    if (!scale) return cast(sums, product_.dtype());
    return product_.graph().add(Pointwise{Fn::Mul, product_.dtype()},
                                {cast(sums, DType::Float32), broadcast_to(*scale, sums.shape())});
  }

  /// An int32 convolution whose sums are so short that float32 holds them is faster in that.
  std::optional<Value> in_exact_floats() const {
    if (!conv_ || product_.dtype() != DType::Int32 || !are_bytes() || !have_coded_zeros() ||
        depth_.constant() > (1 << 24) / kLargestTerm) {
      return std::nullopt;
    }
    Conv conv = *conv_;
    conv.exact = true;
    const auto real = [&](size_t operand) {
      return cast(product_.operand(operand), DType::Float32);
    };
    return cast(product_.graph().add(conv, {real(0), real(1)}), DType::Int32);
  }

 private:
  bool are_bytes() const {
    return is_byte_integer(a_.quantized.dtype()) && is_byte_integer(b_.quantized.dtype());
  }
  bool are_e4m3() const {
    return a_.quantized.dtype() == DType::Float8E4M3FN &&
           b_.quantized.dtype() == DType::Float8E4M3FN;
  }
  bool have_coded_zeros() const { return a_.zero_is_code && b_.zero_is_code; }

  std::string_view obstacle_to_conv() const {
    const bool is_grouped = b_.quantized.dim(0) != 1;
    const int64_t channels = b_.quantized.dim(2).constant();
    if ((is_grouped && channels == 1) || channels < support_.fewest_channels ||
        channels % support_.channel_unit != 0) {
      return "not in 8 bits: with this number of channels, floats are faster";
    }
    if (!a_.zero_is_code || (conv_->transposed && a_.known_zero != 0)) {
      return "not in 8 bits: its input cannot be padded with its zero point";
    }
    if (is_grouped && b_.known_zero != 0)
      return "not in 8 bits: its groups' weights have a zero point";
    return {};
  }

  /// A parameter of B, or its sums, shaped to broadcast against the result.
  Value by_column(Value x) const {
    if (!conv_) return compact(x);
    const Value filters = keep_axes(x, {0, 1}).value();
    const Value kept = product(compact(filters).shape()) == 1 ? compact(filters) : filters;
    Shape shape(product_.rank(), 1);
    shape[1] = product(kept.shape());
    return reshaped(kept, shape);
  }

  template <class SumA>
  Value corrected(Value sums, const SumA& sum_a) const {
    if (a_.known_zero != 0) {
      const Value b = compact(b_.quantized, conv_ ? 0 : product_.rank() - 2);
      Value sum_b = by_column(sum(cast(b, DType::Int32), depth_axes_));
      if (b_.known_zero != 0) sum_b = sum_b - by_column(b_.zero_point) * depth_;
      sums = sums - compact(a_.zero_point) * sum_b;
    }
    return b_.known_zero != 0 ? sums - by_column(b_.zero_point) * sum_a() : sums;
  }

  Value multiply() const {
    return corrected(product_.graph().add(MatMul{.exact = true}, {a_.quantized, b_.quantized}),
                     [&] {
                       return sum(cast(compact(a_.quantized, product_.rank() - 2), DType::Int32),
                                  {product_.rank() - 1});
                     });
  }

  Value convolve() const {
    Graph& graph = product_.graph();
    Conv conv = *conv_;
    conv.exact = true;
    const Value x = a_.known_zero == 0 ? a_.quantized : pad_with_zero_point(a_, conv.window);
    return corrected(graph.add(conv, {x, b_.quantized}), [&] {
      Shape one_filter = b_.quantized.shape();
      one_filter[1] = 1;
      return graph.add(conv, {x, full(graph, DType::Int8, one_filter, 1)});
    });
  }

  Value product_;
  const Conv* conv_;
  Dequantized a_;
  Dequantized b_;
  const ByteSupport& support_;
  std::vector<int> depth_axes_;  ///< Of B.
  Dim depth_ = 1;
};

/// The differences from the zero point in float16. The cast goes below the views, where the step
/// that quantises can do it.
Value as_halves(const Dequantized& x) {
  std::vector<Value> aliases;
  Value value = x.quantized;
  for (; is_alias(value); value = value.operand(0)) aliases.push_back(value);
  value = cast(value, DType::Float16);
  if (x.known_zero != 0) value = value - x.known_zero.value();
  for (const Value alias : aliases | std::views::reverse)
    value = value.graph().add(alias.op(), {value});
  return value;
}

/// Products of bytes are exact on the tensor cores for float16 too. The scales go into the op.
std::optional<Value> attend_to_bytes(Value value) {
  Attention op = *value.as<Attention>();
  if (!op.rounding) return std::nullopt;
  Operands operands = value.operands();
  std::array<double, 3> scales{};
  for (size_t i = 0; i < scales.size(); ++i) {
    const std::optional<Dequantized> x = match_dequantized(operands[i]);
    if (!x || !is_byte_integer(x->quantized.dtype()) || !x->known_zero) return std::nullopt;
    scales[i] = x->scale ? splat_value(compact(*x->scale)).value_or(0) : 1;
    // The result, at most 255 steps of the values, must suit float16.
    if (!(scales[i] > 1e-5 && scales[i] < 100)) return std::nullopt;
    operands[i] = as_halves(*x);
  }
  op.scale *= scales[0] * scales[1];
  op.rounding->worth *= static_cast<float>(scales[2]);
  return cast(value.graph().add(op, operands), value.dtype());
}

/// Sums that are scaled differ from the model's own in their last bits. What follows from them may
/// then be quantised with a product, which is much quicker than a quotient.
void multiply_by_reciprocals(Graph& graph, std::unordered_set<Value> inexact) {
  graph.rewrite([&](Value value) -> std::optional<Value> {
    const auto is_inexact = [&](Value operand) { return inexact.contains(operand); };
    if ((!value.as<Pointwise>() && !value.as<Cast>()) ||
        std::ranges::none_of(value.operands(), is_inexact))
      return std::nullopt;
    const auto scaled =
        is(value, Fn::Div) && value.dtype() == DType::Float32 ? match_scaled(value) : std::nullopt;
    if (scaled && std::isnormal(static_cast<float>(scaled->number)))
      value = cast(scaled->value, DType::Float32) * scaled->number;
    return *inexact.insert(value).first;
  });
}

}  // namespace

void multiply_bytes(Graph& graph, const ByteSupport& support, bool of_floats) {
  std::optional<ConstantValues> constants;
  std::unordered_set<Value> scaled_sums;
  bool has_attention = false;
  graph.rewrite([&](Value value) -> std::optional<Value> {
    if (value.as<Attention>() && value.as<Attention>()->rounding) {
      const std::optional<Value> attended =
          support.attention ? attend_to_bytes(value) : std::nullopt;
      graph.remark(value, attended ? "in 8 bits, held as float16"
                                   : "not in 8 bits: q, k and v are not all bytes with one scale");
      has_attention = true;
      return attended;
    }
    if (!value.as<MatMul>() && !value.as<Conv>()) return std::nullopt;
    const std::optional<Dequantized> a = match_dequantized(value.operand(0));
    const std::optional<Dequantized> b = match_dequantized(value.operand(1));
    if (!a || !b) {
      if ((a && a->scale) || (b && b->scale)) {
        graph.remark(value, "not in 8 bits: only one operand is quantised with a constant scale");
      }
      return std::nullopt;
    }
    if (is_float(value.dtype()) && !of_floats) {
      graph.remark(value, "not in 8 bits: the level of optimisation is too low");
      return std::nullopt;
    }
    if (!constants) constants.emplace(graph);
    const QuantizedProduct product(value, *a, *b, support);
    const std::string_view obstacle = product.obstacle(constants->contains(compact(b->quantized)));
    graph.remark(value, obstacle.empty() ? "in 8 bits" : obstacle);
    if (!obstacle.empty()) return product.in_exact_floats();
    const Value result = product.in_bytes();
    if (is_float(result.dtype())) scaled_sums.insert(result);
    return result;
  });
  if (!scaled_sums.empty()) multiply_by_reciprocals(graph, std::move(scaled_sums));
  if (has_attention) merge_common_subexpressions(graph);
}

}  // namespace subito::passes
