// One block of threads folds each result, so a long fold with few results leaves a device idle.
// Such a fold is cut into parts. A symbolic length is taken to be long and a symbolic batch to be
// 1: a needless split costs one launch, and a missed one has no bound.
#include <algorithm>
#include <unordered_map>

#include "base/dtype.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/schedule/layout.h"

namespace subito::passes {

using namespace ir;

namespace {

constexpr double kEnoughBlocks = 64;
/// How many results one block takes when they are neighbours in memory.
constexpr double kColumnsPerBlock = 16;
/// Below this many elements for a block, the further steps cost more than they save.
constexpr double kLongFold = 1 << 16;
/// With these, the overlap of the parts adds at most a quarter.
constexpr int64_t kShortestPart = 512;
constexpr int64_t kMostParts = 128;

struct FoldedAxes {
  std::vector<int> first;  ///< What each part folds. The last of them is cut.
  std::vector<int> later;  ///< What waits until the parts are combined.
};

/// The parts of a value's last reduced axis, as two axes in its place.
///
/// So that they are a view, they start evenly and have one length. They overlap by what is left
/// over, which only the last part counts.
class Parts {
 public:
  Parts(Value x, const FoldedAxes& axes)
      : x_(x),
        axes_(axes.first),
        combined_(axes.later),
        axis_(axes_.back()),
        count_(max(min(floor_div(x.dim(axis_), kShortestPart), kMostParts), 1)),
        pitch_(floor_div(x.dim(axis_), count_)),
        length_(x.dim(axis_) - pitch_ * (count_ - 1)) {
    ++axes_.back();
    combined_.push_back(axis_);
  }

  /// In the register type.
  Value elements() const {
    View parts = whole_view(x_);
    parts.axes[axis_].size = length_;
    parts.axes.insert(parts.axes.begin() + axis_, {count_, axis_, pitch_});
    return cast(view(x_, std::move(parts)), register_type(x_.dtype()));
  }

  /// The result of each part.
  Value fold(Fn fn, Value terms) const {
    if (length_ != pitch_ && (fn == Fn::Add || fn == Fn::Mul)) {
      const Value counts = iota(x_.graph(), terms.shape(), axis_ + 1) < sizes(terms.shape());
      terms = select(counts, terms, fn == Fn::Add ? 0 : 1);
    }
    return reduce(fn, terms, axes_);
  }

  /// The result of all parts, from that of each.
  Value combine(Fn fn, Value results) const { return reduce(fn, results, combined_); }
  /// A combined result with the axes of the value.
  Value whole(Value combined) const { return squeeze(combined, axis_); }

  /// How many elements each part counts, beside `results`.
  Value counts(Value results) const {
    Dim others = 1;
    for (size_t i = 0; i + 1 < axes_.size(); ++i) others *= x_.dim(axes_[i]);
    return cast(sizes(results.shape(), others), results.dtype());
  }

 private:
  Value sizes(const Shape& shape, const Dim& factor = 1) const {
    Graph& graph = x_.graph();
    return select(iota(graph, shape, axis_) < count_ - 1, size_value(graph, pitch_ * factor),
                  size_value(graph, length_ * factor));
  }

