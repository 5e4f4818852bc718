#include "cuda/tune/whole_plan.h"

#include <algorithm>

#include "base/error.h"

namespace subito::cuda {
namespace {

/// The GPU's time that a search may take, in microseconds.
constexpr double kBudget = 1.5e6;

/// A plan, and the trial of changes to it.
class Descent {
 public:
  Descent(Benchmark& benchmark, std::vector<Selection>& plan, const std::stop_token& stop)
      : benchmark_(benchmark), plan_(plan), stop_(stop), graph_(benchmark.graph_of(plan)) {}

  bool has_time() const { return spent_ < kBudget; }

  /// Whether it was faster, and is now the plan.
  bool take_if_faster(std::vector<Selection> other) {
    CallGraph graph = benchmark_.graph_of(other);
    if (!is_faster(graph)) return false;
    graph_ = std::move(graph);
    plan_ = std::move(other);
    return true;
  }

 private:
  double time(const CallGraph& graph) {
    if (stop_.stop_requested()) fail(ErrorCode::Cancelled, "tuning was stopped");
    const double microseconds = benchmark_.time(graph);
    spent_ += 2 * microseconds;
    return microseconds;
  }

  /// The two are timed in turns, since the clock drifts with the card's power.
  bool is_faster(const CallGraph& other) {
    constexpr int kMajority = 3;
    constexpr double kNoise = 0.001;
    int wins = 0;
    for (int losses = 0; wins < kMajority && losses < kMajority && losses < wins + 2;) {
      const bool goes_first = (wins + losses) % 2 == 1;
      const double first = time(goes_first ? other : graph_);
      const double second = time(goes_first ? graph_ : other);
      ++((goes_first ? first / second : second / first) < 1 - kNoise ? wins : losses);
    }
    return wins == kMajority;
  }

  Benchmark& benchmark_;
  std::vector<Selection>& plan_;
  const std::stop_token& stop_;
  CallGraph graph_;
  double spent_ = 0;
};

void select(std::vector<Selection>& plan, const Finalists& finalists, size_t which) {
  for (const size_t step : finalists.steps) plan[step] = finalists.selections[which];
}

}  // namespace

void tune_whole_plan(Benchmark& benchmark, std::span<const Finalists> all,
                     std::vector<Selection>& plan, const std::stop_token& stop) {
  if (all.empty()) return;
  Descent descent(benchmark, plan, stop);
  std::vector<Selection> generic = plan;
  for (const Finalists& finalists : all) select(generic, finalists, finalists.generic);
  const bool starts_generic = descent.take_if_faster(generic);
  // Each group's likeliest rival is tried before any group's next one.
  const size_t ranks =
      std::ranges::max(all, {}, [](auto& it) { return it.selections.size(); }).selections.size();
  for (size_t rank = 0; rank < ranks; ++rank) {
    for (const Finalists& finalists : all) {
      if (!descent.has_time()) return;
      if (rank >= finalists.selections.size() || rank == (starts_generic ? finalists.generic : 0))
        continue;
      std::vector<Selection> other = plan;
      select(other, finalists, rank);
      descent.take_if_faster(std::move(other));
    }
  }
}

}  // namespace subito::cuda
