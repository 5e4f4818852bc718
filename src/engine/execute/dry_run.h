#pragma once

#include "runtime/backend.h"

namespace subito::engine {

/// A device that computes nothing, on which a load goes through a model to compile all of it. Its
/// tensors have no memory, and what the host reads of them is made up.
class DryRun final : public Context {
 public:
  static Device device() { return Device::cuda(-1); }

  /// A tensor's numbers rise evenly to `count`. Flags read as `flags`, but in the end as false,
  /// which ends loops.
  DryRun(int64_t count, bool flags) : count_(count), flags_(flags) {}

  bool has_read_flags() const { return flags_read_ > 0; }

  /// Throws `NeedsRequest` once it has been called so often that a loop seems to have no end.
  void count_step();

  /// A tensor on this device that reads as the given one.
  static Tensor holding(const Tensor& contents);
  /// An input of that type. A few floats are likely scales, and read as ones.
  Tensor input_like(const Tensor& placeholder);

  Tensor allocate(DType dtype, std::vector<int64_t> shape) override;
  void run(const std::shared_ptr<const Program>& /*program*/, std::span<const int64_t> /*symbols*/,
           std::span<const Tensor> /*inputs*/, std::span<const Tensor> /*outputs*/) override {}
  void copy(const Tensor& from, const Tensor& to, const RowCopy& rows) override;
  void synchronize() override {}
  void record(std::vector<Interval>* /*intervals*/) override {}
  void trim() override {}

 private:
  int64_t count_;
  bool flags_;
  int flags_read_ = 0;
  int steps_ = 0;
};

}  // namespace subito::engine
