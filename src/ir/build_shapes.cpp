// The functions of build.h that move elements without computing on them.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "ir/build.h"

namespace subito::ir {
namespace {

const Dim& simpler(const Dim& a, const Dim& b) { return b.complexity() < a.complexity() ? b : a; }

size_t position(int64_t axis, int rank) { return static_cast<size_t>(normalize_axis(axis, rank)); }

std::string describe(Value x) { return x.graph().assumptions().describe(x.shape()); }

/// `outer` as a view of the operand of `inner`.
View compose(const View& inner, const View& outer) {
  View merged{inner.starts, {}};
  for (size_t a = 0; a < inner.axes.size(); ++a) {
    const View::Axis& axis = inner.axes[a];
    if (axis.source != View::kBroadcast) {
      merged.starts[static_cast<size_t>(axis.source)] += outer.starts[a] * axis.step;
    }
  }
  for (View::Axis axis : outer.axes) {
    if (axis.source != View::kBroadcast) {
      const View::Axis& under = inner.axes[static_cast<size_t>(axis.source)];
      axis = {axis.size, under.source, axis.step * under.step};
    }
    merged.axes.push_back(axis);
  }
  return merged;
}

/// Gives each view one spelling: an axis that does not move is a broadcast.
void simplify(View& view) {
  for (View::Axis& axis : view.axes) {
    if (axis.size == 1 || axis.step == 0 || axis.source == View::kBroadcast) axis = {axis.size};
  }
}

/// The reshape as a view, if it only adds and removes axes of size 1.
std::optional<View> unit_reshape(Value x, const Shape& shape) {
  View result{Shape(x.shape().size(), 0), {}};
  int source = 0;
  const auto skip_units = [&] {
    while (source < x.rank() && x.dim(source) == 1) ++source;
  };
  for (const Dim& size : shape) {
    if (size == 1) {
      result.axes.push_back({1});
      continue;
    }
    skip_units();
    if (source == x.rank() || x.dim(source) != size) return std::nullopt;
    result.axes.push_back({size, source++});
  }
  skip_units();
  return source == x.rank() ? std::optional(result) : std::nullopt;
}

std::vector<Value> broadcast_indices(const std::vector<Value>& indices, const Shape& shape) {
  std::vector<Value> result;
  for (Value index : indices) {
    if (index.dtype() != DType::Int32 && index.dtype() != DType::Int64) {
      fail(ErrorCode::InvalidModel, "indices must be int32 or int64, not {}",
           to_string(index.dtype()));
    }
    result.push_back(broadcast_to(index, shape));
  }
  return result;
}

void check_followed_axes(Value data, const std::vector<int>& follows, const Shape& shape) {
  Assumptions& assume = data.graph().assumptions();
  ensure(std::ssize(follows) == data.rank(), "each axis of the data is indexed or followed");
  for (size_t a = 0; a < follows.size(); ++a) {
    if (follows[a] == kIndexed) continue;
    if (!assume.at_most(shape.at(static_cast<size_t>(follows[a])), data.shape()[a])) {
      fail(ErrorCode::InvalidArgument, "the indices {} reach past axis {} of the data {}",
           assume.describe(shape), a, describe(data));
    }
  }
}

}  // namespace

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail(ErrorCode::InvalidArgument, "a tensor of rank {} has no axis {}", rank, axis);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape broadcast_shapes(Graph& graph, const Shape& a, const Shape& b) {
  Assumptions& assume = graph.assumptions();
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim& x = a[a.size() - back];
    const Dim& y = b[b.size() - back];
    Dim& size = result[result.size() - back];
    if (x == 1 || y == 1) {
      size = x == 1 ? y : x;
    } else if (assume.example(x) == assume.example(y) && assume.equal(x, y)) {
      size = simpler(x, y);
    } else if (assume.example(x) == 1 && assume.equal(x, 1)) {
      size = y;
    } else if (assume.equal(y, 1)) {
      size = x;
    } else {
      fail(ErrorCode::InvalidArgument, "the shapes {} and {} do not broadcast", assume.describe(a),
           assume.describe(b));
    }
  }
  return result;
}

