#include "engine/compile/value_resolver.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"

namespace subito::engine {
namespace {

using ir::Dim;
using Elements = ShapeEvaluator::Elements;

std::vector<Dim> numerators(const Elements& elements) {
  std::vector<Dim> dims;
  dims.reserve(elements.size());
  for (const Number& element : elements) dims.push_back(element.value);
  return dims;
}

/// Each comparison on a bound element is a guard, so binding real data would cost a variant for
/// every request. A flag, a count or a shape is safe.
bool looks_like_setting(ir::Value input) {
  const int64_t count = ir::product(input.shape()).constant();
  return count <= 1 || (input.dtype() != DType::Bool && input.rank() == 1 && count <= 8);
}

/// Whether the input is one number that is subtracted on the way to `value`. Such a coordinate, as
/// of a box's corner, may lie on either side of zero.
bool is_origin(ir::Value input, ir::Value value) {
  const auto subtracts_it = [&](ir::Value step) {
    if (!step.as<ir::Pointwise>() || step.as<ir::Pointwise>()->fn != ir::Fn::Sub) return false;
    ir::Value term = step.operand(1);
    while (ir::is_alias(term) || term.as<ir::Cast>()) term = term.operand(0);
    return term == input;
  };
  return ir::product(input.shape()) == 1 &&
         std::ranges::any_of(ir::ancestors({&value, 1}), subtracts_it);
}

}  // namespace

std::vector<Dim> ValueResolver::dims(ir::Value value, const Asker& asker) {
  if (is_float(value.dtype())) {
    fail(ErrorCode::InvalidModel, "an input that gives sizes or axes must hold integers, not {}",
         to_string(value.dtype()));
  }
  if (value.as<ir::Input>() != nullptr && binder_.holds_integers(value)) {
    ir::Assumptions& assume = value.graph().assumptions();
    for (const Dim& size : value.shape()) assume.fix(size);
    if (assume.example(ir::product(value.shape())) <= ShapeEvaluator::kMaxElements) {
      return binder_.elements(value);
    }
  }
  if (const Elements* elements = guess(value, asker)) return numerators(*elements);
  const std::vector<int64_t> numbers = to_ints(specialize(value, asker));
  return {numbers.begin(), numbers.end()};
}

std::optional<Tensor> ValueResolver::if_constant(ir::Value value) {
  if (!constants_.contains(value)) return std::nullopt;
  return constants_.evaluate(value);
}

std::optional<std::vector<Dim>> ValueResolver::if_sizes(ir::Value value) {
  if (is_float(value.dtype())) return std::nullopt;
  const auto bind = [&](ir::Value input) {
    return binder_.holds_sizes(input) ? std::optional(binder_.elements(input)) : std::nullopt;
  };
  const Elements* elements = sizes_.evaluate(value, bind, /*may_guess=*/false);
  return elements != nullptr ? std::optional(numerators(*elements)) : std::nullopt;
}

const Elements* ValueResolver::guess(ir::Value value, const Asker& asker) {
  const auto bind = [&](ir::Value input) {
    const bool is_own = std::ranges::find(asker.inputs, std::optional(input)) != asker.inputs.end();
    const bool wanted = is_own || binder_.holds_sizes(input) || looks_like_setting(input);
    const bool has_either_sign =
        wanted && !is_own && !binder_.holds_sizes(input) && is_origin(input, value);
    return wanted && binder_.holds_integers(input)
               ? std::optional(binder_.elements(input, has_either_sign))
               : std::nullopt;
  };
  return sizes_.evaluate(value, bind, /*may_guess=*/true);
}

bool ValueResolver::should_wait(std::span<const ir::Value> involved, const Asker& asker) {
  return asker.can_wait && std::ranges::any_of(involved, [&](ir::Value value) {
           if (value.as<ir::Input>() != nullptr) {
             return std::ranges::find(asker.inputs, std::optional(value)) == asker.inputs.end();
           }
           return value.id() < asker.first_id && !constness_.is_constant(value);
         });
}

Tensor ValueResolver::specialize(ir::Value value, const Asker& asker) {
  if (const std::optional<Tensor> tensor = if_constant(value)) return *tensor;
  const std::vector<ir::Value> involved = ir::ancestors({&value, 1});
  if (should_wait(involved, asker)) throw NeedsRun{};
  // What is left is work without a bound, or an answer for placeholder sizes.
  if (at_load_) throw NeedsRequest{};
  ir::Assumptions& assume = value.graph().assumptions();
  for (const ir::Value step : involved) {
    for (const Dim& dim : ir::mentioned_dims(step)) assume.fix(dim);
  }
  if (value.as<ir::Input>() != nullptr) return binder_.pin(value);
  ir::Graph graph;
  graph.assumptions() = assume;
  std::vector<Tensor> inputs;
  for (const ir::Value input : ir::extract({&value, 1}, graph))
    inputs.push_back(binder_.pin(input));
  return compiler_.evaluate(graph, inputs)[0];
}

}  // namespace subito::engine
