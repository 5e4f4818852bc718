#include "cuda/passes/fold_conv_taps.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"
#include "ir/build.h"

namespace subito::cuda {
namespace {

using ir::Dim;
using ir::Shape;
using ir::Value;

constexpr int64_t kLoadBytes = 16;

/// x as [N, outer spatial..., length, channels], from `before` ahead of its start, with zeros
/// around it.
Value padded_pixels(Value x, const Dim& before, const Dim& length, int64_t channels) {
  ir::Graph& graph = x.graph();
  Shape shape{x.dim(0)};
  std::vector<int> follows{0, ir::kIndexed};
  for (int axis = 2; axis + 1 < x.rank(); ++axis) {
    follows.push_back(axis - 1);
    shape.push_back(x.dim(axis));
  }
  follows.push_back(ir::kIndexed);
  shape.insert(shape.end(), {length, channels});
  Shape steps(shape.size(), 0);
  steps[shape.size() - 2] = 1;
  const Value position = graph.add(ir::Index{shape, -before, steps});
  return graph.add(ir::Gather{follows, ir::OutOfRange::Skip},
                   {x, iota(graph, shape, -1), position});
}

/// The last two axes as one.
Value flatten_last(Value x) {
  Shape shape(x.shape().begin(), x.shape().end() - 1);
  shape.back() *= x.dim(-1);
  return x.graph().add(ir::Reshape{shape}, {x});
}

/// Windows that neither overlap nor reach outside are one copy away from being the rows of a
/// product.
Value fold_all_taps(const ir::Conv& conv, Value x, Value weights) {
  ir::View windows = whole_view(x);
  windows.axes.resize(2);
  Shape rows{x.dim(0)};
  ir::Conv folded = conv;
  for (int a = 0; a < std::ssize(conv.window); ++a) {
    const ir::WindowAxis& axis = conv.window[a];
    windows.axes.insert(windows.axes.begin() + 1 + a, {axis.output, 2 + a, axis.stride});
    windows.axes.push_back({axis.taps, 2 + a});
    rows.push_back(axis.output);
    folded.window[a] = {.output = axis.output};
  }
  Shape matrix{1, weights.dim(1),
               ir::product({weights.shape().begin() + 2, weights.shape().end()})};
  rows.push_back(matrix.back());
  matrix.resize(weights.shape().size(), 1);
  return x.graph().add(
      folded, {move_axis(reshape(view(x, windows), rows), -1, 1), reshape(weights, matrix)});
}

bool lie_apart(const ir::Conv& conv, Value x) {
  for (int a = 0; a < std::ssize(conv.window); ++a) {
    const ir::WindowAxis& axis = conv.window[a];
    if (axis.taps > axis.stride || axis.dilation != 1 || axis.pad_before != 0 ||
        !provably_at_most((axis.output - 1) * axis.stride + axis.taps, x.dim(2 + a))) {
      return false;
    }
  }
  return true;
}

std::optional<Value> fold_taps(Value value) {
  const auto* conv = value.as<ir::Conv>();
  if (conv == nullptr || conv->transposed) return std::nullopt;
  const Value x = value.operand(0);
  const Value weights = value.operand(1);
  const ir::WindowAxis last = conv->window.back();
  const int64_t per_load = kLoadBytes / static_cast<int64_t>(element_size(x.dtype()));
  const int64_t channels = x.dim(1).constant();
  if (weights.dim(0) != 1 || last.taps == 1 || last.dilation != 1 || channels == 0 ||
      channels > per_load) {
    return std::nullopt;
  }
  if (lie_apart(*conv, x)) return fold_all_taps(*conv, x, weights);
  // The gaps between windows are copied too.
  if (last.stride > 4 * last.taps) return std::nullopt;
  // Each window must start on a whole load.
  const int64_t padded = round_up(channels, per_load / std::gcd(per_load, last.stride));
  const Dim length = (last.output - 1) * last.stride + round_up(last.taps, last.stride);
  const Value rows = flatten_last(padded_pixels(x, last.pad_before, length, padded));
  ir::View windows = whole_view(rows);
  windows.axes.back() = {last.output, rows.rank() - 1, last.stride * padded};
  windows.axes.insert(windows.axes.begin() + 1, {last.taps * padded, rows.rank() - 1});

  Shape after(weights.shape().size(), 0);
  after[2] = padded - channels;
  const Value taps = flatten_last(move_axis(pad(weights, Shape(after.size(), 0), after), 2, -1));
  ir::Conv folded = *conv;
  folded.window.back() = {.output = last.output};
  return value.graph().add(folded, {view(rows, windows), unsqueeze(move_axis(taps, -1, 2), -1)});
}

}  // namespace

void fold_conv_taps(ir::Graph& graph) { graph.rewrite(fold_taps); }

}  // namespace subito::cuda
