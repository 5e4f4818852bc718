#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "engine/compile/constants.h"
#include "engine/compile/shape_arithmetic.h"

namespace subito::engine {

/// Works out the elements of small tensors in terms of the symbols, so that a model's arithmetic on
/// shapes never becomes a kernel.
class ShapeEvaluator {
 public:
  /// The most elements that a value on the way may have.
  static constexpr int64_t kMaxElements = 256;

  using Elements = std::vector<Number>;
  /// The elements of a small input of the graph, if they may be bound to symbols.
  using BindInput = std::function<std::optional<std::vector<ir::Dim>>(ir::Value input)>;

  explicit ShapeEvaluator(Constants& constants) : constants_(constants) {}

  /// Whether the value has a constant shape with at most `kMaxElements`.
  static bool is_small(ir::Value value);

  /// Null if the value is not symbolic. See `ShapeArithmetic` for `may_guess`.
  const Elements* evaluate(ir::Value value, const BindInput& bind, bool may_guess);

 private:
  bool needs_operands(ir::Value value);
  std::optional<Elements> compute(ir::Value value, const BindInput& bind, bool may_guess);

  Constants& constants_;
  std::unordered_map<ir::Value, Elements> known_;
  std::unordered_set<ir::Value> unknown_without_guessing_;
};

}  // namespace subito::engine
