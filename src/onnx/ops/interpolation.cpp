#include "onnx/ops/interpolation.h"

#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

// Each is a gather of its own, and their number is exponential in the rank.
constexpr size_t kMaxCombinations = 4096;

Value near_cubic(Value d, double a) { return ((a + 2) * d - (a + 3)) * d * d + 1; }
Value far_cubic(Value d, double a) { return a * (((d - 5) * d + 8) * d - 4); }

// Blends over the axes that `chosen` does not yet have an index for.
Value blend(Value x, const std::vector<int>& follows, std::span<const Taps> axes,
            const Shape& shape, const std::vector<Value>& chosen) {
  if (chosen.size() == axes.size()) return gather(x, follows, chosen, shape, ir::OutOfRange::Skip);
  std::optional<Value> total;
  for (const Tap& tap : axes[chosen.size()]) {
    Value term = blend(x, follows, axes, shape, joined(chosen, {tap.index}));
    if (tap.weight) term = cast(term, tap.weight->dtype()) * *tap.weight;
    total = total ? *total + term : term;
  }
  return *total;
}

}  // namespace

Position split_position(Value position) {
  const Value whole = floor(position);
  return {cast(whole, DType::Int64), position - whole};
}

Value cubic_weight(Value distance, double a) {
  return select(distance <= 1, near_cubic(distance, a), far_cubic(minimum(distance, 2), a));
}

Taps linear_taps(const Position& position) {
  const auto& [whole, fraction] = position;
  return {{whole, 1 - fraction}, {whole + 1, fraction}};
}

Taps cubic_taps(const Position& position, double a) {
  const auto& [whole, fraction] = position;
  return {{whole - 1, far_cubic(1 + fraction, a)},
          {whole, near_cubic(fraction, a)},
          {whole + 1, near_cubic(1 - fraction, a)},
          {whole + 2, far_cubic(2 - fraction, a)}};
}

Value interpolate(Value x, const std::vector<int>& follows, std::span<const Taps> axes,
                  const Shape& shape) {
  size_t combinations = 1;
  for (const Taps& taps : axes) {
    combinations *= taps.size();
    if (combinations > kMaxCombinations) {
      fail(ErrorCode::NotImplemented, "{} axes are too many to interpolate over", axes.size());
    }
  }
  return blend(x, follows, axes, shape, {});
}

}  // namespace subito::onnx
