// Array functions that several lowerings share, beyond those of ir/build.h and layers.h.
#pragma once

#include <vector>

#include "onnx/ops/layers.h"

namespace subito::onnx {

/// x in the type in which kernels compute on it, so that neither the numbers beside it nor
/// intermediate results are rounded to a narrow float.
inline Value in_register_type(Value x) { return cast(x, register_type(x.dtype())); }

/// `fn(x, number)` in x's dtype. An integer stays exact if the number is whole.
Value apply_number(Fn fn, Value x, double number);

/// Axes [begin, end) of x's shape.
inline Shape sizes_between(Value x, int begin, int end) {
  return {x.shape().begin() + begin, x.shape().begin() + end};
}
/// x with axes of size 1 added at the end, up to `rank`.
Value append_axes(Value x, int rank);
/// x without the ascending `axes`, which have size 1.
Value drop_axes(Value x, const std::vector<int>& axes);

/// The int64 position of the Min or Max along an axis, which stays at size 1. A NaN wins. Among
/// equals it is the first, or the `last`. For an empty axis it is unspecified.
Value extreme_position(Fn fn, Value x, int axis, bool last = false);

}  // namespace subito::onnx
