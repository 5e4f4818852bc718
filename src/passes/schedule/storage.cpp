#include "passes/schedule/storage.h"

#include <algorithm>

#include "ir/build.h"
#include "passes/schedule/strides.h"

namespace subito::passes {

using namespace ir;

namespace {

// Rough costs of one element, for deciding whether to compute a value more than once.
constexpr int kLoadCost = 3;
constexpr int kSlowFunctionCost = 8;
constexpr int kMostRecomputed = 20;
constexpr int kNever = kMostRecomputed + 1;

// An inlined expression leaves room in its region for what `fuse` adds. This also bounds recursion.
constexpr int kMostInlinedOps = kMostInstructions / 2;
constexpr int kMostInlinedLoads = kMostBuffers / 2;

bool is_scalar_constant(Value value) {
  const auto* constant = value.as<Constant>();
  return constant != nullptr && constant->tensor.size() == 1;
}

bool is_slow(Fn fn) {
  const bool rounds = fn == Fn::Floor || fn == Fn::Ceil || fn == Fn::Round;
  return fn == Fn::Pow || (info(fn).takes == FnInfo::Takes::Floats && !rounds);
}

bool is_widening_cast(Value value) {
  return value.as<Cast>() && element_size(value.dtype()) > element_size(value.operand(0).dtype());
}

/// Whether the user needs this operand in memory, as opposed to one element at a time.
bool addresses(Value user, size_t operand) {
  if (user.as<Gather>() || user.as<Pad>()) return operand == 0;
  return !can_inline(user) && !is_reduction(user) && !user.as<Concat>() && !user.as<Scatter>();
}

class StorageChooser {
 public:
  StorageChooser(const Graph& graph, Fusion fusion)
      : graph_(graph), fusion_(fusion), facts_(graph.values().size()), stored_(facts_.size()) {}

  std::vector<bool> choose() && {
    const std::vector<Value>& values = graph_.values();
    for (const Value value : values) {
      Facts& facts = of(value);
      facts.cost = cost_from_sources(value);
      facts.is_kept_as_bytes = quantizes(value) && facts.cost > kMostRecomputed;
      if (facts.is_kept_as_bytes) facts.cost = kLoadCost;
    }
    for (const Value output : graph_.outputs()) ++of(output).readers;
    for (auto value = values.rbegin(); value != values.rend(); ++value) meet_demand(*value);
    for (const Value value : values) {
      if (fusion_ == Fusion::All) keep_epilogues_with_anchors(value);
      bound_size(value);
    }
    return std::move(stored_);
  }

 private:
  struct Facts {
    int cost = 0;     ///< Of an element, from inputs, constants and broadcasts alone.
    int readers = 0;  ///< Of each element: 0, 1, or 2 for more.
    bool addressed = false;
    /// It is stored, and each reader dequantises it again, so that no float is stored in its place.
    bool is_kept_as_bytes = false;
    size_t anchor = 0;  ///< One past the id of the last anchor that only this value reads.
    int ops = 1;        ///< The size of the inlined expression.
    int loads = 1;
  };

  Facts& of(Value value) { return facts_[value.id()]; }

  int cost_from_sources(Value value) {
    if (value.as<Index>() || is_scalar_constant(value)) return 1;
    if (value.operands().empty()) return kLoadCost;
    if (const auto* view = value.as<View>()) {
      // What is too dear to repeat is stored, and no work on its broadcast could join that step.
      const int cost = of(value.operand(0)).cost;
      return cost > kMostRecomputed && repeats(*view) ? kLoadCost : cost;
    }
    if (value.as<Reshape>()) return of(value.operand(0)).cost <= kLoadCost ? kLoadCost : kNever;
    if (!can_inline(value)) return kNever;
    const auto* pointwise = value.as<Pointwise>();
    int cost = pointwise && is_slow(pointwise->fn) ? kSlowFunctionCost : 1;
    for (const Value operand : value.operands()) cost = std::min(cost + of(operand).cost, kNever);
    return cost;
  }

