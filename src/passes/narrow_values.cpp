#include "passes/narrow_values.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/dtype.h"
#include "ir/subgraph.h"
#include "passes/patterns.h"
#include "passes/value_ranges.h"

namespace subito::passes {

using namespace ir;

namespace {

/// Constants beyond this are taken for masks or coordinates.
constexpr float kLargestModerate = 1024;
/// A number below this is an epsilon or a scale that float16 may round away.
constexpr double kSmallestModerate = 1e-4;
constexpr int64_t kSmallestTable = int64_t{1} << 16;

/// What is known of the size of a value's elements.
enum class Range {
  Unknown,    ///< From an input, a sum or a function that grows fast.
  Constant,   ///< Made from constants of moderate size.
  Activation  ///< Like what a narrow anchor gives.
};

bool may_leave_range(Value value) {
  const auto is_tiny = [](Value operand) {
    const double number = std::abs(splat_value(operand).value_or(0));
    return number > 0 && number < kSmallestModerate;
  };
  switch (value.as<Pointwise>()->fn) {
    case Fn::Exp:
    case Fn::Expm1:
    case Fn::Sinh:
    case Fn::Cosh:
    case Fn::Tan:
    case Fn::Pow: return true;
    case Fn::Mul:
      if (value.operand(0) == value.operand(1)) return true;
      break;
    case Fn::Div:
      if (!splat_value(value.operand(1))) return true;
      break;
    default: break;
  }
  return std::ranges::any_of(value.operands(), is_tiny);
}

/// Beside positions and phases, what is quantised or converted is not rounded twice, unless it goes
/// on to a product.
bool wants_wide_operands(Value value) {
  if (value.as<Cast>()) return !in_float32_family(value.dtype());
  return needs_digits(value) || is(value, Fn::Sin) || is(value, Fn::Cos) || is(value, Fn::Tan);
}

bool multiplies_bytes(Value value) {
  if (const auto* attention = value.as<Attention>())
    return attention->rounding && value.dtype() == DType::Float16;
  return (value.as<MatMul>() || value.as<Conv>()) && element_size(value.operand(0).dtype()) == 1;
}

/// Whether it is the real result of a product of bytes.
bool scales_sums(Value value) {
  if (!is(value, Fn::Mul)) return false;
  Value sums = value.operand(0);
  if (sums.as<Cast>()) sums = sums.operand(0);
  for (int corrections = 0; corrections < 2 && is(sums, Fn::Sub); ++corrections)
    sums = sums.operand(0);
  return multiplies_bytes(sums);
}

class NarrowChooser {
 public:
  NarrowChooser(const Graph& graph, DType narrow, bool narrow_tables)
      : values_(graph.values()),
        ranges_(graph),
        may_overflow_(narrow == DType::Float16),
        narrow_tables_(narrow_tables),
        facts_(values_.size()) {
    for (const Value output : graph.outputs()) of(output).has_other_use = true;
  }

  std::vector<bool> choose() {
    for (auto value = values_.rbegin(); value != values_.rend(); ++value) tell_operands(*value);
    std::vector<bool> narrow;
    for (const Value value : values_) {
      of(value).range = range_of(value);
      narrow.push_back(value.dtype() == DType::Float32 && is_narrow(value, narrow));
    }
    return narrow;
  }

 private:
  struct Facts {
    Range range = Range::Unknown;
    bool reaches_anchor = false;
    bool has_other_use = false;  ///< Than as the operand of a narrow anchor, perhaps moved.
    bool needs_digits = false;
    bool is_steps = false;  ///< A real number over its scale, on the way to a product of bytes.
  };

  Facts& of(Value value) { return facts_[value.id()]; }

  bool is_narrow_anchor(Value value) const {
    const auto overflows = [&](Value operand) {
      return may_overflow_ && ranges_.is_unbounded(operand);
    };
    return may_be_rounded(value) &&
           std::ranges::none_of(value.operands() | std::views::take(rounded_operands(value)),
                                overflows);
  }

  void tell_operands(Value user) {
    const Facts& facts = of(user);
    const bool is_anchor = is_narrow_anchor(user) || multiplies_bytes(user);
    const bool rounds_steps =
        (quantizes(user) && facts.reaches_anchor) || (facts.is_steps && is(user, Fn::Round));
    for (size_t i = 0; i < user.operands().size(); ++i) {
      Facts& operand = of(user.operand(i));
      const bool stays_wide = is_anchor && i >= rounded_operands(user);
      const bool moves = only_moves(user) || user.as<Concat>();
      operand.reaches_anchor |= is_anchor ? !stays_wide : facts.reaches_anchor;
      operand.has_other_use |= is_anchor ? stays_wide : !moves || facts.has_other_use;
      operand.is_steps |= rounds_steps || (facts.is_steps && is(user.operand(i), Fn::Round));
      operand.needs_digits |=
          (wants_wide_operands(user) && !rounds_steps) || (facts.needs_digits && !is_anchor);
    }
  }

  Range range_of(Value value) {
    if (value.dtype() != DType::Float32) return Range::Unknown;
    if (is_narrow_anchor(value) || is_bounded(value) || scales_sums(value))
      return Range::Activation;
    if (const auto* constant = value.as<Constant>()) {
      return of(value).has_other_use && largest_magnitude(constant->tensor) <= kLargestModerate
                 ? Range::Constant
                 : Range::Unknown;
    }
    if (is_table_lookup(value)) return Range::Activation;
    if (only_moves(value)) return of(value.operand(0)).range;
    // Flags and quantised values.
    if (value.as<Cast>() && element_size(value.operand(0).dtype()) == 1 &&
        !is_float(value.operand(0).dtype()))
      return Range::Constant;
    if (!value.as<Concat>() && (!value.as<Pointwise>() || may_leave_range(value))) {
      return Range::Unknown;
    }
    Range range = Range::Constant;
    for (const Value operand : value.operands()) {
      if (operand.dtype() == DType::Bool) continue;
      if (of(operand).range == Range::Unknown) return Range::Unknown;
      range = std::max(range, of(operand).range);
    }
    return range;
  }

  bool is_table_lookup(Value value) {
    if (!narrow_tables_ || !value.as<Gather>()) return false;
    const auto* table = value.operand(0).as<Constant>();
    return table && table->tensor.size() >= kSmallestTable &&
           of(value.operand(0)).range == Range::Constant;
  }

  bool is_narrow(Value value, const std::vector<bool>& narrow) {
    if (is_narrow_anchor(value)) return true;
    const Facts& facts = of(value);
    if (value.as<Concat>() && !facts.has_other_use) return true;
    if (only_moves(value) && !is_table_lookup(value)) return narrow[value.operand(0).id()];
    // These take their operand's dtype, so a wide operand would be rounded first.
    if ((value.as<Norm>() || value.as<Softmax>()) && !narrow[value.operand(0).id()]) return false;
    return facts.range == Range::Activation && facts.reaches_anchor && !facts.needs_digits &&
           !facts.is_steps;
  }

  const std::vector<Value>& values_;
  ValueRanges ranges_;
  bool may_overflow_;
  bool narrow_tables_;
  std::vector<Facts> facts_;
};

}  // namespace

std::vector<bool> choose_narrow(const Graph& graph, DType narrow, bool narrow_tables) {
  return NarrowChooser(graph, narrow, narrow_tables).choose();
}

}  // namespace subito::passes
