// Matches softmax(q k' ...) v from its last product backwards. Between the two products, reshapes
// may regroup the batch axes, and casts may come and go.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "ir/subgraph.h"
#include "passes/causal_mask.h"
#include "passes/dequantized.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace subito::passes {

using namespace ir;

namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();
/// Adding this to any score that float arithmetic can tell from it gives the same as replacing it.
constexpr double kAbsorbing = -1e30;
/// Float32 keeps nothing of a softmax over scores this low, so no model can mean to have them.
constexpr double kNegligible = -1e9;
constexpr double kLowestHalf = -65504;
constexpr int kDeepest = 8;

Shape batch_of(Value value) { return {value.shape().begin(), value.shape().end() - 2}; }

Shape with_batch(Shape batch, Value matrices) {
  batch.insert(batch.end(), {matrices.dim(-2), matrices.dim(-1)});
  return batch;
}

/// Whether the value is its operand's matrices, in the same order.
bool regroups_batch(Value value) {
  if (!is_alias(value)) return false;
  const Value x = value.operand(0);
  if (x.rank() < 2 || value.rank() < 2 || x.dim(-1) != value.dim(-1) ||
      x.dim(-2) != value.dim(-2) || product(batch_of(x)) != product(batch_of(value))) {
    return false;
  }
  if (value.as<Reshape>()) return true;
  const Value same = reshaped(x, value.shape());
  return same.operands() == value.operands() && same.op() == value.op();
}

/// Skips casts and regroupings of the batch that have no other user.
Value skip_plumbing(Value value) {
  while (value.uses() == 1 && (without_float_casts(value) != value || regroups_batch(value))) {
    value = value.operand(0);
  }
  return value;
}

/// A scale, an added mask or a replacement of some scores.
struct Adjustment {
  double scale = 1;
  std::optional<Value> mask{};
  /// With this, `mask` is bool, and scores are replaced by `fill` where it equals `hides`.
  std::optional<double> fill{};
  bool hides = false;
};

struct Scores {
  Value product;
  std::vector<Adjustment> adjustments{};  ///< In the order applied.
};

std::optional<Scores> match_scores(Value value, int depth = kDeepest) {
  value = skip_plumbing(value);
  if (depth == 0 || value.uses() != 1) return std::nullopt;
  if (const auto* product = value.as<MatMul>(); product && !product->exact) return Scores{value};
  const auto after = [&](Value operand, Adjustment adjustment) {
    std::optional<Scores> scores = match_scores(operand, depth - 1);
    if (scores) scores->adjustments.push_back(adjustment);
    return scores;
  };
  if (const std::optional<WithNumber> scaled = match_scaled(value)) {
    return after(scaled->value, {.scale = scaled->number});
  }
  for (const size_t side : {0, 1}) {
    std::optional<Scores> scores;
    if (is(value, Fn::Add)) {
      scores = after(value.operand(side), {.mask = value.operand(1 - side)});
    } else if (const auto fill =
                   is(value, Fn::Select) ? splat_value(value.operand(2 - side)) : std::nullopt) {
      scores = after(value.operand(1 + side),
                     {.mask = value.operand(0), .fill = fill, .hides = side == 1});
    }
    if (scores) return scores;
  }
  return std::nullopt;
}

bool is_usable_scale(double scale) { return scale > 0 && std::isnormal(static_cast<float>(scale)); }

/// Takes constant factors out of q or k, through views and reshapes, and into `scale`.
Value unscaled(Value value, double& scale, int depth = kDeepest) {
  if (depth == 0) return value;
  const std::optional<WithNumber> scaled = match_scaled(value);
  if (scaled && scaled->value.dtype() == value.dtype() && is_usable_scale(scaled->number)) {
    scale *= scaled->number;
    return unscaled(scaled->value, scale, depth - 1);
  }
  if (!is_alias(value) || value.uses() != 1 || value.operand(0).uses() != 1) return value;
  const Value below = unscaled(value.operand(0), scale, depth - 1);
  return below == value.operand(0) ? value : value.graph().add(value.op(), {below});
}

/// Transposes k' back, below the reshapes that exporters put around its transpose.
Value untransposed(Value keys) {
  const Value swapped = swap_last_axes(keys);
  if (!keys.as<Reshape>() || !regroups_batch(keys)) return swapped;
  return reshaped(swap_last_axes(keys.operand(0)), swapped.shape());
}

