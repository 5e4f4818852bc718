#include "passes/indices.h"

#include <algorithm>

#include "base/dtype.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace subito::passes {

using namespace ir;

namespace {

// Integer tensors wrap where dims throw, so only arithmetic that can do neither is folded.
constexpr double kLargestTerm = 0x1p60;
constexpr double kLargestStride = 0x1p12;
constexpr int kMostComplexity = 64;

double magnitude(const Dim& dim) {
  return std::max(-static_cast<double>(dim.lower_bound()), static_cast<double>(dim.upper_bound()));
}

bool is_tame(const Dim& dim) {
  return dim.complexity() <= kMostComplexity && magnitude(dim) <= kLargestTerm;
}

bool is_uniform(const Affine& at) {
  return std::ranges::all_of(at.strides, [](const Dim& stride) { return stride == 0; });
}

std::optional<Affine> scaled(Affine at, const Dim& factor) {
  const auto scale = [&](Dim& dim) {
    const bool fits = magnitude(dim) * magnitude(factor) <= kLargestTerm;
    if (fits) dim *= factor;
    return fits;
  };
  if (!scale(at.offset) || !std::ranges::all_of(at.strides, scale)) return std::nullopt;
  return at;
}

std::optional<Dim> combine_sizes(Fn fn, const Dim& a, const Dim& b) {
  if (fn == Fn::Min) return min(a, b);
  if (fn == Fn::Max) return max(a, b);
  if (!provably_at_most(0, a) || !provably_at_most(1, b)) return std::nullopt;
  if (fn == Fn::Div) return floor_div(a, b);
  if ((fn == Fn::Mod || fn == Fn::Rem) && b.is_constant()) return mod(a, b);
  return std::nullopt;
}

std::optional<Affine> combine(Fn fn, const Affine& a, const Affine& b) {
  if (fn == Fn::Sub) return difference(a, b);
  if (fn == Fn::Add) return difference(a, scaled(b, -1).value());
  if (fn == Fn::Mul && is_uniform(b)) return scaled(a, b.offset);
  if (fn == Fn::Mul && is_uniform(a)) return scaled(b, a.offset);
  if (!is_uniform(a) || !is_uniform(b)) return std::nullopt;
  const std::optional<Dim> size = combine_sizes(fn, a.offset, b.offset);
  if (!size) return std::nullopt;
  return Affine{*size, a.strides};
}

/// The answer of `fn(a, b)` if it is the same at every point, from the extremes of `b - a`.
std::optional<bool> compare(Fn fn, const Extremes& gap) {
  const bool below = provably_at_most(1, gap.least);
  const bool above = provably_at_most(gap.most, -1);
  const bool at_most = provably_at_most(0, gap.least);
  const bool at_least = provably_at_most(gap.most, 0);
  if (fn == Fn::Less && (below || at_least)) return below;
  if (fn == Fn::LessEqual && (at_most || above)) return at_most;
  if (fn == Fn::Equal && (below || above || (at_most && at_least))) return !below && !above;
  return std::nullopt;
}

}  // namespace

std::optional<Affine> as_affine(Value value) {
  Affine at{0, Shape(value.shape().size())};
  if (const auto* index = value.as<Index>()) {
    at = {index->start, index->steps};
  } else if ((value.dtype() == DType::Int64 || value.dtype() == DType::Int32) &&
             splat_value(value)) {
    at.offset = to_ints(source_of(value).as<Constant>()->tensor)[0];
  } else {
    return std::nullopt;
  }
  if (!is_tame(at.offset) || !std::ranges::all_of(at.strides, is_tame)) return std::nullopt;
  return at;
}

Affine difference(const Affine& a, const Affine& b) {
  Affine result{a.offset - b.offset, {}};
  for (size_t axis = 0; axis < a.strides.size(); ++axis) {
    result.strides.push_back(a.strides[axis] - b.strides[axis]);
  }
  return result;
}

std::optional<Extremes> extremes(const Affine& at, const Shape& shape) {
  Extremes result{at.offset, at.offset};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim& stride = at.strides[axis];
    if (stride == 0) continue;
    if (!stride.is_constant() || magnitude(stride) > kLargestStride) return std::nullopt;
    if (shape[axis].is_constant() && shape[axis].constant() > Dim::kLargestSymbol)
      return std::nullopt;
    (stride.constant() < 0 ? result.least : result.most) += stride * (shape[axis] - 1);
  }
  return result;
}

std::optional<Value> fold_indices(Value value) {
  const auto* op = value.as<Pointwise>();
  if (!op || value.operands().size() > 2 || value.operand(0).dtype() != DType::Int64) {
    return std::nullopt;
  }
  Graph& graph = value.graph();
  const std::optional<Affine> a = as_affine(value.operand(0));
  const std::optional<Affine> b = as_affine(value.operands().back());
  if (!a || !b) return std::nullopt;
  if (info(op->fn).gives_bool) {
    const std::optional<Extremes> gap = extremes(difference(*b, *a), value.shape());
    const std::optional<bool> answer = gap ? compare(op->fn, *gap) : std::nullopt;
    if (!answer) return std::nullopt;
    return full(graph, DType::Bool, value.shape(), *answer ? 1 : 0);
  }
  const std::optional<Affine> at = op->fn == Fn::Neg ? scaled(*a, -1) : combine(op->fn, *a, *b);
  if (!at) return std::nullopt;
  if (is_uniform(*at)) return spread(size_value(graph, at->offset), {}, value.shape());
  return graph.add(Index{value.shape(), at->offset, at->strides});
}

}  // namespace subito::passes
