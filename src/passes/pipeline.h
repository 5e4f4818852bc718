#pragma once

#include <cstdint>
#include <functional>

#include "ir/byte_support.h"
#include "ir/graph.h"
#include "ir/schedule.h"
#include "subito/options.h"

namespace subito::passes {

struct Settings {
  Optimization level = Optimization::All;
  Precision precision = Precision::Fp32;
  /// Folds constants. Level `None` does not use it.
  ir::Evaluator evaluate{};
  /// `Backend::has_attention` and `Backend::adapt`. Either may be empty.
  std::function<bool(DType, int64_t, int64_t)> has_attention{};
  std::function<void(ir::Graph&)> adapt{};
  ir::ByteSupport bytes{};
  /// Whether the schedule's large constants may be `ir::Deferred`.
  bool defers_weights = false;
};

/// Runs the passes of the level, then fuses and lays out what is left. The graph keeps its inputs,
/// its outputs' types and its guards.
ir::Schedule compile(ir::Graph& graph, const Settings& settings);

}  // namespace subito::passes
