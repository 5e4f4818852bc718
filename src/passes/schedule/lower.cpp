// Gives each value a place in memory or leaves it to be inlined, and each stored value a step.
#include <algorithm>
#include <map>

#include "passes/schedule/layout.h"
#include "passes/schedule/region_builder.h"
#include "passes/schedule/regions.h"
#include "passes/schedule/scheduler.h"
#include "passes/schedule/storage.h"

namespace subito::passes {

using namespace ir;

namespace {

Step::Anchor anchor_of(Value value) {
  return std::visit(
      []<class T>(const T& op) -> Step::Anchor {
        if constexpr (std::is_constructible_v<Step::Anchor, T>) return op;
        return {};
      },
      value.op());
}

std::vector<int> reduced_axes(Value value) {
  if (const auto* softmax = value.as<Softmax>()) return {softmax->axis};
  if (const auto* norm = value.as<Norm>()) return norm->axes;
  return value.as<Reduce>()->axes;
}

bool is_empty(const Shape& shape) { return std::ranges::find(shape, Dim(0)) != shape.end(); }

class Lowering {
 public:
  Lowering(const Graph& graph, Fusion fusion)
      : graph_(graph),
        stored_(choose_stored(graph, fusion)),
        layouts_(graph, schedule_),
        places_(graph.values().size()) {}

  Schedule run() && {
    for (const Value input : graph_.inputs()) schedule_.inputs.push_back(input.type());
    for (const Value value : graph_.values()) places_[value.id()] = place(placing_ = value);
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      const Value output = placing_ = graph_.outputs()[i];
      schedule_.outputs.push_back(output.type());
      write(output, layouts_.output(i), row_major(output.rank()));
    }
    return std::move(schedule_);
  }

 private:
  std::optional<Strided> place(Value value) {
    if (value.as<Input>() || value.as<Constant>()) return place_source(value);
    if (value.as<Reshape>()) return place_reshape(value);
    if (const auto* view = value.as<View>()) {
      const std::optional<Strided>& below = places_[value.operand(0).id()];
      if (!below) return std::nullopt;
      return Strided{below->buffer, value.shape(), through(below->at, *view)};
    }
    if (value.as<Gather>()) make_runs_contiguous(value);
    if (can_inline(value) && !stored_[value.id()]) return std::nullopt;

    const Strided to = destination(value);
    if (can_inline(value)) {
      write(value, to, layouts_.order(value));
    } else if (is_empty(value.shape())) {
      // There is nothing to compute.
    } else if (is_reduction(value)) {
      write_reduction(value, to);
    } else if (value.as<Concat>()) {
      write_concat(value, to);
    } else if (value.as<Scatter>()) {
      write_scatter(value, to);
    } else {
      write_anchor(value, to);
    }
    return to;
  }

  /// An interpolation reads each run of its data several times, so strided runs are worth a copy.
  void make_runs_contiguous(Value gather) {
    constexpr int kSeveral = 4;
    constexpr int64_t kShortestRun = 8;
    const Value data = gather.operand(0);
    const std::vector<int>& follows = gather.as<Gather>()->follows;
    std::optional<Strided>& place = places_[data.id()];
    if (follows.back() == gather.rank() - 1 && data.uses() >= kSeveral &&
        data.dim(-1).lower_bound() >= kShortestRun && place.value().at.strides.back() != 1 &&
        place->at.strides.back() != 0 &&
        schedule_.buffers[place->buffer].kind == Buffer::Kind::Input &&
        gather.as<Gather>()->out_of_range == OutOfRange::Skip) {
      place = copy(data, row_major(data.rank()));
    }
  }

  Strided destination(Value value) {
    if (const std::optional<Strided>& home = layouts_.home(value)) return *home;
    return add_temporary(schedule_, value.type(), layouts_.order(value));
  }

  Strided place_source(Value value) {
    Strided place = add_temporary(schedule_, value.type(), row_major(value.rank()));
    Buffer& buffer = schedule_.buffers.back();
    if (const auto* input = value.as<Input>()) {
      buffer.kind = Buffer::Kind::Input;
      buffer.index = input->index;
    } else {
      buffer.kind = Buffer::Kind::Constant;
      buffer.constant = value.as<Constant>()->tensor;
      buffer.deferred = value.as<Constant>()->deferred;
    }
    return place;
  }

  /// Where strides cannot express the reshape, its operand is copied to where they can.
  Strided place_reshape(Value value) {
    const Value operand = value.operand(0);
    const Strided& from = places_[operand.id()].value();
    if (auto at = restride(from.at, from.shape, value.shape())) {
      return {from.buffer, value.shape(), std::move(*at)};
    }
    Order order = layouts_.order(value);
    Strided to = destination(value);
    std::optional<Affine> at = restride(to.at, to.shape, from.shape);
    if (!at) {
      order = row_major(value.rank());
      to = add_temporary(schedule_, value.type(), order);
      at = dense(from.shape, row_major(operand.rank()));
    }
    write(operand, {to.buffer, from.shape, std::move(*at)},
          order_after_reshape(to.shape, from.shape, order));
    return to;
  }

