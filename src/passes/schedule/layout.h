#pragma once

#include <optional>
#include <vector>

#include "ir/schedule.h"
#include "passes/schedule/strides.h"

namespace subito::passes {

/// What an op requires of an operand's strides.
struct Requirement {
  Order order;              ///< Dense in this order always serves.
  bool unit_stride_serves;  ///< So does any layout with stride 1 on that order's last axis.

  bool is_met_by(const ir::Affine& at, const ir::Shape& shape) const;
};
std::optional<Requirement> requirement(ir::Value user, size_t operand);

/// Adds a temporary buffer that is dense in `order`.
ir::Strided add_temporary(ir::Schedule& schedule, const ir::Type& type, const Order& order);
/// The `size` elements from `start` along `axis`.
ir::Strided slice_of(const ir::Strided& whole, int axis, const ir::Dim& start, const ir::Dim& size);

/// How each value should lie in memory if it is stored. These are only preferences: a user whose
/// needs are not met makes a copy.
class Layouts {
 public:
  /// Adds the buffers of the outputs and of each `Concat` to the schedule.
  Layouts(const ir::Graph& graph, ir::Schedule& schedule);

  const Order& order(ir::Value value) const { return choices_[value.id()].order; }
  /// A place that is waiting for the value: an output, or a part of a `Concat`.
  const std::optional<ir::Strided>& home(ir::Value value) const {
    return choices_[value.id()].home;
  }
  const ir::Strided& output(size_t index) const { return outputs_[index]; }

 private:
  /// Of several operands, a result follows the one with the strongest reason for its order.
  enum class Reason { None, Broadcast, Input, Anchor };
  struct Choice {
    Order order;
    Reason reason = Reason::None;
    bool asked = false;  ///< By a user. Otherwise the order follows from the operands.
    std::optional<ir::Strided> home{};
  };

  Choice& of(ir::Value value) { return choices_[value.id()]; }
  Choice natural(ir::Value value);
  void follow_operands(const ir::Graph& graph);
  void ask(ir::Value value, Order order, std::optional<ir::Strided> home = {});
  void ask_of_operands(ir::Value value, ir::Schedule& schedule);
  void ask_through_view(ir::Value value);
  void ask_through_reshape(ir::Value value);

  std::vector<Choice> choices_;
  std::vector<ir::Strided> outputs_;
};

}  // namespace subito::passes
