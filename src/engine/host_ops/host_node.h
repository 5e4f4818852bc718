#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/plan/frame.h"

namespace subito::engine {

/// What runs the bodies of loops.
class BodyRunner {
 public:
  /// Runs the body once.
  virtual std::vector<SlotValue> call(const Block& body, std::vector<SlotValue> arguments) = 0;
  /// The types that `call` would give, if they can be told without running anything.
  virtual std::optional<std::vector<TensorType>> infer(const Block& body,
                                                       std::vector<SlotValue> arguments) = 0;

 protected:
  ~BodyRunner() = default;
};

/// What a host step sees of its node. Errors that it throws get the node's type and name in front.
class HostNode {
 public:
  HostNode(BodyRunner& runner, Frame& frame, const Block& block, size_t index);

  void run() { command_.step(*this); }

  const onnx::Node& node() const { return *command_.node; }
  Frame& frame() { return frame_; }

  size_t input_count() const { return command_.inputs.size(); }
  bool has_input(size_t index) const {
    return index < input_count() && command_.inputs[index] != kOmitted;
  }
  /// These throw if the input is omitted or of another kind.
  const SlotValue& input(size_t index) const { return frame_.get(slot(index)); }
  const Tensor& tensor(size_t index) const { return as_tensor(input(index).value); }
  const Sequence& sequence(size_t index) const { return as_sequence(input(index).value); }
  /// The tensor, on the host.
  const Tensor& read(size_t index) { return frame_.read(slot(index)); }
  /// The value of a tensor that holds one integer.
  int64_t integer(size_t index);
  /// The input, moved out of the frame if this is its last use.
  SlotValue take(size_t index);

  size_t output_count() const { return command_.outputs.size(); }
  /// Does nothing if the output is omitted.
  void set(size_t index, SlotValue held);

  /// Runs the node's body once.
  std::vector<SlotValue> call(std::vector<SlotValue> arguments);
  /// The types that `call` would give, if they can be told without running anything.
  std::optional<std::vector<TensorType>> infer(std::vector<SlotValue> arguments);

 private:
  Slot slot(size_t index) const;

  BodyRunner& runner_;
  Frame& frame_;
  const Block& block_;
  size_t index_;
  const Command& command_;
};

/// `size` indices of an axis from `start`, in memory of their own. Without `keep_axis`, the size is
/// 1 and the axis goes.
Tensor copy_slice(Frame& frame, const Tensor& tensor, int axis, int64_t start, int64_t size,
                  bool keep_axis);
/// Joins one or more tensors along an axis, which may be negative.
Tensor concatenate(Frame& frame, std::span<const Tensor> parts, int64_t axis);
/// Joins one or more tensors of one shape along a new axis.
Tensor stack(Frame& frame, Sequence parts, int64_t axis);

}  // namespace subito::engine
