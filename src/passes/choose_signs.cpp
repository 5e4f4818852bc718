// Each quantised value that changes its sign is replaced by a conversion back to the old one. Users
// that can do without look through that conversion, and the others see what they saw before.
#include <algorithm>
#include <unordered_map>

#include "base/dtype.h"
#include "ir/subgraph.h"
#include "passes/constant_values.h"
#include "passes/dequantized.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace subito::passes {
namespace {

using namespace ir;

class SignChooser {
 public:
  explicit SignChooser(const ByteSupport& support) : support_(support) {}

  std::optional<Value> operator()(Value value) {
    if (quantizes(value) && is_byte_integer(value.dtype())) return requantize(value);
    if (is_alias(value) || value.as<Pool>() || value.as<Concat>()) return move(value);
    if (value.as<Cast>() && value.as<Cast>()->mode == Cast::Mode::Convert) return widen(value);
    const auto shifted = is(value, Fn::Sub) ? widened_.find(value.operand(0)) : widened_.end();
    if (shifted == widened_.end()) return std::nullopt;
    const auto& [wide, shift] = shifted->second;
    const std::optional<double> zero_point = splat_value(value.operand(1));
    if (!zero_point || !is_zero_point(*zero_point) || wide.dtype() != value.dtype())
      return std::nullopt;
    const auto moved = static_cast<int>(*zero_point) + shift;
    return moved == 0 ? wide : wide - moved;
  }

 private:
  /// What the other sign adds to a value of this dtype.
  static int shift_from(DType dtype) { return dtype == DType::Int8 ? 128 : -128; }

  Value convert_back(Value recoded) {
    return recoded_.emplace(with_other_sign(recoded), recoded).first->first;
  }

  std::optional<Value> requantize(Value value) {
    const Quantizer quantizer = split_zero_point(value);
    Value steps = quantizer.real;
    const bool is_int8 = value.dtype() == DType::Int8;
    const auto zero_point = static_cast<double>(quantizer.zero_point + shift_from(value.dtype()));
    if (support_.signed_input ? zero_point != 0 : !is_int8) return std::nullopt;
    if (zero_point != 0) steps = round(cast(steps, DType::Float32)) + zero_point;
    return convert_back(cast(steps, is_int8 ? DType::UInt8 : DType::Int8, Cast::Mode::Round));
  }

  std::optional<Value> move(Value value) {
    std::vector<Value> operands;
    for (const Value operand : value.operands()) {
      const auto found = recoded_.find(operand);
      if (found == recoded_.end()) return std::nullopt;
      operands.push_back(found->second);
    }
    return convert_back(value.graph().add(value.op(), operands));
  }

  std::optional<Value> widen(Value value) {
    const auto found = recoded_.find(value.operand(0));
    if (found == recoded_.end() ||
        (value.dtype() != DType::Float32 && value.dtype() != DType::Int32)) {
      return std::nullopt;
    }
    const Value wide = cast(found->second, value.dtype());
    const int shift = shift_from(value.operand(0).dtype());
    return widened_.emplace(wide - shift, std::pair(wide, shift)).first->first;
  }

  const ByteSupport& support_;
  std::unordered_map<Value, Value> recoded_;
  std::unordered_map<Value, std::pair<Value, int>> widened_;  ///< A difference's two terms.
};

bool has_quantized_activations(const Graph& graph) {
  return std::ranges::any_of(graph.values(), quantizes) &&
         std::ranges::any_of(graph.values(),
                             [](Value value) { return value.as<MatMul>() || value.as<Conv>(); });
}

}  // namespace

void choose_signs(Graph& graph, const ByteSupport& support) {
  if (!support.integers || !has_quantized_activations(graph)) return;
  ConstantValues constants(graph);
  SignChooser chooser(support);
  // Weights change their sign at load, if they must.
  graph.rewrite(
      [&](Value value) { return constants.contains(value) ? std::nullopt : chooser(value); });
}

}  // namespace subito::passes
