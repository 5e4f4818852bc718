#include "engine/inspect/shape_formulas.h"

#include <charconv>

#include "base/error.h"
#include "base/overloaded.h"

namespace subito::engine {
namespace {

using Texts = ShapeFormulas::Texts;

/// Each segment may double a formula's length, and nobody reads one this long.
constexpr size_t kLongestFormula = 1000;

Texts to_formulas(std::span<const ir::Dim> dims, const Texts& symbols) {
  Texts texts;
  for (const ir::Dim& dim : dims) texts.push_back(to_formula(dim, symbols));
  return texts;
}

Texts to_texts(std::span<const int64_t> numbers) {
  Texts texts;
  for (const int64_t number : numbers) texts.push_back(std::to_string(number));
  return texts;
}

std::string as_factor(const std::string& formula) {
  int depth = 0;
  for (const char c : formula) {
    depth += c == '(' ? 1 : c == ')' ? -1 : 0;
    if (depth == 0 && (c == '+' || c == '-')) return "(" + formula + ")";
  }
  return formula;
}

std::string to_text(const DeclaredAxis& axis) {
  if (const auto* size = std::get_if<int64_t>(&axis)) return std::to_string(*size);
  const auto* name = std::get_if<std::string>(&axis);
  return name != nullptr && !name->empty() && !onnx::is_placeholder(*name) ? *name : "?";
}

}  // namespace

std::string to_formula(const ir::Dim& dim, const Texts& symbols) {
  if (const std::optional<int> symbol = dim.as_symbol()) return symbols[*symbol];
  // In a dim's own text, an s starts a symbol and nothing else.
  const std::string plain = to_string(dim);
  const char* const end = plain.data() + plain.size();
  std::string formula;
  for (const char* next = plain.data(); next != end && formula.size() <= kLongestFormula;) {
    if (*next == 's') {
      size_t symbol = 0;
      next = std::from_chars(next + 1, end, symbol).ptr;
      formula += as_factor(symbols[symbol]);
    } else {
      formula += *next++;
    }
  }
  return formula.size() <= kLongestFormula ? formula : "?";
}

void ShapeFormulas::add_input(const onnx::Port& port, const Tensor& tensor) {
  const std::vector<int64_t>& sizes = tensor.shape();
  const bool is_declared = port.info.shape && port.info.shape->size() == sizes.size();
  Known known{tensor.dtype(), to_texts(sizes)};
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const DeclaredAxis declared = is_declared ? (*port.info.shape)[axis] : DeclaredAxis();
    if (std::holds_alternative<int64_t>(declared)) continue;
    std::string name = to_text(declared);
    // A model may give one name to axes that differ.
    if (name == "?" || (sizes_.contains(name) && sizes_.at(name) != sizes[axis])) {
      name = fmt::format("shape({})[{}]", port.info.name, axis);
    }
    known.shape[axis] = define(std::move(name), sizes[axis]);
  }
  known_.insert_or_assign(port.slot, std::move(known));
}

Texts ShapeFormulas::add_segment(const Variant& variant, std::span<const int64_t> symbols,
                                 const onnx::Node& first) {
  Texts formulas(symbols.size());
  const auto bind = [&](std::span<const Probe> probes, const Texts* known, auto new_name) {
    for (size_t index = 0; index < probes.size(); ++index) {
      const auto [kind, symbol] = probes[index];
      if (kind == Probe::Kind::Fixed || !formulas[symbol].empty()) continue;
      const std::string number =
          known != nullptr && known->size() == probes.size()
              ? (*known)[index]
              : define(new_name(index), probes[index].number_of(symbols[symbol]).constant());
      formulas[symbol] = kind == Probe::Kind::Negative ? "-1-" + as_factor(number) : number;
      if (kind == Probe::Kind::Signed) formulas[symbol] += fmt::format("+{}", Probe::kBias);
    }
  };
  for (const Source& source : variant.sources) {
    const auto found = known_.find(source.slot);
    const Known* known = found != known_.end() ? &found->second : nullptr;
    bind(source.shape, known != nullptr ? &known->shape : nullptr,
         [&](size_t axis) { return fmt::format("shape({})[{}]", name_of(source.slot), axis); });
    bind(source.elements, known != nullptr ? &known->elements : nullptr, [&](size_t index) {
      if (source.slot >= std::ssize(model_.names)) {
        return fmt::format("count({})", label_of(model_, first));
      }
      const std::string value = fmt::format("value({})", name_of(source.slot));
      return source.elements.size() == 1 ? value : fmt::format("{}[{}]", value, index);
    });
  }
  for (const ir::Definition& definition : variant.definitions) {
    formulas[definition.symbol] =
        define(fmt::format("size({})", sizes_.size()), symbols[definition.symbol]);
  }
  for (const Result& result : variant.results) add_result(result, formulas);
  return formulas;
}

Explanation::Port ShapeFormulas::describe(const onnx::Port& port) const {
  const ValueInfo& info = port.info;
  if (const auto known = known_.find(port.slot); known != known_.end()) {
    return {info.name, known->second.dtype, known->second.shape};
  }
  if (const auto constant = model_.constants.find(port.slot); constant != model_.constants.end()) {
    return {info.name, constant->second.dtype(), to_texts(constant->second.shape())};
  }
  Explanation::Port described{info.name, info.dtype};
  if (info.shape && !info.is_sequence) {
    described.shape.emplace();
    for (const DeclaredAxis& axis : *info.shape) described.shape->push_back(to_text(axis));
  }
  return described;
}

std::string ShapeFormulas::name_of(Slot slot) const {
  return slot < std::ssize(model_.names) ? model_.names[slot] : "?";
}

std::string ShapeFormulas::define(std::string name, int64_t value) {
  return sizes_.emplace(std::move(name), value).first->first;
}

void ShapeFormulas::add_result(const Result& result, const Texts& symbols) {
  using Maybe = std::optional<Known>;
  const Maybe known = std::visit(
      Overloaded{
          [&](const Result::Computed& it) -> Maybe {
            return Known{it.is_text ? DType::String : it.type.dtype,
                         to_formulas(it.type.shape, symbols)};
          },
          [&](const Result::Sizes& it) -> Maybe {
            return Known{it.dtype, to_texts(it.shape), to_formulas(it.elements, symbols)};
          },
          [&](const Result::Alias& it) {
            return known_.contains(it.slot) ? Maybe(known_.at(it.slot)) : std::nullopt;
          },
          [](const Tensor& it) -> Maybe { return Known{it.dtype(), to_texts(it.shape())}; },
      },
      result.how);
  for (const Slot slot : result.slots) {
    known_.erase(slot);
    if (known) known_.emplace(slot, *known);
  }
}

}  // namespace subito::engine