  Value x_;
  std::vector<int> axes_;
  std::vector<int> combined_;
  int axis_;
  Dim count_;
  Dim pitch_;
  Dim length_;
};

Value split_reduce(Value value, const Parts& parts) {
  const Fn fn = value.as<Reduce>()->fn;
  return cast(parts.whole(parts.combine(fn, parts.fold(fn, parts.elements()))), value.dtype());
}

/// Each part's squares are taken about its own mean, so a large mean costs no digits.
Value split_norm(Value value, Value x, const Parts& parts) {
  const Norm& op = *value.as<Norm>();
  Dim total = 1;
  for (const int axis : op.axes) total *= value.dim(axis);
  Value terms = parts.elements();
  Value squares;
  if (op.center) {
    const Value sums = parts.fold(Fn::Add, terms);
    const Value counts = parts.counts(sums);
    const Value means = sums / maximum(counts, 1);
    terms = terms - means;
    const Value mean = parts.combine(Fn::Add, means * counts) / total;
    const Value gaps = means - mean;
    squares = parts.fold(Fn::Add, terms * terms) + counts * gaps * gaps;
    x = x - parts.whole(mean);
  } else {
    squares = parts.fold(Fn::Add, terms * terms);
  }
  const Value scale = parts.whole(1 / sqrt(parts.combine(Fn::Add, squares) / total + op.epsilon));
  return x.graph().add(Pointwise{Fn::Mul, value.dtype()}, {x, broadcast_to(scale, x.shape())});
}

std::vector<int> folded_axes(Value value) {
  if (const auto* op = value.as<Norm>()) return op->axes;
  return value.as<Reduce>() ? value.as<Reduce>()->axes : std::vector<int>();
}

/// What is left once long rows are folded is a small part of the work.
bool folds_row_results(Value value) {
  constexpr int64_t kLongRow = 128;
  const Value rows = value.operand(0);
  return value.as<Reduce>() && rows.as<Reduce>() &&
         rows.as<Reduce>()->axes.back() == rows.rank() - 1 &&
         rows.operand(0).dim(-1).lower_bound() >= kLongRow;
}

bool is_starved(Value x, const std::vector<int>& axes, const Order& order) {
  double blocks = 1;
  double elements = 1;
  double columns = 1;  // The kept elements that lie inside every reduced axis.
  for (const int axis : order) {
    const bool is_kept = std::ranges::count(axes, axis) == 0;
    // The first axis of a matrix is as likely to be many rows.
    if (is_kept && axis == 0 && x.rank() > 2 && !x.dim(0).is_constant()) continue;
    const auto size = static_cast<double>(x.dim(axis).upper_bound());
    elements *= size;
    if (is_kept) {
      blocks *= size;
      columns *= size;
    } else if (size > 1) {
      columns = 1;
    }
  }
  blocks /= std::clamp(columns, 1.0, kColumnsPerBlock);
  return blocks > 0 && blocks < kEnoughBlocks && elements >= blocks * kLongFold;
}

/// Axes that lie inside the last one in memory wait, as a group's channels do inside its pixels.
/// A part then reads whole pixels, and not a few bytes of each.
FoldedAxes in_two_rounds(const std::vector<int>& axes, const Order& order) {
  FoldedAxes rounds;
  const auto last = std::ranges::find(order, axes.back());
  for (const int axis : axes) {
    (std::ranges::find(order, axis) > last ? rounds.later : rounds.first).push_back(axis);
  }
  return rounds;
}

/// Joins the last reduced axes for as long as they are neighbours in memory too.
Value join_last_axes(Value x, std::vector<int>& axes, const Order& order) {
  Shape shape = x.shape();
  for (int last = axes.back(); axes.size() > 1 && axes[axes.size() - 2] == last - 1; --last) {
    if (std::ranges::find(order, last - 1) + 1 != std::ranges::find(order, last)) break;
    shape[last - 1] *= shape[last];
    shape.erase(shape.begin() + last);
    axes.pop_back();
  }
  return reshaped(x, shape);
}

}  // namespace

void split_reductions(Graph& graph) {
  const auto folds = [](Value value) { return value.as<Norm>() || value.as<Reduce>(); };
  if (std::ranges::none_of(graph.values(), folds)) return;
  Schedule scratch;
  const Layouts layouts(graph, scratch);
  std::unordered_map<Value, Order> starved;  // With the order of their operand's axes.
  for (const Value value : graph.values()) {
    const std::vector<int> axes = folded_axes(value);
    if (axes.empty() || folds_row_results(value)) continue;
    const Order& order = layouts.order(value.operand(0));
    if (is_starved(value.operand(0), axes, order)) starved.emplace(value, order);
  }
  graph.rewrite([&](Value value) -> std::optional<Value> {
    const auto found = starved.find(value);
    if (found == starved.end()) return std::nullopt;
    FoldedAxes axes = in_two_rounds(folded_axes(value), found->second);
    const Value x = join_last_axes(value.operand(0), axes.first, found->second);
    if (x.dim(axes.first.back()).upper_bound() < 2 * kShortestPart) return std::nullopt;
    const Parts parts(x, axes);
    return reshaped(value.as<Norm>() ? split_norm(value, x, parts) : split_reduce(value, parts),
                    value.shape());
  });
}

}  // namespace subito::passes
