// Index arithmetic: what views and reshapes do to strides and to the order of axes in memory.
// Here an axis of size 1 always has stride 0, so that equal layouts compare equal.
#pragma once

#include <optional>
#include <vector>

#include "ir/schedule.h"

namespace subito::passes {

/// Axes from the outermost in memory to the innermost.
using Order = std::vector<int>;

Order row_major(int rank);
/// [N, spatial..., C].
Order channels_last(int rank);
/// Whether only axes of size 1 lie inside `axis`, or it has size 1 itself.
bool is_innermost(int axis, const Order& order, const ir::Shape& shape);

/// The layout without gaps whose axes lie in `order`.
ir::Affine dense(const ir::Shape& shape, const Order& order);
/// The view that visits the axes of `shape` in `order`.
ir::View permutation(const ir::Shape& shape, const Order& order);
ir::View identity(const ir::Shape& shape);
ir::Shape shape_of(const ir::View& view);

/// `at`, a function of the view's operand's index, as a function of the view's own.
ir::Affine through(const ir::Affine& at, const ir::View& view);
/// The one view that does what `outer` of `inner` does.
ir::View through(const ir::View& inner, const ir::View& outer);
/// Whether the view may show an element of its operand more than once.
bool repeats(const ir::View& view);
/// The view that undoes `view`, if that shows each element of an operand of `shape` in turn.
std::optional<ir::View> inverse(const ir::View& view, const ir::Shape& shape);

/// Axes of two shapes that hold the same elements, outermost first and without those of size 1.
struct AxisGroup {
  std::vector<int> from;
  std::vector<int> to;
};
/// Cuts a reshape into the most groups that can be proved independent.
std::vector<AxisGroup> reshape_groups(const ir::Shape& from, const ir::Shape& to);
/// The same memory under another shape, if strides can express that.
std::optional<ir::Affine> restride(const ir::Affine& at, const ir::Shape& from,
                                   const ir::Shape& to);

/// The order of the result's axes that keeps closest to the operand's.
Order order_after(const ir::View& view, const Order& order);
Order order_after_reshape(const ir::Shape& from, const ir::Shape& to, const Order& order);

}  // namespace subito::passes
