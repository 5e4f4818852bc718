#pragma once

#include <span>

#include "engine/compile/graph_compiler.h"
#include "engine/compile/input_binder.h"

namespace subito::engine {

/// Where a segment begins, and for which request.
struct TraceStart {
  const Plan& plan;
  const Block& block;
  Position position;
  Frame& frame;
  /// The variants that the position has, none of which fits.
  std::span<const VariantPtr> earlier;
  Equalities equalities;
  /// Given at load only. It is set once the segment has chosen a branch of an If.
  bool* took_branch = nullptr;
  bool dry_run = false;  ///< Whether the frame is that of a `DryRun`.

  bool at_load() const { return took_branch != nullptr; }
};

/// Lowers commands from the start until one needs the interpreter or a value that only a run
/// can give, and compiles them.
VariantPtr build_variant(TraceStart start, GraphCompiler& compiler);

/// The dtypes and shapes of the block's outputs, if one segment reaches its end. Compiles nothing.
std::optional<std::vector<TensorType>> trace_types(const TraceStart& start,
                                                   GraphCompiler& compiler);

/// Whether the command is a cast, which only the host can do when one side is text.
bool is_cast(const Command& command);

}  // namespace subito::engine
