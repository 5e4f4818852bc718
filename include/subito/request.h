#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "subito/tensor.h"

namespace subito {

/// An output to compute, and where to put it.
struct OutputRequest {
  std::string name;
  Device device{};
  /// Memory to write into, on whichever device. It must have the output's dtype and shape.
  std::optional<Tensor> into{};
};

/// Told how many of a model's steps have been tuned, and of how many.
using TuningProgress = std::function<void(size_t done, size_t total)>;

struct Profile;

struct RunOptions {
  /// Empty is every output, in the model's order, on the host.
  std::vector<OutputRequest> outputs{};
  /// If false and all outputs stay on the GPU, `run` returns once the work is on the stream.
  bool synchronize = true;
  /// A stop request ends the run with `ErrorCode::Cancelled`.
  std::stop_token stop{};
  /// Finds the fastest GPU kernels for these shapes first, and keeps the choices on disk.
  bool tune = false;
  TuningProgress tuning_progress{};
  /// If set, the run times its kernels and copies, waits for them, and appends what it found.
  Profile* profile = nullptr;
};

}  // namespace subito
