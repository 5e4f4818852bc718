#include "engine/plan/variant.h"

#include <algorithm>
#include <cstring>

#include "base/dtype.h"
#include "base/error.h"

namespace subito::engine {
namespace {

constexpr int64_t kUnbound = -1;

bool bind_numbers(std::span<const Probe> probes, std::span<const int64_t> numbers,
                  std::span<int64_t> symbols) {
  return std::ranges::equal(probes, numbers, [&](const Probe& probe, int64_t number) {
    if (probe.kind == Probe::Kind::Fixed) return number == probe.value;
    const int64_t value = probe.symbol_of(number);
    if (value < 0 || value > ir::Dim::kLargestSymbol) return false;
    int64_t& symbol = symbols[probe.value];
    if (symbol == kUnbound) symbol = value;
    return symbol == value;
  });
}

bool same_bytes(const Tensor& a, const Tensor& b) {
  return a.byte_size() == b.byte_size() &&
         (a.size() == 0 || std::memcmp(a.data(), b.data(), a.byte_size()) == 0);
}

bool bind_contents(const Source& source, Frame& frame, std::span<int64_t> symbols) {
  if (source.is_constant) {
    return frame.get(source.slot).kind == SlotValue::Kind::Constant &&
           same_constant(*source.contents, frame.tensor(source.slot));
  }
  if (source.contents && !same_bytes(*source.contents, frame.read(source.slot))) return false;
  return source.elements.empty() ||
         bind_numbers(source.elements, to_ints(frame.read(source.slot)), symbols);
}

/// A formula can overflow for a request that the guards would turn away.
bool define(std::span<const ir::Definition> definitions, std::span<int64_t> symbols) {
  try {
    for (const auto& [symbol, formula] : definitions) symbols[symbol] = formula.evaluate(symbols);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

bool same_constant(const Tensor& a, const Tensor& b) {
  constexpr size_t kComparedBytes = 4096;
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (a.data() == b.data() || (a.byte_size() <= kComparedBytes && same_bytes(a, b)));
}

bool Variant::bind(Frame& frame, std::vector<int64_t>& symbols) const {
  symbols.assign(symbol_count, kUnbound);
  const auto bind_shape = [&](const Source& source) {
    const SlotValue* held = frame.find(source.slot);
    const Tensor* tensor = held != nullptr ? std::get_if<Tensor>(&held->value) : nullptr;
    return tensor != nullptr && tensor->dtype() == source.dtype &&
           bind_numbers(source.shape, tensor->shape(), symbols);
  };
  // Shapes first: reading contents may have to wait for the GPU.
  if (!std::ranges::all_of(sources, bind_shape)) return false;
  std::vector<Slot> read;
  for (const Source& source : sources) {
    if (source.is_constant || (!source.contents && source.elements.empty())) continue;
    if (frame.get(source.slot).kind == SlotValue::Kind::Placeholder) return false;
    read.push_back(source.slot);
  }
  frame.read_together(read);
  return std::ranges::all_of(
             sources,
             [&](const Source& source) { return bind_contents(source, frame, symbols); }) &&
         define(definitions, symbols);
}

bool Variant::guards_hold(std::span<const int64_t> symbols) const {
  return std::ranges::all_of(guards, [&](const ir::Guard& guard) { return guard.holds(symbols); });
}

}  // namespace subito::engine
