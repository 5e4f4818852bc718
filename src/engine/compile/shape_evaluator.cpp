#include "engine/compile/shape_evaluator.h"

#include <algorithm>

#include "base/checked.h"
#include "base/dtype.h"

namespace subito::engine {
namespace {

using Elements = ShapeEvaluator::Elements;
using Point = std::vector<int64_t>;

Point shape_of(ir::Value value) { return ir::evaluate(value.shape(), {}); }

int64_t constant_of(const ir::Dim& dim) {
  if (!dim.is_constant()) throw NotSymbolic{};
  return dim.constant();
}

/// Every index of the shape, in row-major order.
std::vector<Point> points_of(const Point& shape) {
  std::vector<Point> points(checked_product(shape), Point(shape.size()));
  for (size_t flat = 0; flat < points.size(); ++flat) {
    auto rest = static_cast<int64_t>(flat);
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      points[flat][axis] = rest % shape[axis];
    }
  }
  return points;
}

/// Nothing if the point is outside the shape.
std::optional<size_t> offset_of(const Point& point, const Point& shape) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (point[axis] < 0 || point[axis] >= shape[axis]) return std::nullopt;
    offset = offset * shape[axis] + point[axis];
  }
  return offset;
}

/// One op, applied to operands whose elements are known.
class Application {
 public:
  Application(ir::Value value, std::vector<const Elements*> operands, ShapeArithmetic arithmetic)
      : value_(value), operands_(std::move(operands)), arithmetic_(arithmetic) {}

  Elements operator()(const ir::Index& op) const {
    return generate([&](const Point& point, size_t) {
      ir::Dim element = op.start;
      for (size_t axis = 0; axis < point.size(); ++axis) element += op.steps[axis] * point[axis];
      return Number{element};
    });
  }

  Elements operator()(const ir::Pointwise& op) const {
    return generate([&](const Point&, size_t flat) {
      Elements arguments;
      for (const Elements* operand : operands_) arguments.push_back((*operand)[flat]);
      return arithmetic_.apply(op.fn, value_.operands().back().dtype(), arguments);
    });
  }

  Elements operator()(const ir::Cast& op) const {
    if (op.mode == ir::Cast::Mode::Bits || op.mode == ir::Cast::Mode::Round) throw NotSymbolic{};
    return generate([&](const Point&, size_t flat) {
      return arithmetic_.cast((*operands_[0])[flat], value_.operand(0).dtype(), op.dtype);
    });
  }

  Elements operator()(const ir::Reshape&) const { return *operands_[0]; }

  Elements operator()(const ir::View& op) const {
    return generate([&](const Point& point, size_t) {
      Point from;
      for (const ir::Dim& start : op.starts) from.push_back(constant_of(start));
      for (size_t axis = 0; axis < point.size(); ++axis) {
        if (op.axes[axis].source == ir::View::kBroadcast) continue;
        from[op.axes[axis].source] += constant_of(op.axes[axis].step) * point[axis];
      }
      return element_or_zero(0, from);
    });
  }

  Elements operator()(const ir::Pad& op) const {
    return generate([&](Point point, size_t) {
      for (size_t axis = 0; axis < point.size(); ++axis)
        point[axis] -= constant_of(op.before[axis]);
      return element_or_zero(0, point);
    });
  }

  Elements operator()(const ir::Concat& op) const {
    return generate([&](Point point, size_t) {
      size_t part = 0;
      while (point[op.axis] >= value_.operand(part).dim(op.axis).constant()) {
        point[op.axis] -= value_.operand(part++).dim(op.axis).constant();
      }
      return element_or_zero(part, point);
    });
  }

  Elements operator()(const ir::Gather& op) const {
    return generate([&](const Point& point, size_t flat) {
      const std::optional<size_t> at = look_up(op.follows, op.out_of_range, 1, point, flat);
      return at ? (*operands_[0])[*at] : Number{};
    });
  }

  Elements operator()(const ir::Scatter& op) const {
    Elements result = *operands_[0];
    const std::vector<Point> points = points_of(shape_of(value_.operand(1)));
    for (size_t flat = 0; flat < points.size(); ++flat) {
      const std::optional<size_t> at = look_up(op.follows, op.out_of_range, 2, points[flat], flat);
      const Number& update = (*operands_[1])[flat];
      if (at) result[*at] = op.combine ? combine(*op.combine, result[*at], update) : update;
    }
    return result;
  }

  Elements operator()(const ir::Reduce& op) const {
    // A kernel adds floats in an order of its own, and so rounds in its own way.
    if (operands_[0]->empty() || is_float(value_.dtype())) throw NotSymbolic{};
    const Point shape = shape_of(value_);
    Elements result(checked_product(shape));
    size_t flat = 0;
    for (const Point& point : points_of(shape_of(value_.operand(0)))) {
      Point kept = point;
      for (const int axis : op.axes) kept[axis] = 0;
      Number& total = result[offset_of(kept, shape).value()];
      const Number& element = (*operands_[0])[flat++];
      total = kept == point ? element : combine(op.fn, total, element);
    }
    return result;
  }

  Elements operator()(const ir::Scan& op) const {
    if (is_float(value_.dtype()) || op.down_columns) throw NotSymbolic{};
    Number total;
    return generate([&](const Point& point, size_t flat) {
      const Number& element = (*operands_[0])[flat];
      return total = point.back() == 0 ? element : combine(op.fn, total, element);
    });
  }

