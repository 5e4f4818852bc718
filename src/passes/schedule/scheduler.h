// From a graph to a schedule, in three moves: `lower` gives each stored value a step of its own,
// `fuse` merges steps into those that feed them, and `tidy` drops what is then unused.
#pragma once

#include "ir/schedule.h"

namespace subito::passes {

enum class Fusion {
  None,     ///< Only views and index arithmetic cost no step.
  Regions,  ///< Pointwise ops and reductions share steps.
  All,      ///< They also become the epilogues of anchors.
};

/// The most that fusion puts into one region.
inline constexpr size_t kMostInstructions = 200;
inline constexpr size_t kMostBuffers = 24;

/// The graph must be pruned.
ir::Schedule make_schedule(const ir::Graph& graph, Fusion fusion);

/// Throws an internal error if the schedule breaks a contract of ir/schedule.h.
void verify(const ir::Schedule& schedule);

ir::Schedule lower(const ir::Graph& graph, Fusion fusion);
void fuse(ir::Schedule& schedule, Fusion fusion);
void tidy(ir::Schedule& schedule);

}  // namespace subito::passes