Value view(Value x, View view) {
  if (const auto* inner = x.as<View>()) {
    view = compose(*inner, view);
    x = x.operand(0);
  }
  simplify(view);
  View whole = whole_view(x);
  simplify(whole);
  return view == whole ? x : x.graph().add(std::move(view), {x});
}

View whole_view(Value x) {
  View whole{Shape(x.shape().size(), 0), {}};
  for (int axis = 0; axis < x.rank(); ++axis) whole.axes.push_back({x.dim(axis), axis});
  return whole;
}

Value broadcast_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  Assumptions& assume = x.graph().assumptions();
  const auto refuse = [&] {
    fail(ErrorCode::InvalidArgument, "the shape {} does not broadcast to {}", describe(x),
         assume.describe(shape));
  };
  if (x.shape().size() > shape.size()) refuse();
  View result{Shape(x.shape().size(), 0), {}};
  int source = x.rank() - static_cast<int>(shape.size());
  for (const Dim& size : shape) {
    const bool moves = source >= 0 && x.dim(source) != 1 &&
                       assume.example(x.dim(source)) == assume.example(size) &&
                       assume.equal(x.dim(source), size);
    if (!moves && source >= 0 && !assume.equal(x.dim(source), 1)) refuse();
    result.axes.push_back({size, moves ? source : View::kBroadcast});
    ++source;
  }
  return view(x, std::move(result));
}

Value reshape(Value x, const Shape& shape) {
  Assumptions& assume = x.graph().assumptions();
  if (const std::optional<View> unit = unit_reshape(x, shape)) return view(x, *unit);
  const auto natural = [&](const Dim& size) { return assume.at_most(0, size); };
  if (!std::ranges::all_of(shape, natural) || !assume.equal(product(x.shape()), product(shape))) {
    fail(ErrorCode::InvalidArgument, "cannot reshape {} to {}", describe(x),
         assume.describe(shape));
  }
  if (x.as<Reshape>() != nullptr) {
    x = x.operand(0);
    if (const std::optional<View> unit = unit_reshape(x, shape)) return view(x, *unit);
  }
  return x.graph().add(Reshape{shape}, {x});
}

Value transpose(Value x, const std::vector<int>& order) {
  std::vector<int> axes(x.shape().size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) {
    fail(ErrorCode::InvalidArgument, "[{}] is no order for the axes of {}", join(order, ","),
         describe(x));
  }
  View result{Shape(order.size(), 0), {}};
  for (const int source : order) result.axes.push_back({x.dim(source), source});
  return view(x, std::move(result));
}

Value move_axis(Value x, int64_t from, int64_t to) {
  View result = whole_view(x);
  const View::Axis moved = result.axes[position(from, x.rank())];
  result.axes.erase(result.axes.begin() + normalize_axis(from, x.rank()));
  result.axes.insert(result.axes.begin() + normalize_axis(to, x.rank()), moved);
  return view(x, std::move(result));
}

Value unsqueeze(Value x, int64_t axis) {
  View result = whole_view(x);
  result.axes.insert(result.axes.begin() + normalize_axis(axis, x.rank() + 1), View::Axis{1});
  return view(x, std::move(result));
}

Value squeeze(Value x, int64_t axis) {
  if (!x.graph().assumptions().equal(x.dim(axis), 1)) {
    fail(ErrorCode::InvalidArgument, "axis {} of {} is not of size 1", axis, describe(x));
  }
  View result = whole_view(x);
  result.axes.erase(result.axes.begin() + normalize_axis(axis, x.rank()));
  return view(x, std::move(result));
}

Value slice(Value x, int64_t axis, const Dim& start, const Dim& size, const Dim& step) {
  const size_t at = position(axis, x.rank());
  View result = whole_view(x);
  result.starts[at] = start;
  result.axes[at] = {size, static_cast<int>(at), step};
  return view(x, std::move(result));
}