/// The [B, Hk, T, D] whose heads a [B, H, T, D] value repeats in groups, or else the value.
Value distinct_heads(Value value) {
  if (value.dim(1) != 1 && is_uniform_along(value, 1)) return slice(value, 1, 0, 1);
  if (!value.as<Reshape>() || !regroups_batch(value)) return value;
  const Value groups = value.operand(0);
  // In an empty batch, equal counts of matrices say nothing of the heads.
  if (groups.rank() != 5 || groups.dim(0) != value.dim(0) || !groups.dim(1).is_constant() ||
      groups.dim(1) * groups.dim(2) != value.dim(1)) {
    return value;
  }
  return keep_axes(groups, {0, 1, 3, 4}).value_or(value);
}

/// [B, H] for the operands. It follows the first mask, which then needs no copy, or else the
/// queries.
Shape choose_batch(const Scores& scores) {
  Value model = scores.product.operand(0);
  if (model.as<Reshape>() && regroups_batch(model) && model.rank() < 4) model = model.operand(0);
  const auto masked = std::ranges::find_if(scores.adjustments,
                                           [](const Adjustment& a) { return a.mask.has_value(); });
  const Shape batch = batch_of(masked == scores.adjustments.end() ? model : *masked->mask);
  if (batch.size() > 1) {
    const Dim heads = product(std::span(batch).subspan(1));
    if (heads.is_constant() && heads != 0) return {batch[0], heads};
  }
  return {product(batch), 1};
}

/// The operands of `fn`, seen through the view that is on it, if any.
std::optional<Operands> operands_of(Value value, Fn fn) {
  const auto* seen = value.as<View>();
  const Value source = seen ? value.operand(0) : value;
  if (!is(source, fn)) return std::nullopt;
  Operands operands = source.operands();
  for (Value& operand : operands) operand = seen ? view(operand, *seen) : operand;
  return operands;
}

/// Turns adjustments into the scale, the causal offset and one additive mask.
class MaskBuilder {
 public:
  MaskBuilder(Attention& op, Shape shape, DType dtype, bool has_one_mask)
      : op_(op), shape_(std::move(shape)), dtype_(dtype), has_one_mask_(has_one_mask) {}

  bool apply(const Adjustment& adjustment) {
    if (!adjustment.mask) {
      op_.scale *= adjustment.scale;
      if (mask_) mask_ = *mask_ * adjustment.scale;
      if (op_.replaces_up_to) *op_.replaces_up_to *= static_cast<float>(adjustment.scale);
      return is_usable_scale(adjustment.scale);
    }
    if (adjustment.fill) return replace(*adjustment.mask, adjustment.hides, *adjustment.fill);
    if (is_number(*adjustment.mask, 0)) return true;
    if (const auto parts = operands_of(*adjustment.mask, Fn::Select);
        parts && is_number((*parts)[1], 0) && is_number((*parts)[2], kMinusInfinity)) {
      return replace((*parts)[0], false, kMinusInfinity);
    }
    const double hidden = hidden_value(*adjustment.mask);
    if (hidden <= kAbsorbing && take_as_causal(*adjustment.mask, 0, hidden, hidden)) return true;
    const Value term = reshaped(*adjustment.mask, shape_);
    mask_ = mask_ ? cast(*mask_, register_type(term.dtype())) + term : term;
    return true;
  }

  const std::optional<Value>& mask() const { return mask_; }

 private:
  /// What an additive mask may be using for the scores that it hides.
  static double hidden_value(Value mask) {
    const Value source = source_of(mask);
    if (!is(source, Fn::Select)) return kMinusInfinity;
    return std::min(splat_value(source.operand(1)).value_or(0),
                    splat_value(source.operand(2)).value_or(0));
  }

  /// A finite fill differs from minus infinity only in a row that has nothing else.
  bool take_as_causal(Value mask, double visible, double hidden, double fill) {
    const auto offset = op_.causal_offset ? std::nullopt : causal_offset(mask, visible, hidden);
    if (!offset || (fill != kMinusInfinity && !(has_one_mask_ && provably_at_most(0, *offset)))) {
      return false;
    }
    op_.causal_offset = offset;
    return true;
  }

  /// A decoder sees keys that are both earlier and not padding. Only the second needs a mask.
  Value without_causal_term(Value visible) {
    const std::optional<Operands> terms = operands_of(visible, Fn::And);
    for (size_t side = 0; terms && side < 2; ++side) {
      if (take_as_causal((*terms)[side], 1, 0, kMinusInfinity)) return (*terms)[1 - side];
    }
    return visible;
  }

