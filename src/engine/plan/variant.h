#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "engine/plan/frame.h"
#include "engine/plan/provenance.h"
#include "ir/assumptions.h"
#include "ir/ops.h"

namespace subito::engine {

/// What a variant makes of one number of a request: a size, or an element of a small tensor.
struct Probe {
  enum class Kind {
    Fixed,     ///< The number is `value`.
    Symbol,    ///< The number is the symbol with index `value`.
    Negative,  ///< Symbols are not negative, so the number is -1 minus the symbol.
    Signed,    ///< The number is the symbol minus `kBias`, and so may have either sign.
  };
  /// Small, since formulas multiply it out.
  static constexpr int64_t kBias = 4096;

  /// The symbol's value for a number, and the reverse.
  int64_t symbol_of(int64_t number) const {
    if (kind == Kind::Signed) return std::min(number, ir::Dim::kLargestSymbol) + kBias;
    return kind == Kind::Negative ? -1 - number : number;
  }
  ir::Dim number_of(const ir::Dim& symbol) const {
    if (kind == Kind::Signed) return symbol - kBias;
    return kind == Kind::Negative ? -1 - symbol : symbol;
  }

  Kind kind = Kind::Fixed;
  int64_t value = 0;
  bool operator==(const Probe&) const = default;
};

/// A tensor of the frame that a variant was built for.
struct Source {
  Slot slot = kOmitted;
  DType dtype = DType::Float32;
  std::vector<Probe> shape{};
  /// Empty unless sizes depend on them.
  std::vector<Probe> elements{};
  /// Set if the variant was specialised to the whole tensor.
  std::optional<Tensor> contents{};
  /// Whether `contents` is a `SlotValue::Kind::Constant`, which needs no comparing if it is the
  /// same memory.
  bool is_constant = false;
};

/// The random seed of a node, as an input of a program.
struct Seed {
  const onnx::Node* node;
};
using Feed = std::variant<Slot, Seed>;

/// A value that a segment leaves in the frame.
struct Result {
  /// The program's next output.
  struct Computed {
    ir::Type type;
    /// The program's numbers stand for strings. See `StringTable`.
    bool is_text = false;
    /// An input of the model that it may be written over.
    Slot replaces = kOmitted;
    /// From a dry run: what a small integer tensor holds in it.
    std::optional<Tensor> example{};
  };
  /// An integer tensor that follows from the symbols, and so needs no kernel.
  struct Sizes {
    DType dtype;
    std::vector<int64_t> shape;
    std::vector<ir::Dim> elements;
  };
  /// A value that is in the frame already.
  struct Alias {
    Slot slot;
  };

  std::vector<Slot> slots;
  std::variant<Computed, Sizes, Alias, Tensor> how;
  uint32_t fixed_axes = 0;
  uint64_t fixed_elements = 0;
};

/// A stretch of a block, compiled for the requests that fit its sources and pass its guards.
struct Variant {
  std::vector<Source> sources;
  size_t symbol_count = 0;
  std::vector<ir::Definition> definitions;
  std::vector<ir::Guard> guards;

  /// Null if no result is computed.
  std::shared_ptr<const Program> program;
  /// The later symbols matter only to the guards and to `Result::Sizes`.
  size_t program_symbol_count = 0;
  std::vector<Feed> feeds;
  std::vector<Result> results;
  Position next;
  Provenance provenance;

  /// Reads the symbols off the frame. False if it does not fit the sources.
  bool bind(Frame& frame, std::vector<int64_t>& symbols) const;
  bool guards_hold(std::span<const int64_t> symbols) const;
};

/// Whether two constants are the same memory, or are small and equal.
bool same_constant(const Tensor& a, const Tensor& b);

}  // namespace subito::engine
