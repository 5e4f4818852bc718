// Reading a tensor between its elements, as gathers and weights.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "onnx/node_importer.h"

namespace subito::onnx {

/// A place on an axis: an int64, plus a float in [0, 1).
struct Position {
  Value whole;
  Value fraction;
};

Position split_position(Value position);

/// One element's share in a sample. Without a weight it is the whole sample.
struct Tap {
  Value index;
  std::optional<Value> weight{};
};
using Taps = std::vector<Tap>;

/// The weight of an element at `distance`, which is not negative. `a` is Keys' coefficient.
Value cubic_weight(Value distance, double a);

Taps linear_taps(const Position& position);
Taps cubic_taps(const Position& position, double a);

/// `ir::gather` with taps for each indexed axis: the weighted sum over all their combinations. A
/// tap outside x reads zero.
Value interpolate(Value x, const std::vector<int>& follows, std::span<const Taps> axes,
                  const Shape& shape);

}  // namespace subito::onnx
