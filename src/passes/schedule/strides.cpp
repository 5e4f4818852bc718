#include "passes/schedule/strides.h"

#include <algorithm>
#include <numeric>

namespace subito::passes {

using namespace ir;

namespace {

std::vector<int> wide_axes(const Shape& shape) {
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

bool is_empty(const Shape& shape) { return std::ranges::find(shape, Dim(0)) != shape.end(); }

/// Moves the shortest tails with equal products out of `rest`, the last axis first.
std::optional<AxisGroup> take_tails(AxisGroup& rest, const Shape& from, const Shape& to) {
  auto from_next = rest.from.rbegin();
  auto to_next = rest.to.rbegin();
  Dim from_count = 1;
  Dim to_count = 1;
  do {
    const bool from_is_behind = from_count == to_count || !exact_div(from_count, to_count);
    const bool to_is_behind = from_count == to_count || !exact_div(to_count, from_count);
    if (from_is_behind) {
      if (from_next == rest.from.rend()) return std::nullopt;
      from_count *= from[*from_next++];
    }
    if (to_is_behind || !from_is_behind) {
      if (to_next == rest.to.rend()) return std::nullopt;
      to_count *= to[*to_next++];
    }
  } while (from_count != to_count);
  AxisGroup tails{{rest.from.rbegin(), from_next}, {rest.to.rbegin(), to_next}};
  rest.from.resize(rest.from.size() - tails.from.size());
  rest.to.resize(rest.to.size() - tails.to.size());
  return tails;
}

void reverse(AxisGroup& group) {
  std::ranges::reverse(group.from);
  std::ranges::reverse(group.to);
}

std::vector<int> positions(const Order& order) {
  std::vector<int> position(order.size());
  for (int i = 0; i < std::ssize(order); ++i) position[order[i]] = i;
  return position;
}

/// Sorts axes by key. One without a key stays just inside the axis before it.
Order sorted_by(std::vector<int> keys) {
  for (size_t axis = 1; axis < keys.size(); ++axis) {
    if (keys[axis] < 0) keys[axis] = keys[axis - 1];
  }
  Order order = row_major(static_cast<int>(keys.size()));
  std::ranges::stable_sort(order, {}, [&](int axis) { return keys[axis]; });
  return order;
}

}  // namespace

Order row_major(int rank) {
  Order order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order channels_last(int rank) {
  Order order = row_major(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool is_innermost(int axis, const Order& order, const Shape& shape) {
  return shape[axis] == 1 || std::all_of(std::ranges::find(order, axis) + 1, order.end(),
                                         [&](int inner) { return shape[inner] == 1; });
}

Affine dense(const Shape& shape, const Order& order) {
  Affine at{0, Shape(shape.size())};
  Dim stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (shape[*axis] == 1) continue;
    at.strides[*axis] = stride;
    stride *= shape[*axis];
  }
  return at;
}

View permutation(const Shape& shape, const Order& order) {
  View view{Shape(shape.size()), {}};
  for (const int axis : order) view.axes.push_back({shape[axis], axis});
  return view;
}

View identity(const Shape& shape) {
  return permutation(shape, row_major(static_cast<int>(shape.size())));
}

Shape shape_of(const View& view) {
  Shape shape;
  for (const View::Axis& axis : view.axes) shape.push_back(axis.size);
  return shape;
}

Affine through(const Affine& at, const View& view) {
  Affine result{at.offset, {}};
  for (size_t axis = 0; axis < view.starts.size(); ++axis) {
    if (view.starts[axis] != 0) result.offset += view.starts[axis] * at.strides[axis];
  }
  result.strides.reserve(view.axes.size());
  for (const auto& [size, source, step] : view.axes) {
    if (source == View::kBroadcast || size == 1) {
      result.strides.emplace_back(0);
    } else {
      result.strides.push_back(step == 1 ? at.strides[source] : at.strides[source] * step);
    }
  }
  return result;
}

View through(const View& inner, const View& outer) {
  View result{inner.starts, {}};
  for (size_t axis = 0; axis < inner.axes.size(); ++axis) {
    const View::Axis& below = inner.axes[axis];
    if (below.source == View::kBroadcast) continue;
    result.starts[below.source] += outer.starts[axis] * below.step;
  }
  for (const auto& [size, source, step] : outer.axes) {
    if (source == View::kBroadcast) {
      result.axes.push_back({size});
    } else {
      result.axes.push_back({size, inner.axes[source].source, inner.axes[source].step * step});
    }
  }
  return result;
}

bool repeats(const View& view) {
  std::vector<bool> seen(view.starts.size());
  for (const auto& [size, source, step] : view.axes) {
    if (size == 1) continue;
    if (source == View::kBroadcast || step == 0 || seen[source]) return true;
    seen[source] = true;
  }
  return false;
}

std::optional<View> inverse(const View& view, const Shape& shape) {
  if (repeats(view)) return std::nullopt;
  View undo{Shape(view.axes.size()), std::vector<View::Axis>(shape.size(), {1})};
  for (int axis = 0; axis < std::ssize(view.axes); ++axis) {
    const auto& [size, source, step] = view.axes[axis];
    if (size == 1) continue;
    if (step != 1) return std::nullopt;
    undo.axes[source] = {size, axis};
  }
  if (shape_of(undo) != shape) return std::nullopt;
  return undo;
}

std::vector<AxisGroup> reshape_groups(const Shape& from, const Shape& to) {
  AxisGroup rest{wide_axes(from), wide_axes(to)};
  if (is_empty(from) || is_empty(to)) return {rest};
  // Sizes that are equal only by assumption stop the search, so it comes from both ends.
  std::vector<AxisGroup> inner;
  while (auto group = take_tails(rest, from, to)) {
    reverse(*group);
    inner.push_back(std::move(*group));
  }
  reverse(rest);
  std::vector<AxisGroup> groups;
  while (auto group = take_tails(rest, from, to)) groups.push_back(std::move(*group));
  reverse(rest);
  if (!rest.from.empty() || !rest.to.empty()) groups.push_back(std::move(rest));
  groups.insert(groups.end(), inner.rbegin(), inner.rend());
  return groups;
}

std::optional<Affine> restride(const Affine& at, const Shape& from, const Shape& to) {
  Affine result{at.offset, Shape(to.size())};
  const bool empty = is_empty(from) || is_empty(to);
  for (const AxisGroup& group : reshape_groups(from, to)) {
    for (size_t i = 1; i < group.from.size() && !empty; ++i) {
      const int axis = group.from[i];
      if (at.strides[group.from[i - 1]] != at.strides[axis] * from[axis]) return std::nullopt;
    }
    Dim stride = group.from.empty() ? 1 : at.strides[group.from.back()];
    for (auto axis = group.to.rbegin(); axis != group.to.rend(); ++axis) {
      result.strides[*axis] = stride;
      stride *= to[*axis];
    }
  }
  return result;
}

Order order_after(const View& view, const Order& order) {
  const std::vector<int> position = positions(order);
  std::vector<int> keys;
  for (const View::Axis& axis : view.axes) {
    keys.push_back(axis.source == View::kBroadcast ? -1 : position[axis.source]);
  }
  return sorted_by(std::move(keys));
}

Order order_after_reshape(const Shape& from, const Shape& to, const Order& order) {
  const std::vector<int> position = positions(order);
  std::vector<int> keys(to.size(), -1);
  for (const AxisGroup& group : reshape_groups(from, to)) {
    int innermost = -1;
    for (const int axis : group.from) innermost = std::max(innermost, position[axis]);
    for (const int axis : group.to) keys[axis] = innermost;
  }
  return sorted_by(std::move(keys));
}

}  // namespace subito::passes
