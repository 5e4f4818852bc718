#pragma once

#include <optional>
#include <vector>

#include "ir/schedule.h"
#include "passes/schedule/strides.h"

namespace subito::passes {

/// By id, where each value is in memory, if it is.
using Places = std::vector<std::optional<ir::Strided>>;

/// Writes the scalar code of one step. Values that have a place are loaded, and the rest inlined.
class RegionBuilder {
 public:
  /// The region runs over `shape`, as near to `order` as keeping the `reduced` axes together lets
  /// it.
  RegionBuilder(const ir::Schedule& schedule, const Places& places, const ir::Shape& shape,
                const Order& order, const std::vector<int>& reduced = {});

  /// The instruction for this point's element of a value of the region's shape.
  int element(ir::Value value) { return element(value, points_); }
  /// The instruction for a `Reduce`, `Softmax` or `Norm` over the region's reduced axes.
  int reduction(ir::Value value);

  /// The step that stores `value`.
  ir::Step store(int value, const ir::Strided& to) &&;
  /// The step that writes a `Scatter`'s updates over the copy of its data.
  ir::Step scatter(ir::Value value, const ir::Strided& to) &&;

 private:
  /// `points` maps the region's index to the value's.
  int element(ir::Value value, const ir::View& points);
  int load(ir::Access access);
  int padded(ir::Value value, const ir::View& points);
  ir::Access indexed(const ir::Strided& data, const std::vector<int>& follows,
                     std::span<const ir::Value> indices, const ir::View& points);
  int softmax(int x, const ir::Softmax& op);
  int norm(int x, const ir::Norm& op);

  int add(ir::Instruction instruction);
  /// Float arithmetic at the full precision of a register.
  int apply(ir::Fn fn, std::vector<int> operands);
  int number(double value, int like);
  int fold(ir::Fn fn, int x);
  int mean(int x);
  DType register_of(int instruction) const;
  void credit(ir::Value value, bool first = false);
  ir::Step finish(ir::Store store);

  const ir::Schedule& schedule_;
  const Places& places_;
  ir::View points_;
  ir::Step step_;
};

}  // namespace subito::passes
