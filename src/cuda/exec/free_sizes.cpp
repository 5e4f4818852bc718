#include "cuda/exec/free_sizes.h"

#include <algorithm>
#include <unordered_set>

#include "ir/subgraph.h"

namespace subito::cuda {
namespace {

/// Without an anchor a schedule has nothing to tune, and its sizes are all of one kind.
std::vector<bool> find_free_symbols(const ir::Schedule& schedule) {
  std::unordered_set<ir::Dim> deciding;
  bool has_anchor = false;
  for (const ir::Step& step : schedule.steps) {
    deciding.insert(step.condition);
    if (std::holds_alternative<std::monostate>(step.anchor)) continue;
    has_anchor = true;
    // Every attention kernel serves any number of keys.
    const bool is_attention = std::holds_alternative<ir::Attention>(step.anchor);
    for (const ir::Strided& operand :
         std::span(step.operands).first(is_attention ? 1 : step.operands.size())) {
      deciding.insert(operand.shape.begin(), operand.shape.end());
    }
    deciding.insert(step.region.shape.begin(), step.region.shape.end());
    if (step.result) deciding.insert(step.result->shape.begin(), step.result->shape.end());
  }
  std::vector<bool> is_free(schedule.examples.size(), has_anchor);
  for (const ir::Dim& dim : deciding) {
    for (const int symbol : ir::symbols_of(dim)) is_free[symbol] = false;
  }
  return is_free;
}

}  // namespace

FreeSizes::FreeSizes(const KernelPlan& plan) {
  const ir::Schedule& schedule = plan.schedule;
  if (!plan.has_exact_sizes) is_free = find_free_symbols(schedule);
  if (std::ranges::count(is_free, true) == 0) return;
  const auto has_free = [&](const ir::Dim& dim) {
    return std::ranges::any_of(ir::symbols_of(dim),
                               [&](int symbol) -> bool { return is_free[symbol]; });
  };
  uses = {schedule, has_free};
  for (int index = 0; index < std::ssize(schedule.buffers); ++index) {
    const ir::Buffer& buffer = schedule.buffers[index];
    if (buffer.kind == ir::Buffer::Kind::Temporary && has_free(buffer.elements)) {
      temporaries.push_back(index);
    }
  }
}

std::vector<int64_t> FreeSizes::without_free(Symbols symbols) const {
  std::vector<int64_t> rest(symbols.begin(), symbols.end());
  for (size_t symbol = 0; symbol < std::min(rest.size(), is_free.size()); ++symbol) {
    if (is_free[symbol]) rest[symbol] = 0;
  }
  return rest;
}

}  // namespace subito::cuda
