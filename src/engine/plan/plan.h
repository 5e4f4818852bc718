// The nodes that some outputs need, as linear code. An If is a branch and two jumps, so that a
// segment can begin or end anywhere, inside a branch too.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/arena.h"
#include "engine/plan/slot_value.h"
#include "onnx/model.h"

namespace subito::engine {

using onnx::kOmitted;
using onnx::Slot;

struct Block;
class HostNode;
class VariantCache;

using HostStep = void (*)(HostNode& node);

struct Command {
  enum class Kind {
    Lower,   ///< A node that becomes core ops.
    Host,    ///< A node that the interpreter runs.
    Move,    ///< Its output is its input.
    Branch,  ///< Goes to `target` if its input is false.
    Join,    ///< Ends a branch of an If, and goes to `target`.
  };
  Kind kind = Kind::Lower;
  const onnx::Node* node = nullptr;
  std::vector<Slot> inputs{};
  std::vector<Slot> outputs{};
  size_t target = 0;
  HostStep step = nullptr;
  std::unique_ptr<const Block> body{};
};

/// Where a segment begins.
struct Position {
  size_t index = 0;
  /// Whether the command's `read_back` has been answered, in the scratch slots.
  bool resumed = false;
  auto operator<=>(const Position&) const = default;
};

/// The main graph, or the body of a loop.
struct Block {
  struct Life {
    size_t end = 0;     ///< No command from this one on reads the value.
    int listed = 0;     ///< How often it is among the outputs.
    size_t output = 0;  ///< Where, if it is.
  };

  Block();
  ~Block();

  /// Whether the value is this block's, and has no use from a command on.
  bool is_dead(Slot slot, size_t index) const {
    const auto life = lives.find(slot);
    return life != lives.end() && life->second.listed == 0 && life->second.end <= index;
  }

  std::vector<Command> code;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  /// Of the values that it defines.
  ArenaMap<Slot, Life> lives;
  /// The segments compiled so far.
  std::unique_ptr<VariantCache> variants;
};

struct Plan {
  /// How many values `read_back` can pass on.
  static constexpr int kScratchSlots = 16;

  Block main;
  ArenaMap<Slot, SlotValue> constants;
  /// The nodes that depend on constants alone, by output. They are in no block: each segment that
  /// needs one lowers it, so a weight stays a constant wherever it is used.
  ArenaMap<Slot, const onnx::Node*> deferred;
  /// By the model's slots: whether the outputs depend on it.
  std::vector<bool> needed;
  Slot first_scratch = 0;
  size_t slot_count = 0;
};

}  // namespace subito::engine