Value flip(Value x, int64_t axis) { return slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Value pad(Value x, const Shape& before, const Shape& after) {
  const Shape none(x.shape().size(), 0);
  return before == none && after == none ? x : x.graph().add(Pad{before, after}, {x});
}

Value concat(const std::vector<Value>& parts, int64_t axis) {
  if (parts.empty()) fail(ErrorCode::InvalidModel, "there is nothing to concatenate");
  const Value first = parts[0];
  Assumptions& assume = first.graph().assumptions();
  const size_t at = position(axis, first.rank());
  Shape shape = first.shape();
  DType dtype = first.dtype();
  for (const Value part : parts) {
    bool fits = part.rank() == first.rank();
    for (size_t a = 0; fits && a < shape.size(); ++a) {
      fits = a == at || assume.equal(shape[a], part.shape()[a]);
      shape[a] = simpler(shape[a], part.shape()[a]);
    }
    if (!fits) {
      fail(ErrorCode::InvalidArgument, "cannot concatenate {} and {} along axis {}",
           describe(first), describe(part), axis);
    }
    if (part.dtype() == dtype) continue;
    if (!in_float32_family(dtype) || !in_float32_family(part.dtype())) {
      fail(ErrorCode::InvalidModel, "cannot concatenate {} and {}", to_string(dtype),
           to_string(part.dtype()));
    }
    dtype = DType::Float32;
  }
  std::vector<Value> operands;
  for (const Value part : parts) {
    shape[at] = part.shape()[at];
    if (shape[at] != 0) operands.push_back(cast(broadcast_to(part, shape), dtype));
  }
  if (operands.size() <= 1) return operands.empty() ? first : operands[0];
  return first.graph().add(Concat{static_cast<int>(at)}, operands);
}

Value gather(Value data, const std::vector<int>& follows, const std::vector<Value>& indices,
             const Shape& shape, OutOfRange out_of_range) {
  check_followed_axes(data, follows, shape);
  std::vector<Value> operands = broadcast_indices(indices, shape);
  operands.insert(operands.begin(), data);
  return data.graph().add(Gather{follows, out_of_range}, operands);
}

Value require(Value holds, Value x, std::string_view problem) {
  std::vector<int> follows(x.shape().size() + 1);
  std::iota(follows.begin(), follows.end(), kIndexed);
  return x.graph().add(Gather{follows, OutOfRange::Fail, problem},
                       {unsqueeze(x, 0), broadcast_to(select(holds, 0, 1), x.shape())});
}

Value take(Value data, Value indices, int64_t axis, OutOfRange out_of_range) {
  const int at = normalize_axis(axis, data.rank());
  Shape shape;
  std::vector<int> follows;
  View spread = whole_view(indices);
  for (int a = 0; a < data.rank(); ++a) {
    follows.push_back(a == at ? kIndexed : static_cast<int>(shape.size()));
    if (a == at) {
      shape.insert(shape.end(), indices.shape().begin(), indices.shape().end());
    } else {
      shape.push_back(data.dim(a));
      if (a > at) spread.axes.push_back({1});
    }
  }
  return gather(data, follows, {view(indices, std::move(spread))}, shape, out_of_range);
}

Value take_along(Value data, Value indices, int64_t axis, OutOfRange out_of_range) {
  if (indices.rank() != data.rank()) {
    fail(ErrorCode::InvalidArgument, "the indices {} and the data {} differ in rank",
         describe(indices), describe(data));
  }
  std::vector<int> follows(data.shape().size());
  std::iota(follows.begin(), follows.end(), 0);
  follows[position(axis, data.rank())] = kIndexed;
  return gather(data, follows, {indices}, indices.shape(), out_of_range);
}

Value scatter(Value data, Value updates, const std::vector<Value>& indices, Scatter how) {
  if (updates.dtype() != data.dtype()) {
    fail(ErrorCode::InvalidModel, "the updates are {}, but the data is {}",
         to_string(updates.dtype()), to_string(data.dtype()));
  }
  check_followed_axes(data, how.follows, updates.shape());
  std::vector<Value> operands = broadcast_indices(indices, updates.shape());
  operands.insert(operands.begin(), {data, updates});
  return data.graph().add(std::move(how), operands);
}

}  // namespace subito::ir
