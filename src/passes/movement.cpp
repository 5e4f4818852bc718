#include <algorithm>
#include <utility>

#include "passes/indices.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/schedule/strides.h"

namespace subito::passes {

using namespace ir;

namespace {

/// The view's index on one axis of its operand.
Affine index_on(const View& view, int axis) {
  Affine at{0, Shape(view.starts.size())};
  at.strides[axis] = 1;
  return through(at, view);
}

bool lies_within(const Extremes& reach, const Dim& start, const Dim& end) {
  return provably_at_most(start, reach.least) && provably_at_most(reach.most + 1, end);
}

std::optional<Value> pick_part(Value value) {
  // Searching a long concatenation for each of its slices would be quadratic.
  constexpr size_t kMostParts = 64;
  View picked = *value.as<View>();
  const Value whole = value.operand(0);
  const int axis = whole.as<Concat>()->axis;
  const std::optional<Extremes> reach = extremes(index_on(picked, axis), value.shape());
  if (!reach || whole.operands().size() > kMostParts) return std::nullopt;
  Dim start = 0;
  for (const Value part : whole.operands()) {
    if (part.dtype() == value.dtype() && lies_within(*reach, start, start + part.dim(axis))) {
      picked.starts[axis] = picked.starts[axis] - start;
      return view(part, std::move(picked));
    }
    start += part.dim(axis);
  }
  return std::nullopt;
}

std::optional<Value> simplify_view(Value value) {
  const View& op = *value.as<View>();
  const Value x = value.operand(0);
  if (const auto* index = x.as<Index>()) {
    Affine at = through(Affine{index->start, index->steps}, op);
    return value.graph().add(Index{value.shape(), std::move(at.offset), std::move(at.strides)});
  }
  if (x.as<Concat>()) {
    if (const std::optional<Value> part = pick_part(value)) return part;
  }
  if (x.as<View>() || x.shape() == value.shape()) {
    const Value merged = view(x, op);
    if (merged.operands() != value.operands() || merged.op() != value.op()) return merged;
  }
  return std::nullopt;
}

std::optional<Value> simplify_reshape(Value value) {
  const Value x = value.operand(0);
  const Value source = x.as<View>() ? x.operand(0) : x;
  if (product(source.shape()) == 1) return spread(keep_axes(source, {}).value(), {}, value.shape());
  const Value shorter = reshaped(x, value.shape());
  if (shorter.as<Reshape>() && shorter.operand(0) == x) return std::nullopt;
  return shorter;
}

/// A gather whose indices step evenly and stay in range is a view.
std::optional<Value> gather_as_view(Value value) {
  const std::vector<int>& follows = value.as<Gather>()->follows;
  const Value data = value.operand(0);
  View result{Shape(follows.size()), {}};
  for (const Dim& size : value.shape()) result.axes.push_back({size});
  size_t next = 1;
  for (int source = 0; source < data.rank(); ++source) {
    std::optional<Affine> at = Affine{0, Shape(result.axes.size())};
    if (follows[source] == kIndexed) {
      at = as_affine(value.operand(next++));
      const std::optional<Extremes> reach = at ? extremes(*at, value.shape()) : std::nullopt;
      if (!reach || !lies_within(*reach, 0, data.dim(source))) return std::nullopt;
    } else {
      at->strides[follows[source]] = 1;
    }
    result.starts[source] = at->offset;
    for (size_t axis = 0; axis < result.axes.size(); ++axis) {
      if (at->strides[axis] == 0) continue;
      if (result.axes[axis].source != View::kBroadcast) return std::nullopt;
      result.axes[axis] = {value.shape()[axis], source, at->strides[axis]};
    }
  }
  return view(data, std::move(result));
}

/// The part of one axis of its data that a scatter writes.
struct Stretch {
  Dim start;
  Dim size = 1;
  int along = View::kBroadcast;  ///< The axis of the updates that moves through it.
};

std::optional<Stretch> as_stretch(const Affine& at, const Shape& updates) {
  Stretch stretch{at.offset};
  for (int axis = 0; axis < std::ssize(updates); ++axis) {
    if (at.strides[axis] == 0 || updates[axis] == 1) continue;
    if (at.strides[axis] != 1 || stretch.along != View::kBroadcast) return std::nullopt;
    stretch = {at.offset, updates[axis], axis};
  }
  return stretch;
}

/// What a scatter writes, if that is a box inside its data, with each element written once.
std::optional<std::vector<Stretch>> written_box(Value scatter) {
  const Shape& updates = scatter.operand(1).shape();
  Shape unused = updates;
  std::vector<Stretch> box;
  size_t next = 2;
  for (const int follows : scatter.as<Scatter>()->follows) {
    std::optional<Affine> at = Affine{0, Shape(updates.size())};
    if (follows == kIndexed) {
      at = as_affine(scatter.operand(next++));
    } else {
      at->strides[follows] = 1;
    }
    const std::optional<Stretch> stretch = at ? as_stretch(*at, updates) : std::nullopt;
    if (!stretch || !lies_within({stretch->start, stretch->start + stretch->size - 1}, 0,
                                 scatter.shape()[box.size()])) {
      return std::nullopt;
    }
    if (stretch->along != View::kBroadcast && std::exchange(unused[stretch->along], 1) == 1)
      return std::nullopt;
    box.push_back(*stretch);
  }
  return product(unused) == 1 ? std::optional(std::move(box)) : std::nullopt;
}

/// An assignment to a slice is a selection, which fuses. One to an input may be made in place.
std::optional<Value> scatter_as_select(Value value) {
  const Value data = value.operand(0);
  const Value updates = value.operand(1);
  const Scatter& op = *value.as<Scatter>();
  if (op.combine || op.clears_cache || source_of(data).as<Input>() ||
      updates.dtype() != data.dtype()) {
    return std::nullopt;
  }
  const std::optional<std::vector<Stretch>> box = written_box(value);
  if (!box) return std::nullopt;
  Graph& graph = value.graph();
  View spread_out{Shape(updates.rank()), {}};
  Shape before(data.rank());
  Shape after(data.rank());
  Value inside = full(graph, DType::Bool, data.shape(), 1);
  for (int axis = 0; const auto& [start, size, along] : *box) {
    const Dim& whole = data.dim(axis);
    spread_out.axes.push_back({along == View::kBroadcast ? whole : size, along});
    if (along != View::kBroadcast) {
      before[axis] = start;
      after[axis] = whole - start - size;
    }
    const Value index = iota(graph, data.shape(), axis++);
    if (size != whole)
      inside =
          inside & (index >= size_value(graph, start)) & (index < size_value(graph, start + size));
  }
  return select(inside, pad(view(updates, std::move(spread_out)), before, after), data);
}

}  // namespace

std::optional<Value> simplify_movement(Value value) {
  if (value.as<View>()) return simplify_view(value);
  if (value.as<Reshape>()) return simplify_reshape(value);
  if (value.as<Gather>()) return gather_as_view(value);
  if (value.as<Scatter>()) return scatter_as_select(value);
  return std::nullopt;
}

}  // namespace subito::passes
