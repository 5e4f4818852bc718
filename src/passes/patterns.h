// Small questions about values, and builders that add no guard, for the rewrites to share.
#pragma once

#include <optional>
#include <vector>

#include "ir/build.h"

namespace subito::passes {

bool is(ir::Value value, ir::Fn fn);
/// Whether every element is exactly `number`.
bool is_number(ir::Value value, double number);
/// What a chain of views and reshapes starts from.
ir::Value source_of(ir::Value value);
/// The value before any casts within the float32 family.
ir::Value without_float_casts(ir::Value value);

/// The int8 or uint8 value as the other of the two, 128 higher or lower.
ir::Value with_other_sign(ir::Value bytes);

/// The other operand of a commutative `fn`, if one of them is a repeated number.
struct WithNumber {
  ir::Value value;
  double number;
};
std::optional<WithNumber> match_with_number(ir::Value value, ir::Fn fn);
/// A product with a number, or a quotient by one, as a product.
std::optional<WithNumber> match_scaled(ir::Value value);

/// Whether the value provably does not change along the axis.
bool is_uniform_along(ir::Value value, int axis);
/// The value with only `axes`, if it is uniform along the others.
std::optional<ir::Value> keep_axes(ir::Value value, const std::vector<int>& axes);
/// The reverse: the axes of `value` become `axes` of `shape`.
ir::Value spread(ir::Value value, const std::vector<int>& axes, const ir::Shape& shape);

/// The caller knows that the number of elements is the same.
ir::Value reshaped(ir::Value value, const ir::Shape& shape);
ir::Value swap_last_axes(ir::Value value);

}  // namespace subito::passes
