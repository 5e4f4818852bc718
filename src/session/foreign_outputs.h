#pragma once

#include <span>
#include <vector>

#include "subito/request.h"
#include "subito/value.h"

namespace subito {

/// Outputs that are wanted on a GPU which is not the session's. They go there through the host.
class ForeignOutputs {
 public:
  ForeignOutputs(std::span<const OutputRequest> requests, Device own);

  /// What to ask of the engine.
  std::span<const OutputRequest> requests() const { return local_.empty() ? wanted_ : local_; }
  /// Moves the engine's results to where they were wanted.
  void deliver(std::span<Value> values) const;

 private:
  bool is_foreign(const OutputRequest& request) const;

  std::span<const OutputRequest> wanted_;
  Device own_;
  std::vector<OutputRequest> local_;  ///< Empty if none is foreign.
};

}  // namespace subito
