#pragma once

#include <cstdint>

namespace subito::ir {

/// The products of bytes that a back end has kernels for, and which of them are worth it there.
struct ByteSupport {
  bool integers = false;
  bool e4m3 = false;
  /// Whether the first operand may be int8 as well as uint8.
  bool signed_input = false;
  /// A convolution's groups must have at least this many input channels, and a multiple of the
  /// unit.
  int64_t fewest_channels = 1;
  int64_t channel_unit = 1;
  /// Whether a step of its own, to sum an activation for the other one's zero point, pays off.
  bool sums_activations = false;
  /// Whether `Attention` may have a `rounding`, and take bytes as float16, which holds them.
  bool attention = false;
};

}  // namespace subito::ir
