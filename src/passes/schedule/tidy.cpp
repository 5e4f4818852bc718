#include <algorithm>
#include <ranges>

#include "passes/schedule/regions.h"
#include "passes/schedule/scheduler.h"
#include "passes/schedule/strides.h"

namespace subito::passes {

using namespace ir;

namespace {

void drop_unread_stores(Schedule& schedule) {
  std::vector<bool> needed;
  for (const Buffer& buffer : schedule.buffers) {
    needed.push_back(buffer.kind == Buffer::Kind::Output);
  }
  auto first_kept = schedule.steps.end();
  for (Step& step : schedule.steps | std::views::reverse) {
    Region& region = step.region;
    std::erase_if(region.stores, [&](const Store& store) { return !needed[store.to.buffer]; });
    if (step.result ? !needed[step.result->buffer] : region.stores.empty()) continue;
    drop_dead_code(region);
    if (!has_anchor(step)) coalesce(region);
    for (const int buffer : buffers_read(step)) needed[buffer] = true;
    if (&*--first_kept != &step) *first_kept = std::move(step);
  }
  schedule.steps.erase(schedule.steps.begin(), first_kept);
}

/// Drops the axis before `axis`, whose size goes into that of `axis`.
View joining(const Shape& shape, int axis) {
  View view = identity(shape);
  view.axes[axis].size *= shape[axis - 1];
  if (shape[axis] == 1) view.axes[axis].source = axis - 1;
  view.axes.erase(view.axes.begin() + axis - 1);
  return view;
}

/// A batch of products with one second operand is one taller product, which tiles better.
void join_batch_with_rows(Step& step) {
  Strided& a = step.operands[0];
  Strided& b = step.operands[1];
  for (int rows = static_cast<int>(a.shape.size()) - 2; rows > 0; --rows) {
    const int batch = rows - 1;
    const bool is_trivial = a.shape[batch] == 1 || a.shape[rows] == 1;
    const bool joins = is_trivial || (a.at.strides[batch] == a.at.strides[rows] * a.shape[rows] &&
                                      can_join(step.region, batch, rows));
    if (b.at.strides[batch] != 0 || !joins) return;
    reindex(step.region, joining(step.region.shape, rows));
    const View view = joining(a.shape, rows);
    a = {a.buffer, shape_of(view), through(a.at, view)};
    a.at.strides.back() = 1;
    b.shape.erase(b.shape.begin() + batch);
    b.at.strides.erase(b.at.strides.begin() + batch);
  }
}

void drop_unused_buffers(Schedule& schedule) {
  std::vector<Buffer> kept;
  std::vector<int> positions(schedule.buffers.size(), -1);
  const auto keep = [&](int& buffer) {
    if (positions[buffer] < 0) {
      positions[buffer] = static_cast<int>(kept.size());
      kept.push_back(std::move(schedule.buffers[buffer]));
    }
    buffer = positions[buffer];
  };
  for (const Buffer::Kind kind : {Buffer::Kind::Input, Buffer::Kind::Output}) {
    for (int i = 0; i < std::ssize(schedule.buffers); ++i) {
      if (int buffer = i; schedule.buffers[i].kind == kind) keep(buffer);
    }
  }
  for (Step& step : schedule.steps) {
    for (Strided& operand : step.operands) keep(operand.buffer);
    for_each_access(step.region, [&](Access& access) { keep(access.buffer); });
    if (step.copies_input) keep(*step.copies_input);
    if (step.result) keep(step.result->buffer);
  }
  schedule.buffers = std::move(kept);
}

}  // namespace

void tidy(Schedule& schedule) {
  drop_unread_stores(schedule);
  for (Step& step : schedule.steps) {
    if (std::holds_alternative<MatMul>(step.anchor)) join_batch_with_rows(step);
  }
  drop_unused_buffers(schedule);
}

}  // namespace subito::passes
