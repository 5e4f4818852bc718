#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/plan/frame.h"

namespace subito::engine {

/// Gets the outputs of one run to where the caller wants them, with no copy where that is safe.
class OutputBinding {
 public:
  /// The requests are for the block's outputs, in order. The frame holds the inputs.
  /// `may_have_written` is set before any memory of the caller's is written.
  OutputBinding(const Block& main, std::span<const OutputRequest> requests, Frame& frame,
                bool& may_have_written);

  /// The final place of a value that a segment is about to compute, if it can go straight there.
  /// The segment ends before command `next`, and can write the value over the input `replaces`.
  std::optional<Tensor> place(Slot slot, size_t next, DType dtype,
                              const std::vector<int64_t>& shape, Slot replaces);
  /// Copies the outputs that were not placed, and returns them all.
  std::vector<Value> finish();

 private:
  void find_overlaps();
  Device device_of(size_t index) const;
  Tensor destination(size_t index, DType dtype, const std::vector<int64_t>& shape);
  Tensor deliver(size_t index, const Tensor& tensor);
  void protect(Value& value);

  const Block& main_;
  std::span<const OutputRequest> requests_;
  Frame& frame_;
  bool& may_have_written_;
  /// How many inputs share an output's memory, as with state that is updated in place.
  std::vector<int> overwritten_inputs_;
  std::vector<std::optional<Tensor>> placed_;
};

}  // namespace subito::engine
