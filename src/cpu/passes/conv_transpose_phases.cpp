#include <algorithm>

#include "cpu/passes/rewrites.h"
#include "ir/build.h"

namespace subito::cpu {
namespace {

using ir::Value;

constexpr int64_t kFewChannels = 4;

/// Every phase must have as many taps as the others. Zeros in their place would spread a NaN.
bool has_even_phases(const ir::WindowAxis& axis) {
  return axis.dilation == 1 && axis.taps % axis.stride == 0 && axis.pad_before.is_constant();
}

ir::Dim first_phase(const ir::WindowAxis& axis) { return mod(axis.pad_before, axis.stride); }

/// Unlike `reshape`, it asks nothing of the sizes.
Value reshaped(Value x, ir::Shape shape) {
  return x.graph().add(ir::Reshape{std::move(shape)}, {x});
}

/// From [1, M, C, taps...] to [1, M * phases, C, taps / stride...], last tap first.
Value weights_by_phase(Value weights, const std::vector<ir::WindowAxis>& window) {
  const int rank = static_cast<int>(window.size());
  ir::View split = whole_view(weights);
  split.axes.resize(3);
  ir::Shape shape{1, weights.dim(1), weights.dim(2)};
  for (int a = 0; a < rank; ++a) {
    const ir::WindowAxis& axis = window[a];
    split.starts[3 + a] = axis.taps - axis.stride;
    split.axes.insert(split.axes.begin() + 2 + a, {axis.stride, 3 + a});
    split.axes.push_back({axis.taps / axis.stride, 3 + a, -axis.stride});
    shape[1] *= axis.stride;
    shape.emplace_back(axis.taps / axis.stride);
  }
  return reshaped(view(weights, std::move(split)), shape);
}

/// From [N, M * phases, size...] to [N, M, size * stride...].
Value interleave_phases(Value y, const ir::Dim& channels,
                        const std::vector<ir::WindowAxis>& window) {
  const int rank = static_cast<int>(window.size());
  ir::Shape split{y.dim(0), channels};
  ir::Shape whole = split;
  std::vector<int> order{0, 1};
  for (int a = 0; a < rank; ++a) {
    split.insert(split.begin() + 2 + a, window[a].stride);
    split.push_back(y.dim(2 + a));
    whole.push_back(y.dim(2 + a) * window[a].stride);
    order.insert(order.end(), {2 + rank + a, 2 + a});
  }
  return reshaped(transpose(reshaped(y, split), order), whole);
}

}  // namespace

std::optional<Value> with_phases_as_channels(Value value) {
  const auto* given = value.as<ir::Conv>();
  if (given == nullptr || !given->transposed) return std::nullopt;
  const std::vector<ir::WindowAxis>& window = given->window;
  const Value weights = value.operand(1);
  if (weights.dim(0) != 1 || value.dim(1).constant() > kFewChannels ||
      !std::ranges::all_of(window, has_even_phases)) {
    return std::nullopt;
  }
  ir::Conv conv{.exact = given->exact};
  for (const ir::WindowAxis& axis : window) {
    const int64_t taps = axis.taps / axis.stride;
    conv.window.push_back({.taps = taps,
                           .pad_before = taps - 1 - floor_div(axis.pad_before, axis.stride),
                           .output = ceil_div(first_phase(axis) + axis.output, axis.stride)});
  }
  Value y = value.graph().add(conv, {value.operand(0), weights_by_phase(weights, window)});
  y = interleave_phases(y, value.dim(1), window);
  for (int a = 0; a < std::ssize(window); ++a)
    y = slice(y, 2 + a, first_phase(window[a]), window[a].output);
  return y;
}

}  // namespace subito::cpu
