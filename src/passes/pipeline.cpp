#include "passes/pipeline.h"

#include <string_view>

#include "base/error.h"
#include "base/os/environment.h"
#include "passes/passes.h"
#include "passes/schedule/scheduler.h"

namespace subito::passes {
namespace {

#ifdef NDEBUG
constexpr bool kVerifies = false;
#else
constexpr bool kVerifies = true;
#endif

struct Pass {
  bool enabled;
  std::function<void(ir::Graph&)> run;
};

std::vector<Pass> passes_for(const Settings& settings) {
  const bool basic = settings.level >= Optimization::Basic;
  const bool extended = settings.level >= Optimization::Extended;
  const bool all = settings.level >= Optimization::All;
  const bool folds = basic && settings.evaluate;
  const DType narrow = settings.precision == Precision::Fp16 ? DType::Float16 : DType::BFloat16;
  const auto simplify = [simplified = std::make_shared<std::optional<int>>()](ir::Graph& graph) {
    if (*simplified == graph.revision()) return;
    if (passes::simplify(graph)) *simplified = graph.revision();
  };
  const bool defers = folds && settings.defers_weights;
  return {
      {folds, recognize_quantized_matmuls},
      {basic, simplify},
      {folds, [&](ir::Graph& graph) { fold_constants(graph, settings.evaluate, kSmallConstant); }},
      {folds, simplify},
      {extended, recognize_gelu},
      {extended, recognize_norms},
      {extended, [&](ir::Graph& graph) { recognize_attention(graph, settings.bytes.attention); }},
      {extended, simplify},
      {extended, move_quantization},
      {folds, fold_batch_norms},
      {all && folds, merge_sibling_matmuls},
      {all, select_between_halves},
      {true, keep_digits},
      {extended, [&](ir::Graph& graph) { choose_signs(graph, settings.bytes); }},
      {true, [&, extended](ir::Graph& graph) { multiply_bytes(graph, settings.bytes, extended); }},
      {settings.precision != Precision::Fp32,
       [=](ir::Graph& graph) { lower_precision(graph, narrow, folds); }},
      {true, [&](ir::Graph& graph) { decompose_attention(graph, settings); }},
      {settings.adapt != nullptr, settings.adapt},
      {all, split_reductions},
      {basic, look_up_before_casting},
      {folds && !defers, [&](ir::Graph& graph) { fold_constants(graph, settings.evaluate); }},
      {defers, [&](ir::Graph& graph) { defer_constants(graph, settings.evaluate); }},
  };
}

Fusion fusion_at(Optimization level) {
  if (level == Optimization::None) return Fusion::None;
  return level == Optimization::Basic ? Fusion::Regions : Fusion::All;
}

void dump(const char* name, const auto& printable) {
  if (dumps(name)) fmt::print(stderr, "{}:\n{}\n", name, to_string(printable));
}

}  // namespace

ir::Schedule compile(ir::Graph& graph, const Settings& settings) {
  graph.prune();
  for (const Pass& pass : passes_for(settings)) {
    if (!pass.enabled) continue;
    pass.run(graph);
    if (kVerifies) ir::verify(graph);
  }
  dump("graph", graph);
  ir::Schedule schedule = make_schedule(graph, fusion_at(settings.level));
  dump("schedule", schedule);
  if (kVerifies) verify(schedule);
  return schedule;
}

}  // namespace subito::passes