  bool must_store(Value value) {
    if (!can_inline(value) || value.as<View>()) return false;
    const Facts& facts = of(value);
    if (facts.addressed || facts.is_kept_as_bytes) return true;
    if (fusion_ == Fusion::None) return !value.as<Index>();
    return facts.readers > 1 && facts.cost > kMostRecomputed && !is_widening_cast(value);
  }

  /// Decides on a value whose users are all known, and passes their demands to its operands.
  void meet_demand(Value value) {
    const Facts& facts = of(value);
    stored_[value.id()] = must_store(value);
    int reads = is_inlined(value) ? facts.readers : 1;
    const auto* view = value.as<View>();
    if (view && repeats(*view)) reads = 2;
    const Operands& operands = value.operands();
    for (size_t i = 0; i < operands.size(); ++i) {
      Facts& operand = of(operands[i]);
      operand.addressed |= addresses(value, i) || (view && facts.addressed);
      const bool is_repeat = value.as<Pointwise>() && i > 0 && operands[i] == operands[i - 1];
      if (!is_repeat) operand.readers = std::min(operand.readers + reads, 2);
    }
  }

  bool is_inlined(Value value) const { return can_inline(value) && !stored_[value.id()]; }

  /// Stores the value, or what it is a view of.
  void store(Value value) {
    while (of(value).ops > 1) {
      of(value).ops = of(value).loads = 1;
      if (!value.as<View>()) {
        stored_[value.id()] = true;
        return;
      }
      value = value.operand(0);
    }
  }

  /// Work on an anchor's result is cheapest in its epilogue. It is stored, and so ends up there,
  /// when its user cannot follow.
  void keep_epilogues_with_anchors(Value value) {
    const auto* view = value.as<View>();
    const bool can_follow = value.as<Pointwise>() || value.as<Cast>() || value.as<Reshape>() ||
                            (view && inverse(*view, value.operand(0).shape()));
    size_t anchor = has_epilogue(value) ? value.id() + 1 : 0;
    for (const Value operand : value.operands()) {
      if (can_follow && of(operand).readers == 1) anchor = std::max(anchor, of(operand).anchor);
    }
    of(value).anchor = of(value).is_kept_as_bytes ? 0 : anchor;
    if (value.as<Concat>()) return;  // Each part has a region of its own.
    for (const Value operand : value.operands()) {
      const Facts& facts = of(operand);
      if (facts.readers == 1 && facts.anchor != 0 && facts.anchor != anchor) store(operand);
    }
  }

  void bound_size(Value value) {
    Facts& facts = of(value);
    if (value.as<Index>() || is_scalar_constant(value)) facts.loads = 0;
    if (value.operands().empty() || value.as<Concat>()) return;
    int ops = 1;
    int loads = 0;
    for (const Value operand : value.operands()) {
      if (ops + of(operand).ops > kMostInlinedOps ||
          loads + of(operand).loads > kMostInlinedLoads) {
        store(operand);
      }
      ops += of(operand).ops;
      loads += of(operand).loads;
    }
    if (!is_inlined(value)) return;
    const bool is_only_strides = value.as<View>() && !is_inlined(value.operand(0));
    facts.ops = is_only_strides ? 1 : ops;
    facts.loads = loads;
  }

  const Graph& graph_;
  Fusion fusion_;
  std::vector<Facts> facts_;
  std::vector<bool> stored_;
};

}  // namespace

bool can_inline(Value value) {
  return value.as<Pointwise>() || value.as<Cast>() || value.as<View>() || value.as<Index>() ||
         value.as<Gather>() || value.as<Pad>();
}

bool has_epilogue(Value value) {
  return value.as<MatMul>() || value.as<QuantizedMatMul>() || value.as<Conv>() ||
         value.as<Pool>() || value.as<Attention>();
}

bool is_reduction(Value value) {
  return value.as<Reduce>() || value.as<Softmax>() || value.as<Norm>();
}

std::vector<bool> choose_stored(const Graph& graph, Fusion fusion) {
  return StorageChooser(graph, fusion).choose();
}

}  // namespace subito::passes
