// Finds the products whose operands may not be rounded to TF32 or to 16 bits. That costs a part in
// 2,000, which an activation bears and a position does not.
#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "ir/subgraph.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/value_ranges.h"

namespace subito::passes {

using namespace ir;

namespace {

/// A sum of so few terms transforms coordinates or makes angles. Tensor cores gain nothing on it.
constexpr int64_t kShortestRoundedSum = 5;
/// Bfloat16 has every integer up to this.
constexpr double kLargestActivation = 256;
constexpr int64_t kLargestTableOfPositions = int64_t{1} << 16;

bool is_any(Value value, std::initializer_list<Fn> functions) {
  return std::ranges::any_of(functions, [&](Fn fn) { return is(value, fn); });
}

bool is_product(Value value) { return value.as<MatMul>() || value.as<Conv>(); }

bool has_short_sums(Value product) {
  if (product.as<MatMul>()) return product.operand(0).dim(-1).upper_bound() < kShortestRoundedSum;
  const Shape& weights = product.operand(1).shape();
  return weights[0] == 1 &&
         ir::product(std::span(weights).subspan(2)).upper_bound() < kShortestRoundedSum;
}

bool is_table_of_positions(Value value) {
  const auto* constant = source_of(value).as<Constant>();
  return constant && constant->tensor.size() <= kLargestTableOfPositions &&
         largest_magnitude(constant->tensor) > kLargestActivation;
}

class DigitsAnalysis {
 public:
  explicit DigitsAnalysis(const Graph& graph) : ranges_(graph), facts_(graph.values().size()) {
    for (const Value value : graph.values()) of(value).source = source(value);
    for (const Value output : graph.outputs()) of(output).has_other_use = true;
    std::for_each(graph.values().rbegin(), graph.values().rend(),
                  [&](Value value) { tell_operands(value); });
  }

  bool must_be_exact(Value product) {
    const Facts& facts = of(product);
    // A convolution with other uses too is a layer with a periodic activation, such as Snake.
    const bool for_result = facts.needs_digits && (product.as<MatMul>() || !facts.has_other_use);
    return for_result || facts.feeds_log || facts.source != Source::Data ||
           has_short_sums(product) || std::ranges::any_of(product.operands(), [&](Value operand) {
             return of(operand).source == Source::Integers || is_table_of_positions(operand);
           });
  }

 private:
  /// What a value is made of. Integers are indices and sizes, and not quantised values.
  enum class Source { Constants, Integers, Data };

  struct Facts {
    Source source = Source::Data;
    bool needs_digits = false;
    bool has_other_use = false;
    /// A logarithm tells the smallest elements apart, as in a spectrogram.
    bool feeds_log = false;
    bool is_quantised = false;
  };

  Facts& of(Value value) { return facts_[value.id()]; }

  static bool is_elementary(Value value) {
    return only_moves(value) || value.as<Concat>() || value.as<Cast>() || value.as<Pointwise>() ||
           value.as<Reduce>() || value.as<Scan>();
  }

  Source source(Value value) {
    if (value.as<Constant>()) return Source::Constants;
    if (value.as<Index>() || value.as<Sort>()) return Source::Integers;
    if (value.as<Input>()) {
      const bool is_index = is_integer(value.dtype()) && bit_width(value.dtype()) >= 16;
      return is_index ? Source::Integers : Source::Data;
    }
    // A row of an embedding is data, whatever chose it.
    if (value.as<Gather>() && is_float(value.dtype())) {
      const Source table = of(value.operand(0)).source;
      return table == Source::Integers ? table : Source::Data;
    }
    Source widest = Source::Constants;
    for (const Value operand : value.operands()) {
      if (operand.dtype() != DType::Bool || value.operands().size() == 1) {
        widest = std::max(widest, of(operand).source);
      }
    }
    if (is(value, Fn::Select)) {
      // Masks are data.
      if (widest == Source::Constants) widest = of(value.operand(0)).source;
    }
    if (widest != Source::Integers) return widest;
    const bool stays = is_elementary(value) && value.dtype() != DType::Bool && !is_bounded(value);
    return stays ? Source::Integers : Source::Data;
  }

  void tell_operands(Value user) {
    const Facts& facts = of(user);
    const bool quantises =
        user.as<Cast>() && !in_float32_family(user.dtype()) && bit_width(user.dtype()) <= 16;
    const bool passes_on = is_elementary(user) && !is_bounded(user) && is_float(user.dtype());
    const bool asks = needs_digits(user) && !quantises && !facts.is_quantised;
    const bool is_phase = is_any(user, {Fn::Sin, Fn::Cos, Fn::Tan});
    const bool keeps_ratios = passes_on && !is_any(user, {Fn::Exp, Fn::Expm1, Fn::Log1p});
    for (const Value value : user.operands()) {
      Facts& operand = of(value);
      operand.is_quantised |=
          quantises || (passes_on && facts.is_quantised && !is(user, Fn::Round));
      operand.needs_digits |= asks || is_phase || (passes_on && facts.needs_digits);
      operand.has_other_use |= !asks && !is_phase && (!passes_on || facts.has_other_use);
      const bool is_spectrum = is_product(user) && ranges_.is_power(value);
      operand.feeds_log |= is(user, Fn::Log) || (facts.feeds_log && (keeps_ratios || is_spectrum));
    }
  }

  ValueRanges ranges_;
  std::vector<Facts> facts_;
};

}  // namespace

void keep_digits(Graph& graph) {
  const auto may_round = [](Value value) { return is_product(value) && may_be_rounded(value); };
  if (std::ranges::none_of(graph.values(), may_round)) return;
  DigitsAnalysis analysis(graph);
  std::vector<bool> exact;
  for (const Value value : graph.values()) {
    exact.push_back(may_round(value) && analysis.must_be_exact(value));
  }
  graph.rewrite([&](Value value) -> std::optional<Value> {
    if (!exact[value.id()]) return std::nullopt;
    if (value.as<MatMul>()) return graph.add(MatMul{.exact = true}, value.operands());
    Conv conv = *value.as<Conv>();
    conv.exact = true;
    return graph.add(conv, value.operands());
  });
}

}  // namespace subito::passes
