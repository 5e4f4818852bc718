#include "engine/compile/input_binder.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "engine/plan/string_table.h"
#include "ir/build.h"
#include "ir/subgraph.h"

namespace subito::engine {

using ir::Dim;

bool Equalities::unite(Key a, Key b) {
  a = leader(a);
  b = leader(b);
  if (a == b) return false;
  if (b < a) std::swap(a, b);
  parents_[b] = a;
  if (fixed_.contains(b)) fixed_.insert(a);
  return true;
}

bool Equalities::is_united(Key key) const {
  return std::ranges::any_of(
      parents_, [&](const auto& link) { return link.first == key || link.second == key; });
}

Equalities::Key Equalities::leader(Key key) const {
  Key root = key;
  while (parents_.contains(root)) root = parents_.at(root);
  while (key != root) key = std::exchange(parents_.at(key), root);
  return root;
}

InputBinder::InputBinder(Frame& frame, ir::Graph& graph, Equalities equalities,
                         std::span<const VariantPtr> earlier)
    : frame_(frame), graph_(graph), equalities_(std::move(equalities)) {
  for (const VariantPtr& variant : earlier) {
    for (const Source& source : variant->sources) earlier_.emplace(source.slot, &source);
  }
}

ir::Value InputBinder::bind(Slot slot) {
  const Tensor& tensor = frame_.tensor(slot);
  const bool is_text = tensor.dtype() == DType::String;
  source_indices_[slot] = sources_.size();
  Source& source = sources_.emplace_back(slot, tensor.dtype());
  if (!is_text && stays_constant(slot)) {
    for (const int64_t size : tensor.shape()) source.shape.push_back({Probe::Kind::Fixed, size});
    source.contents = tensor;
    source.is_constant = true;
    return ir::constant(graph_, tensor);
  }
  source.shape = probe(slot, &Source::shape, tensor.shape(), frame_.get(slot).fixed_axes);
  feeds_.emplace_back(slot);
  return graph_.add_input({is_text ? StringTable::kDType : tensor.dtype(), to_dims(source.shape)});
}

ir::Value InputBinder::bind_seed(const onnx::Node& node) {
  feeds_.emplace_back(Seed{&node});
  return graph_.add_input({DType::UInt64, {}});
}

const Feed& InputBinder::feed(ir::Value input) const {
  return feeds_[input.as<ir::Input>()->index];
}

bool InputBinder::holds_integers(ir::Value input) const {
  const Slot* slot = std::get_if<Slot>(&feed(input));
  if (slot == nullptr) return false;
  const DType dtype = frame_.tensor(*slot).dtype();
  return is_integer(dtype) || dtype == DType::Bool;
}

bool InputBinder::holds_sizes(ir::Value input) const {
  if (!holds_integers(input)) return false;
  const SlotValue::Kind kind = frame_.get(std::get<Slot>(feed(input))).kind;
  return kind == SlotValue::Kind::Sizes || kind == SlotValue::Kind::Constant;
}

std::vector<Dim> InputBinder::elements(ir::Value input, bool has_either_sign) {
  Source& source = source_of(input);
  if (source.elements.empty() && frame_.tensor(source.slot).size() > 0) {
    source.elements = probe(source.slot, &Source::elements, to_ints(read(source.slot)),
                            frame_.get(source.slot).fixed_elements, has_either_sign);
  }
  return to_dims(source.elements);
}

Tensor InputBinder::pin(ir::Value input) {
  Source& source = source_of(input);
  if (!source.contents) {
    // A copy, since the request's memory is the caller's to change.
    const Tensor& tensor = read(source.slot);
    source.contents.emplace(tensor.dtype(), tensor.shape());
    frame_.copy(tensor, *source.contents);
  }
  return *source.contents;
}

bool InputBinder::learn(Equalities& equalities) const {
  bool learned = false;
  for (const ir::Guard& guard : graph_.assumptions().guards()) {
    if (guard.test != ir::Guard::Test::Zero) continue;
    for (const int index : ir::linear_symbols(guard.value)) {
      if (!symbols_.contains(index)) continue;
      const auto& [key, symbol] = symbols_.at(index);
      for (const Dim& other : {symbol - guard.value, symbol + guard.value}) {
        if (other.is_constant()) learned |= equalities.fix(key);
        if (const auto twin = other.as_symbol(); twin && symbols_.contains(*twin)) {
          learned |= equalities.unite(key, symbols_.at(*twin).key);
        }
      }
    }
  }
  return learned;
}

std::vector<Dim> InputBinder::to_dims(const std::vector<Probe>& probes) const {
  std::vector<Dim> dims;
  dims.reserve(probes.size());
  for (const Probe& probe : probes) {
    if (probe.kind == Probe::Kind::Fixed) {
      dims.emplace_back(probe.value);
    } else {
      const Dim& symbol = symbols_.at(static_cast<int>(probe.value)).dim;
      dims.push_back(probe.number_of(symbol));
    }
  }
  return dims;
}

Source& InputBinder::source_of(ir::Value input) {
  const Slot* slot = std::get_if<Slot>(&feed(input));
  if (slot == nullptr || frame_.tensor(*slot).dtype() == DType::String) {
    fail(ErrorCode::InvalidModel, "an input that gives a size or a setting must hold numbers");
  }
  return sources_[source_indices_.at(*slot)];
}

const Tensor& InputBinder::read(Slot slot) {
  if (frame_.get(slot).kind == SlotValue::Kind::Placeholder) throw NeedsRequest{};
  return frame_.read(slot);
}

bool InputBinder::stays_constant(Slot slot) const {
  const auto [first, last] = earlier_.equal_range(slot);
  return frame_.get(slot).kind == SlotValue::Kind::Constant &&
         std::all_of(first, last, [&](const auto& entry) {
           const Source& source = *entry.second;
           return source.is_constant && same_constant(*source.contents, frame_.tensor(slot));
         });
}

std::vector<Probe> InputBinder::probe(Slot slot, Probes which, std::span<const int64_t> numbers,
                                      uint64_t fixed_hints, bool has_either_sign) {
  const bool of_elements = which == &Source::elements;
  const bool of_flags = of_elements && frame_.tensor(slot).dtype() == DType::Bool;
  std::vector<Probe> probes;
  for (size_t index = 0; index < numbers.size(); ++index) {
    const int64_t number = numbers[index];
    const int64_t example = number < 0 ? -1 - number : number;
    const Equalities::Key key(
        slot, static_cast<int>(index) + (of_elements ? Equalities::kFirstElement : 0));
    const bool hinted = index < 64 && (fixed_hints >> index & 1U) != 0;
    if (of_flags || example > Dim::kLargestSymbol || equalities_.is_fixed(key) ||
        (hinted && was_always(slot, which, numbers.size(), index, number))) {
      probes.push_back({Probe::Kind::Fixed, number});
    } else {
      Probe probe{number < 0 ? Probe::Kind::Negative : Probe::Kind::Symbol};
      // A number that is known to equal another keeps the plain form, in which they share a symbol.
      if (has_either_sign && number >= -Probe::kBias && number < INT32_MAX &&
          !equalities_.is_united(key))
        probe.kind = Probe::Kind::Signed;
      probe.value = symbol_for(key, probe.symbol_of(number));
      probes.push_back(probe);
    }
  }
  return probes;
}

bool InputBinder::was_always(Slot slot, Probes which, size_t count, size_t index,
                             int64_t number) const {
  const auto [first, last] = earlier_.equal_range(slot);
  return std::all_of(first, last, [&](const auto& entry) {
    const std::vector<Probe>& probes = entry.second->*which;
    return probes.size() != count || probes[index] == Probe{Probe::Kind::Fixed, number};
  });
}

int InputBinder::symbol_for(Equalities::Key key, int64_t example) {
  key = equalities_.leader(key);
  const auto next = static_cast<int>(graph_.assumptions().examples().size());
  const auto [entry, is_new] = symbol_indices_.try_emplace(key, next);
  if (is_new) symbols_[next] = {key, graph_.assumptions().add_symbol(example)};
  return entry->second;
}

}  // namespace subito::engine
