#pragma once

#include <optional>

#include "ir/schedule.h"

namespace subito::passes {

/// An int32 or int64 value as an affine function of its index, if it is one whose arithmetic is far
/// from overflow.
std::optional<ir::Affine> as_affine(ir::Value value);
ir::Affine difference(const ir::Affine& a, const ir::Affine& b);

struct Extremes {
  ir::Dim least;
  ir::Dim most;
};
/// Over all the points of `shape`, if it has any. Needs constant strides.
std::optional<Extremes> extremes(const ir::Affine& at, const ir::Shape& shape);

}  // namespace subito::passes
