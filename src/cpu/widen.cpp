#include "cpu/widen.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/dtype.h"

namespace subito::cpu {
namespace {

bool packs(const ir::Step& step, size_t operand) {
  return operand == 1 && (std::holds_alternative<ir::MatMul>(step.anchor) ||
                          std::holds_alternative<ir::Conv>(step.anchor));
}

/// The step that makes a dense float32 copy of an operand, which is changed to refer to the copy.
/// The copy of an epilogue anchor's operand leaves broadcast axes as they are.
ir::Step widen(ir::Strided& operand, const ir::Step& user, std::vector<ir::Buffer>& buffers) {
  std::vector<size_t> order(operand.shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (std::holds_alternative<ir::Conv>(user.anchor) ||
      std::holds_alternative<ir::Pool>(user.anchor)) {
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  }

  ir::Step step{.origins = user.origins};
  ir::Access from{operand.buffer, {operand.at.offset, {}}};
  std::vector<bool> repeats;
  for (const size_t axis : order) {
    repeats.push_back(!user.result && axis != order.back() && operand.at.strides[axis] == 0);
    step.region.shape.push_back(repeats.back() ? min(operand.shape[axis], 1) : operand.shape[axis]);
    from.at.strides.push_back(operand.at.strides[axis]);
  }
  const ir::Access to{static_cast<int>(buffers.size()), {0, ir::dense_strides(step.region.shape)}};
  step.region.code = {{from, buffers[operand.buffer].dtype}};
  step.region.stores = {{0, to}};
  buffers.push_back({.dtype = DType::Float32, .elements = ir::product(step.region.shape)});

  operand.buffer = to.buffer;
  operand.at.offset = 0;
  for (size_t i = 0; i < order.size(); ++i) {
    operand.at.strides[order[i]] = repeats[i] ? 0 : to.at.strides[i];
  }
  return step;
}

}  // namespace

void widen_operands(ir::Schedule& schedule) {
  std::vector<ir::Step> steps;
  steps.reserve(schedule.steps.size());
  for (ir::Step& step : schedule.steps) {
    for (size_t i = 0; i < step.operands.size(); ++i) {
      if (float_format(schedule.buffers[step.operands[i].buffer].dtype) && !packs(step, i)) {
        steps.push_back(widen(step.operands[i], step, schedule.buffers));
      }
    }
    steps.push_back(std::move(step));
  }
  schedule.steps = std::move(steps);
}

}  // namespace subito::cpu