  template <class Op>
  Elements operator()(const Op&) const {
    throw NotSymbolic{};
  }

 private:
  Elements generate(const std::function<Number(const Point&, size_t)>& element) const {
    Elements result;
    for (const Point& point : points_of(shape_of(value_))) {
      result.push_back(element(point, result.size()));
    }
    return result;
  }

  Number element_or_zero(size_t operand, const Point& point) const {
    const std::optional<size_t> at = offset_of(point, shape_of(value_.operand(operand)));
    return at ? (*operands_[operand])[*at] : Number{};
  }

  Number combine(ir::Fn fn, const Number& a, const Number& b) const {
    return arithmetic_.apply(fn, value_.dtype(), Elements{a, b});
  }

  /// Where in the data a Gather or Scatter is at `point`. An index that fails is left to the run.
  std::optional<size_t> look_up(const std::vector<int>& follows, ir::OutOfRange out_of_range,
                                size_t first_index, const Point& point, size_t flat) const {
    const Point shape = shape_of(value_.operand(0));
    const bool fails = out_of_range == ir::OutOfRange::Fail;
    Point target;
    for (const int axis : follows) {
      const int64_t index =
          axis == ir::kIndexed ? constant_of((*operands_[first_index++])[flat].value) : point[axis];
      target.push_back(index < 0 && fails ? index + shape[target.size()] : index);
    }
    const std::optional<size_t> at = offset_of(target, shape);
    if (!at && fails) throw NotSymbolic{};
    return at;
  }

  ir::Value value_;
  std::vector<const Elements*> operands_;
  ShapeArithmetic arithmetic_;
};

Elements from_integers(const std::vector<ir::Dim>& dims, DType dtype, ShapeArithmetic arithmetic) {
  Elements elements;
  for (const ir::Dim& dim : dims) elements.push_back(arithmetic.from_integer(dim, dtype));
  return elements;
}

Elements from_tensor(const Tensor& tensor, ShapeArithmetic arithmetic) {
  if (!is_float(tensor.dtype())) {
    const std::vector<int64_t> integers = to_ints(tensor);
    return from_integers({integers.begin(), integers.end()}, tensor.dtype(), arithmetic);
  }
  Elements elements;
  for (const double number : to_doubles(tensor)) {
    elements.push_back(ShapeArithmetic::from_float(number));
  }
  return elements;
}

/// Arithmetic that overflows a `Dim` is left to the kernels, where it wraps.
std::optional<Elements> attempt(const std::function<Elements()>& compute) {
  try {
    return compute();
  } catch (const NotSymbolic&) {
    return std::nullopt;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::InvalidArgument) throw;
    return std::nullopt;
  }
}

}  // namespace

bool ShapeEvaluator::is_small(ir::Value value) {
  int64_t count = 1;
  for (const ir::Dim& size : value.shape()) {
    if (!size.is_constant() || size.constant() > kMaxElements) return false;
    count *= std::max<int64_t>(size.constant(), 1);
    if (count > kMaxElements) return false;
  }
  return true;
}

const Elements* ShapeEvaluator::evaluate(ir::Value value, const BindInput& bind, bool may_guess) {
  const auto is_unknown = [&](ir::Value operand) { return !known_.contains(operand); };
  std::vector<ir::Value> path;
  if (is_unknown(value)) path.push_back(value);
  while (!path.empty()) {
    const ir::Value next = path.back();
    if (!is_small(next) || (!may_guess && unknown_without_guessing_.contains(next))) break;
    const auto operand = std::ranges::find_if(next.operands(), is_unknown);
    if (operand != next.operands().end() && needs_operands(next)) {
      path.push_back(*operand);
      continue;
    }
    std::optional<Elements> elements = compute(next, bind, may_guess);
    if (!elements) break;
    for (Number& element : *elements) {
      element.value = next.graph().assumptions().shorten(element.value);
    }
    known_.emplace(next, std::move(*elements));
    path.pop_back();
  }
  if (!may_guess) unknown_without_guessing_.insert(path.begin(), path.end());
  return path.empty() ? &known_.at(value) : nullptr;
}

bool ShapeEvaluator::needs_operands(ir::Value value) {
  return !constants_.contains(value) || std::ranges::all_of(value.operands(), is_small);
}

std::optional<Elements> ShapeEvaluator::compute(ir::Value value, const BindInput& bind,
                                                bool may_guess) {
  const ShapeArithmetic arithmetic(value.graph().assumptions(), may_guess);
  if (value.as<ir::Input>() != nullptr) {
    const std::optional<std::vector<ir::Dim>> dims = bind(value);
    if (!dims) return std::nullopt;
    return attempt([&] { return from_integers(*dims, value.dtype(), arithmetic); });
  }
  std::optional<Elements> elements;
  if (value.as<ir::Constant>() == nullptr && needs_operands(value)) {
    std::vector<const Elements*> operands;
    for (const ir::Value operand : value.operands()) operands.push_back(&known_.at(operand));
    const Application application(value, std::move(operands), arithmetic);
    elements = attempt([&] { return std::visit(application, value.op()); });
  }
  if (elements || !constants_.contains(value)) return elements;
  return attempt([&] { return from_tensor(constants_.evaluate(value), arithmetic); });
}

}  // namespace subito::engine
