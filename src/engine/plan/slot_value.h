#pragma once

#include <cstdint>

#include "subito/value.h"

namespace subito::engine {

/// A value during a run, and what is known of it beyond this run. The next segment is specialised
/// to what is known and checks it on every run, so a wrong hint costs a variant and nothing else.
struct SlotValue {
  enum class Kind {
    Data,
    Sizes,        ///< A small host tensor that was worked out from sizes.
    Constant,     ///< A host tensor that never changes.
    Placeholder,  ///< Stands in for a tensor that is not there yet. It has no elements to read.
  };
  static constexpr uint32_t kAllAxes = ~uint32_t{0};

  Value value{};
  Kind kind = Kind::Data;
  /// A bit for each axis whose size is the same in every run. In a sequence, of every element.
  uint32_t fixed_axes = 0;
  /// Likewise for the first 64 elements of `Sizes`.
  uint64_t fixed_elements = 0;
};

/// A `SlotValue::Kind::Placeholder` tensor.
inline SlotValue placeholder(DType dtype, std::vector<int64_t> shape, uint32_t fixed_axes) {
  static char nowhere;
  return {Tensor::wrap(dtype, std::move(shape), &nowhere), SlotValue::Kind::Placeholder,
          fixed_axes};
}

struct TensorType {
  DType dtype;
  std::vector<int64_t> shape;
};

/// `SlotValue::fixed_axes` once an axis is gone.
constexpr uint32_t without_axis(uint32_t axes, int axis) {
  const uint32_t below = (1U << axis) - 1;
  return (axes & below) | (axes >> 1U & ~below);
}

/// `SlotValue::fixed_axes` once an axis of varying size has come.
constexpr uint32_t with_axis(uint32_t axes, int axis) {
  const uint32_t below = (1U << axis) - 1;
  return (axes & below) | (axes & ~below) << 1U;
}

/// A host tensor that holds one number.
template <class T>
Tensor scalar_tensor(T number) {
  Tensor tensor(dtype_of<T>(), {});
  tensor.values<T>()[0] = number;
  return tensor;
}

}  // namespace subito::engine