  /// Makes sure that the value is at `to`.
  void write(Value value, const Strided& to, const Order& order) {
    const std::optional<Strided>& now = places_[value.id()];
    if (is_empty(value.shape()) || (now && now->buffer == to.buffer && now->at == to.at)) return;
    RegionBuilder builder(schedule_, places_, value.shape(), order);
    const int element = builder.element(value);
    Step step = std::move(builder).store(element, to);
    if (step.origins.empty() && placing_.origin()) step.origins = {placing_.origin()};
    schedule_.steps.push_back(std::move(step));
  }

  void write_reduction(Value value, const Strided& to) {
    const Value x = value.operand(0);
    RegionBuilder builder(schedule_, places_, x.shape(), layouts_.order(x), reduced_axes(value));
    const int element = builder.reduction(value);
    schedule_.steps.push_back(std::move(builder).store(element, to));
  }

  void write_concat(Value value, const Strided& to) {
    const int axis = value.as<Concat>()->axis;
    Dim start = 0;
    for (const Value part : value.operands()) {
      write(part, slice_of(to, axis, start, part.dim(axis)), layouts_.order(value));
      start += part.dim(axis);
    }
  }

  void write_scatter(Value value, const Strided& to) {
    const size_t steps_before = schedule_.steps.size();
    write(value.operand(0), to, layouts_.order(value));
    if (schedule_.steps.size() > steps_before && is_whole(to, Buffer::Kind::Output)) {
      schedule_.steps.back().copies_input = updated_input(value);
    }
    const Value updates = value.operand(1);
    if (is_empty(updates.shape())) return;
    RegionBuilder builder(schedule_, places_, updates.shape(), row_major(updates.rank()));
    schedule_.steps.push_back(std::move(builder).scatter(value, to));
  }

  bool is_whole(const Strided& place, Buffer::Kind kind) const {
    const Buffer& buffer = schedule_.buffers[place.buffer];
    const Affine in_order = dense(place.shape, row_major(static_cast<int>(place.shape.size())));
    for (size_t axis = 0; axis < place.shape.size(); ++axis) {
      if (place.shape[axis] != 1 && place.at.strides[axis] != in_order.strides[axis]) return false;
    }
    return buffer.kind == kind && place.at.offset == 0 && buffer.elements == product(place.shape);
  }

  /// The buffer of the input that is the scatter's data, if nothing else reads it.
  std::optional<int> updated_input(Value scatter) const {
    Value data = scatter.operand(0);
    const Scatter& op = *scatter.as<Scatter>();
    if (op.clears_cache && data.as<Gather>() && data.uses() == 1) data = data.operand(0);
    const std::optional<Strided>& place = places_[data.id()];
    if (op.combine || !place || !is_whole(*place, Buffer::Kind::Input)) return std::nullopt;
    for (; data.uses() == 1; data = data.operand(0)) {
      if (data.as<Input>()) return place->buffer;
    }
    return std::nullopt;
  }

  void write_anchor(Value value, const Strided& to) {
    Step step{.anchor = anchor_of(value)};
    for (size_t i = 0; i < value.operands().size(); ++i) {
      step.operands.push_back(anchor_operand(value, i));
    }
    if (has_epilogue(value)) {
      const bool is_spatial = value.as<Conv>() || value.as<Pool>();
      const View points =
          permutation(value.shape(), (is_spatial ? channels_last : row_major)(value.rank()));
      step.region = {.shape = shape_of(points),
                     .code = {{Instruction::Anchor{}, value.dtype()}},
                     .stores = {{0, {to.buffer, through(to.at, points)}}}};
    } else {
      step.result = Strided{to.buffer, to.shape, {0, dense_strides(to.shape)}};
    }
    if (value.origin()) step.origins = {value.origin()};
    schedule_.steps.push_back(std::move(step));
  }

  Strided anchor_operand(Value anchor, size_t index) {
    const Value operand = anchor.operand(index);
    Strided place = places_[operand.id()].value();
    const std::optional<Requirement> needed = requirement(anchor, index);
    if (!needed) return place;
    if (!needed->is_met_by(place.at, place.shape)) place = copy(operand, needed->order);
    if (needed->unit_stride_serves) {
      place.at.strides[needed->order.back()] = 1;
    } else {
      place.at.strides = dense_strides(place.shape);
    }
    return place;
  }

  const Strided& copy(Value value, const Order& order) {
    const auto [entry, is_new] = copies_.try_emplace({value.id(), order});
    if (is_new) {
      entry->second = add_temporary(schedule_, value.type(), order);
      write(value, entry->second, order);
    }
    return entry->second;
  }

  const Graph& graph_;
  Schedule schedule_;
  std::vector<bool> stored_;
  Layouts layouts_;
  Places places_;
  Value placing_;  ///< A step that only copies is the work of the value that needs the copy.
  std::map<std::pair<size_t, Order>, Strided> copies_;
};

}  // namespace

Schedule lower(const Graph& graph, Fusion fusion) { return Lowering(graph, fusion).run(); }

}  // namespace subito::passes
