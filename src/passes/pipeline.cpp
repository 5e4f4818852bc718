#include "passes/pipeline.h"

#include "passes/schedule/scheduler.h"

namespace subito::passes {
namespace {

Fusion fusion_at(Optimization level) {
  if (level == Optimization::None) return Fusion::None;
  return level == Optimization::Basic ? Fusion::Regions : Fusion::All;
}

}  // namespace

ir::Schedule compile(ir::Graph& graph, const Settings& settings) {
  if (settings.adapt) settings.adapt(graph);
  graph.prune();
  return make_schedule(graph, fusion_at(settings.level));
}

}  // namespace subito::passes
