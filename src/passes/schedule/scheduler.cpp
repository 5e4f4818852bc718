#include "passes/schedule/scheduler.h"

namespace subito::passes {

ir::Schedule make_schedule(const ir::Graph& graph, Fusion fusion) {
  ir::Schedule schedule = lower(graph, fusion);
  fuse(schedule, fusion);
  tidy(schedule);
  schedule.examples = graph.assumptions().examples();
  return schedule;
}

}  // namespace subito::passes
