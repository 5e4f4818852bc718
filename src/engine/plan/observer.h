#pragma once

#include <chrono>
#include <memory>
#include <span>

#include "engine/plan/plan.h"
#include "subito/explanation.h"

namespace subito::engine {

class Frame;
struct Variant;

/// Is told what one run does. An ordinary run has none.
class Observer {
 public:
  using Clock = std::chrono::steady_clock;
  using Movement = Explanation::Transfer::Kind;

  /// What a copy or a wait is for.
  struct Occasion {
    /// The host step, or the first command of the segment. Null once only outputs remain.
    const Command* command;
    Slot slot;  ///< `kOmitted` if the tensor is in none.
  };

  virtual ~Observer() = default;

  /// The frame holds the inputs, and stays valid until the run is over.
  virtual void on_start(Frame& frame) = 0;
  virtual void on_compiled(const Command& /*first*/, Clock::time_point /*start*/) {}
  /// The segment is about to run.
  virtual void on_segment(const Block& block, Position position,
                          const std::shared_ptr<const Variant>& variant,
                          std::span<const int64_t> symbols) = 0;
  virtual void on_interpreted(const Command& command, Clock::time_point start) = 0;
  virtual void on_movement(Movement kind, size_t bytes, Occasion occasion) = 0;
  /// The run has succeeded.
  virtual void on_finish() {}
};

}  // namespace subito::engine
