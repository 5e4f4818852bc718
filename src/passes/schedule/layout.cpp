#include "passes/schedule/layout.h"

#include <algorithm>

namespace subito::passes {

using namespace ir;

namespace {

bool is_dense_anchor(Value value) {
  return value.as<Sort>() || value.as<Scan>() || value.as<Recurrent>() || value.as<Nms>() ||
         value.as<RoiAlign>() || value.as<Fft>();
}

/// Whether each axis of the data is indexed or stays where it is, as in a resize.
bool keeps_axes(const Gather& gather, int rank) {
  if (std::ssize(gather.follows) != rank) return false;
  for (int axis = 0; axis < rank; ++axis) {
    if (gather.follows[axis] != kIndexed && gather.follows[axis] != axis) return false;
  }
  return true;
}

}  // namespace

bool Requirement::is_met_by(const Affine& at, const Shape& shape) const {
  if (!unit_stride_serves) return at == dense(shape, order);
  return shape[order.back()] == 1 || at.strides[order.back()] == 1;
}

std::optional<Requirement> requirement(Value user, size_t operand) {
  const int rank = user.operand(operand).rank();
  if (is_dense_anchor(user)) return Requirement{row_major(rank), false};
  if (user.as<QuantizedMatMul>()) return Requirement{row_major(rank), operand == 0};
  if ((user.as<Conv>() || user.as<Pool>()) && operand == 0) {
    return Requirement{channels_last(rank), true};
  }
  if ((user.as<MatMul>() && operand == 0) || (user.as<Attention>() && (operand < 3 || rank == 1))) {
    return Requirement{row_major(rank), true};
  }
  return std::nullopt;
}

Strided add_temporary(Schedule& schedule, const Type& type, const Order& order) {
  schedule.buffers.push_back({Buffer::Kind::Temporary, type.dtype, product(type.shape)});
  return {static_cast<int>(schedule.buffers.size()) - 1, type.shape, dense(type.shape, order)};
}

Strided slice_of(const Strided& whole, int axis, const Dim& start, const Dim& size) {
  View view = identity(whole.shape);
  view.starts[axis] = start;
  view.axes[axis].size = size;
  return {whole.buffer, shape_of(view), through(whole.at, view)};
}

Layouts::Layouts(const Graph& graph, Schedule& schedule) : choices_(graph.values().size()) {
  follow_operands(graph);
  for (const Value output : graph.outputs()) {
    Strided place = add_temporary(schedule, output.type(), row_major(output.rank()));
    schedule.buffers.back().kind = Buffer::Kind::Output;
    schedule.buffers.back().index = static_cast<int>(outputs_.size());
    ask(output, row_major(output.rank()), place);
    outputs_.push_back(std::move(place));
  }
  const std::vector<Value>& values = graph.values();
  for (auto value = values.rbegin(); value != values.rend(); ++value) {
    ask_of_operands(*value, schedule);
  }
  follow_operands(graph);
}

Layouts::Choice Layouts::natural(Value value) {
  const int rank = value.rank();
  if (value.as<Input>()) return {row_major(rank), Reason::Input};
  if (value.operands().empty()) return {row_major(rank), Reason::None};
  if (value.as<Conv>() || value.as<Pool>()) return {channels_last(rank), Reason::Anchor};
  if (value.as<Attention>()) return {{0, 2, 1, 3}, Reason::Anchor};
  if (value.as<MatMul>() || value.as<QuantizedMatMul>() || is_dense_anchor(value))
    return {row_major(rank), Reason::Anchor};

  const Choice* followed = &of(value.operand(0));
  if (const auto* view = value.as<View>()) {
    return {order_after(*view, followed->order),
            repeats(*view) ? std::min(followed->reason, Reason::Broadcast) : followed->reason};
  }
  if (value.as<Reshape>()) {
    return {order_after_reshape(value.operand(0).shape(), value.shape(), followed->order),
            followed->reason};
  }
  if (const auto* gather = value.as<Gather>(); gather && !keeps_axes(*gather, rank)) {
    return {row_major(rank), Reason::Input};
  }
  if (value.as<Pointwise>() || value.as<Concat>()) {
    for (const Value operand : value.operands()) {
      if (of(operand).reason > followed->reason) followed = &of(operand);
    }
  }
  return {followed->order, followed->reason};
}

void Layouts::follow_operands(const Graph& graph) {
  for (const Value value : graph.values()) {
    if (!of(value).asked) of(value) = natural(value);
  }
}

void Layouts::ask(Value value, Order order, std::optional<Strided> home) {
  Choice& choice = of(value);
  const bool is_fixed = value.as<Input>() || value.as<Constant>() || is_dense_anchor(value);
  if (is_dense_anchor(value) && home && !choice.home &&
      home->at == dense(value.shape(), choice.order)) {
    choice = {choice.order, choice.reason, true, std::move(home)};
  } else if (!is_fixed && !choice.home && (home || !choice.asked)) {
    choice = {std::move(order), Reason::Anchor, true, std::move(home)};
  }
}

void Layouts::ask_of_operands(Value value, Schedule& schedule) {
  if (value.as<View>()) return ask_through_view(value);
  if (value.as<Reshape>()) return ask_through_reshape(value);
  if (const auto* concat = value.as<Concat>()) {
    Choice& whole = of(value);
    if (!whole.home) whole.home = add_temporary(schedule, value.type(), whole.order);
    whole.asked = true;
    Dim start = 0;
    for (const Value part : value.operands()) {
      const Dim& size = part.dim(concat->axis);
      Strided place = slice_of(*whole.home, concat->axis, start, size);
      if (part.type() == Type{value.dtype(), place.shape}) ask(part, whole.order, std::move(place));
      start += size;
    }
    return;
  }
  for (size_t i = 0; i < value.operands().size(); ++i) {
    const Value operand = value.operand(i);
    std::optional<Requirement> needed = requirement(value, i);
    if (!needed) continue;
    const bool is_met = needed->unit_stride_serves &&
                        is_innermost(needed->order.back(), of(operand).order, operand.shape());
    if (!is_met) ask(operand, std::move(needed->order));
  }
}

void Layouts::ask_through_view(Value value) {
  const Choice& choice = of(value);
  if (!choice.asked) return;
  const Value operand = value.operand(0);
  const std::optional<View> undo = inverse(*value.as<View>(), operand.shape());
  if (!undo) return;
  if (choice.home) {
    ask(operand, order_after(*undo, choice.order),
        Strided{choice.home->buffer, operand.shape(), through(choice.home->at, *undo)});
  } else if (operand.uses() == 1) {
    ask(operand, order_after(*undo, choice.order));
  }
}

void Layouts::ask_through_reshape(Value value) {
  const Choice& choice = of(value);
  const Value operand = value.operand(0);
  const Shape& shape = operand.shape();
  Order order = order_after_reshape(value.shape(), shape, choice.order);
  if (choice.home) {
    if (auto at = restride(choice.home->at, value.shape(), shape)) {
      return ask(operand, std::move(order), Strided{choice.home->buffer, shape, std::move(*at)});
    }
  }
  if (operand.uses() > 1) return;
  if (choice.asked || !restride(dense(shape, of(operand).order), shape, value.shape())) {
    ask(operand, std::move(order));
  }
}

}  // namespace subito::passes
