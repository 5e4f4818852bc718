// Quantising and dequantising with one scale are chains of functions of a single number, so they
// commute with whatever only moves elements.
#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/dtype.h"
#include "base/minifloat.h"
#include "ir/subgraph.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/schedule/strides.h"

namespace subito::passes {
namespace {

using namespace ir;

/// These keep the pass linear.
constexpr size_t kLongestChain = 16;
constexpr int kMostMoves = 4;

/// Values that each follow from the first operand of theirs, the last to be computed first.
using Chain = std::vector<Value>;

/// Whether the value is a function of its first operand that never falls as that rises.
bool is_link(Value value) {
  if (!in_float32_family(value.dtype())) return false;
  if (const auto* cast = value.as<Cast>()) {
    const DType from = value.operand(0).dtype();
    return cast->mode == Cast::Mode::Convert && (in_float32_family(from) || is_byte_integer(from));
  }
  if (is(value, Fn::Round)) return true;
  if (!value.as<Pointwise>() || value.operands().size() != 2) return false;
  const std::optional<double> number = splat_value(value.operand(1));
  if (!number || !std::isfinite(*number)) return false;
  if (is(value, Fn::Mul) || is(value, Fn::Div)) return *number > 0;
  return is(value, Fn::Add) || is(value, Fn::Sub) || is(value, Fn::Min) || is(value, Fn::Max);
}

/// Adds the links that lead to `x`, and returns what they start from.
Value extend(Chain& chain, Value x) {
  for (; chain.size() < kLongestChain && is_link(x); x = x.operand(0)) chain.push_back(x);
  return x;
}

Value apply_to(const Chain& chain, Value x) {
  for (const Value link : chain | std::views::reverse) {
    std::vector operands{x};
    if (link.operands().size() == 2) {
      operands.push_back(spread(keep_axes(link.operand(1), {}).value(), {}, x.shape()));
    }
    x = x.graph().add(link.op(), operands);
  }
  return x;
}

float evaluate(Value link, float x) {
  if (const auto* op = link.as<Pointwise>(); op != nullptr && op->fn != Fn::Round) {
    const auto y = static_cast<float>(splat_value(link.operand(1)).value());
    if (op->fn == Fn::Add || op->fn == Fn::Sub) return op->fn == Fn::Add ? x + y : x - y;
    if (op->fn == Fn::Mul || op->fn == Fn::Div) return op->fn == Fn::Mul ? x * y : x / y;
    return op->fn == Fn::Min ? std::min(x, y) : std::max(x, y);
  }
  if (const std::optional<FloatFormat> format = float_format(link.dtype());
      format && link.as<Cast>()) {
    return decode_float(*format, encode_float(*format, x, false));
  }
  return is(link, Fn::Round) ? std::rint(x) : x;
}

/// Whether a chain that ends by rounding to a byte gives each byte back.
bool is_identity(const Chain& chain) {
  const int lowest = is_signed(chain[0].dtype()) ? -128 : 0;
  return std::ranges::all_of(std::views::iota(lowest, lowest + 256), [&](int code) {
    auto x = static_cast<float>(code);
    for (const Value link : chain | std::views::drop(1) | std::views::reverse)
      x = evaluate(link, x);
    return std::clamp<float>(std::rint(x), lowest, lowest + 255) == static_cast<float>(code);
  });
}

bool commutes(Value value, DType quantized) {
  if (const auto* view = value.as<View>())
    return inverse(*view, value.operand(0).shape()).has_value();
  if (const auto* pool = value.as<Pool>())
    return pool->kind == Pool::Kind::Max && is_byte_integer(quantized);
  return value.as<Reshape>() || value.as<Concat>();
}

/// The chain's result for `x`, if there is a better way to it than to apply it.
std::optional<Value> quantize_earlier(Chain chain, Value x, int moves) {
  const auto given = std::ssize(chain);
  const Value source = extend(chain, x);
  const DType dtype = chain[0].dtype();
  if (is_byte_integer(dtype) && source.dtype() == dtype && is_identity(chain)) return source;
  const auto is_shared = [](Value value) { return value.uses() > 1; };
  if (moves == kMostMoves || !in_float32_family(source.dtype()) || !commutes(source, dtype) ||
      is_shared(source) || std::any_of(chain.begin() + given, chain.end(), is_shared)) {
    return std::nullopt;
  }
  std::vector<Value> operands;
  for (const Value operand : source.operands()) {
    const std::optional<Value> earlier = quantize_earlier(chain, operand, moves + 1);
    operands.push_back(earlier ? *earlier : apply_to(chain, operand));
  }
  return source.graph().add(source.op(), operands);
}

/// An embedding table then stays in bytes.
std::optional<Value> dequantize_later(Value lookup) {
  if (lookup.as<Gather>()->out_of_range != OutOfRange::Fail) return std::nullopt;
  Chain chain;
  Operands operands = lookup.operands();
  operands[0] = extend(chain, operands[0]);
  if (chain.empty() || !is_byte_integer(operands[0].dtype())) return std::nullopt;
  return apply_to(chain, lookup.graph().add(lookup.op(), operands));
}

}  // namespace

void move_quantization(Graph& graph) {
  graph.rewrite(
      [](Value value) { return value.as<Gather>() ? dequantize_later(value) : std::nullopt; });
  const bool moved = graph.rewrite([](Value value) -> std::optional<Value> {
    if (!quantizes(value)) return std::nullopt;
    return quantize_earlier({value}, value.operand(0), 0);
  });
  if (moved) merge_common_subexpressions(graph);
}

}  // namespace subito::passes
