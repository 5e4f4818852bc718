#pragma once

#include <optional>

#include "ir/build.h"

namespace subito::passes {

/// A value that is `(quantized - zero_point) * scale`. All three have its shape.
struct Dequantized {
  ir::Value quantized;
  ir::Value zero_point;               ///< In int32.
  std::optional<int64_t> known_zero;  ///< The zero point, if it is one constant number.
  bool zero_is_code = true;           ///< Whether the quantised type holds the zero point.
  std::optional<ir::Value> scale{};   ///< A constant, in float32.
  /// Whether the scale can be taken out of a sum: it is finite, and so is its product with another.
  bool has_moderate_scale = true;
};

/// Looks through views, reshapes, a concatenation and casts between floats.
std::optional<Dequantized> match_dequantized(ir::Value value);

/// A value that is `round(real * factor) + zero_point`, saturated to int8 or uint8.
struct Quantizer {
  ir::Value real;
  double factor = 1;
  int64_t zero_point = 0;
};

/// Whether a byte of either sign could have it as its zero point.
bool is_zero_point(double number);

/// For a value that `quantizes`. The factor is 1.
Quantizer split_zero_point(ir::Value quantized);

/// It takes in constant factors for as long as nothing else uses what they scale.
std::optional<Quantizer> match_quantizer(ir::Value value);

/// The value with size 1 along each of its first `axes` axes that it is the same along.
ir::Value compact(ir::Value value, int axes);
inline ir::Value compact(ir::Value value) { return compact(value, value.rank()); }

}  // namespace subito::passes
