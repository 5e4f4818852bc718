#pragma once

#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "base/os/mutex.h"
#include "onnx/model.h"

namespace subito::engine {

/// Gives each random node a new seed every time it runs. Any thread may use it.
class RandomState {
 public:
  /// If the node has a `seed` attribute, its sequence is the same in every session.
  uint64_t next(const onnx::Node& node);

 private:
  Mutex mutex_;
  std::unordered_map<const onnx::Node*, uint64_t> states_;
};

}  // namespace subito::engine