  bool replace(Value condition, bool hides, double fill) {
    if (!(fill <= (has_one_mask_ ? -1 : kAbsorbing))) return false;
    if (op_.causal_offset && fill != kMinusInfinity) return false;
    const bool has_no_weight = fill <= (dtype_ == DType::Float16 ? kLowestHalf : kNegligible);
    if (has_no_weight && take_as_causal(condition, hides ? 0 : 1, hides ? 1 : 0, fill)) return true;
    op_.replaces_up_to = static_cast<float>(std::max(fill, kAbsorbing) / 2);
    if (fill == kMinusInfinity && !hides) condition = without_causal_term(condition);
    Graph& graph = condition.graph();
    const Value kept = mask_ ? *mask_ : full(graph, DType::Float32, shape_, 0);
    const Value hidden = full(graph, DType::Float32, shape_, fill);
    mask_ = select(reshaped(condition, shape_), hides ? hidden : kept, hides ? kept : hidden);
    return true;
  }

  Attention& op_;
  Shape shape_;
  DType dtype_;
  bool has_one_mask_;
  std::optional<Value> mask_;
};

/// The softmax behind the weights, perhaps through `where(is_nan(p), 0, p)`.
std::optional<Value> match_softmax(Value weights, Attention& op) {
  weights = skip_plumbing(weights);
  if (weights.uses() != 1) return std::nullopt;
  if (is(weights, Fn::Select) && is(weights.operand(0), Fn::Equal) &&
      is_number(weights.operand(2), 0)) {
    const Value tested = weights.operand(0).operand(0);
    const Value p = weights.operand(1);
    if (tested != weights.operand(0).operand(1) ||
        (tested != p && without_float_casts(tested) != p) || p.uses() != (tested == p ? 3 : 2)) {
      return std::nullopt;
    }
    op.zero_if_all_masked = op.zero_if_nan = true;
    weights = without_float_casts(p);
  }
  const auto* softmax = weights.as<Softmax>();
  if (!softmax || softmax->log || softmax->axis != weights.rank() - 1) return std::nullopt;
  return weights;
}

/// The weights before their Q and DQ, or the weights if they have none that `op` can stand for.
Value unrounded(Value weights, Attention& op) {
  const std::optional<Dequantized> codes =
      weights.uses() == 1 && is(without_float_casts(weights), Fn::Mul) ? match_dequantized(weights)
                                                                       : std::nullopt;
  if (!codes || !codes->scale || !codes->has_moderate_scale ||
      !is_byte_integer(codes->quantized.dtype()))
    return weights;
  const std::optional<Quantizer> quantizer = match_quantizer(codes->quantized);
  const std::optional<double> worth = splat_value(*codes->scale);
  if (!quantizer || !worth || *worth <= 0 || codes->known_zero != quantizer->zero_point ||
      !is_usable_scale(quantizer->factor))
    return weights;
  const int highest = is_signed(codes->quantized.dtype()) ? INT8_MAX : UINT8_MAX;
  op.rounding = {static_cast<float>(1 / quantizer->factor),
                 static_cast<float>(highest - quantizer->zero_point), static_cast<float>(*worth)};
  return quantizer->real;
}

std::optional<Value> match_attention(Value value, bool may_round) {
  if (!value.as<MatMul>() || value.as<MatMul>()->exact || !in_float32_family(value.dtype())) {
    return std::nullopt;
  }
  Attention op;
  const std::optional<Value> softmax =
      match_softmax(may_round ? unrounded(value.operand(0), op) : value.operand(0), op);
  const std::optional<Scores> scores = softmax ? match_scores(softmax->operand(0)) : std::nullopt;
  if (!scores || scores->product.dtype() != value.dtype()) return std::nullopt;
  const Value product = scores->product;
  if (!constant_shape({product.operand(0).dim(-1), value.dim(-1)})) return std::nullopt;

  const Shape batch = choose_batch(*scores);
  const auto masks = std::ranges::count_if(scores->adjustments,
                                           [](const Adjustment& a) { return a.mask.has_value(); });
  MaskBuilder builder(op, with_batch(batch, product), product.dtype(), masks == 1);
  for (const Adjustment& adjustment : scores->adjustments) {
    if (!builder.apply(adjustment)) return std::nullopt;
  }
  const auto as_heads = [&](Value x) { return reshaped(x, with_batch(batch, x)); };
  std::vector<Value> operands{as_heads(unscaled(product.operand(0), op.scale)),
                              as_heads(untransposed(unscaled(product.operand(1), op.scale))),
                              as_heads(value.operand(1))};
  if (!is_usable_scale(op.scale)) return std::nullopt;
  const Value keys = distinct_heads(operands[1]);
  const Value values = distinct_heads(operands[2]);
  if (keys.dim(1) == values.dim(1)) operands = {operands[0], keys, values};
  if (builder.mask()) operands.push_back(*builder.mask());
  return reshaped(value.graph().add(op, operands), value.shape());
}

}  // namespace

void recognize_attention(Graph& graph, bool may_round) {
  graph.rewrite([=](Value value) { return match_attention(value, may_round); });
}

}  // namespace subito::passes
