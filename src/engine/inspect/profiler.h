#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "engine/plan/observer.h"
#include "engine/plan/variant.h"
#include "subito/profile.h"

namespace subito::engine {

/// Times one run and, if that succeeds, appends it to a profile.
class Profiler final : public Observer {
 public:
  Profiler(const onnx::Model& model, Profile& profile);

  void on_start(Frame& frame) override;
  void on_compiled(const Command& first, Clock::time_point start) override;
  void on_segment(const Block& block, Position position,
                  const std::shared_ptr<const Variant>& variant,
                  std::span<const int64_t> symbols) override;
  void on_interpreted(const Command& command, Clock::time_point start) override;
  void on_movement(Movement kind, size_t bytes, Occasion occasion) override;
  void on_finish() override;

 private:
  /// Whether there is room for so many more events. Once there is not, timing stops.
  bool reserve(size_t events);
  void add_node(Profile::Event::Kind kind, const onnx::Node& node, Clock::time_point start);
  Profile::Event event_for(const Interval& interval) const;

  const onnx::Model& model_;
  Profile& profile_;
  size_t room_;
  bool is_full_ = false;
  Frame* frame_ = nullptr;
  Clock::time_point start_;
  std::vector<Profile::Event> events_;
  std::vector<Interval> intervals_;
  std::unordered_map<const Program*, std::shared_ptr<const Variant>> variants_;
};

}  // namespace subito::engine
