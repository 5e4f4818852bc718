#include "engine/inspect/profiler.h"

#include <algorithm>

#include "engine/host_ops/registry.h"

namespace subito::engine {

using Event = Profile::Event;

Profiler::Profiler(const onnx::Model& model, Profile& profile)
    : model_(model),
      profile_(profile),
      room_(profile.limit - std::min(profile.limit, profile.events.size())) {}

void Profiler::on_start(Frame& frame) {
  frame_ = &frame;
  frame.context().synchronize();
  start_ = Clock::now();
  if (reserve(1)) frame.context().record(&intervals_);
}

void Profiler::on_compiled(const Command& first, Clock::time_point start) {
  add_node(Event::Kind::Compile, *first.node, start);
}

void Profiler::on_segment(const Block& /*block*/, Position /*position*/,
                          const std::shared_ptr<const Variant>& variant,
                          std::span<const int64_t> /*symbols*/) {
  if (variant->program && reserve(variant->provenance.steps.size())) {
    variants_.emplace(variant->program.get(), variant);
  }
}

void Profiler::on_interpreted(const Command& command, Clock::time_point start) {
  // The time of a loop is that of its body, whose steps are events already.
  const bool computes = command.kind == Command::Kind::Lower ||
                        (command.kind == Command::Kind::Host && !command.body);
  if (computes) add_node(Event::Kind::Host, *command.node, start);
}

void Profiler::on_movement(Movement kind, size_t /*bytes*/, Occasion /*occasion*/) {
  if (kind != Movement::Wait && frame_->device().kind != DeviceKind::Cpu) reserve(1);
}

void Profiler::on_finish() {
  frame_->context().synchronize();
  const Event run{.device = frame_->device(), .start = start_, .duration = Clock::now() - start_};
  for (const Interval& interval : intervals_) events_.push_back(event_for(interval));
  std::ranges::stable_sort(events_, {}, &Event::start);
  events_.insert(events_.begin(), run);
  for (Event& event : events_) {
    if (profile_.events.size() < profile_.limit) {
      profile_.events.push_back(std::move(event));
    } else {
      is_full_ = true;
    }
  }
  profile_.truncated |= is_full_;
}

bool Profiler::reserve(size_t events) {
  if (is_full_) return false;
  if (events <= room_) {
    room_ -= events;
    return true;
  }
  is_full_ = true;
  frame_->context().synchronize();
  frame_->context().record(nullptr);
  return false;
}

void Profiler::add_node(Event::Kind kind, const onnx::Node& node, Clock::time_point start) {
  const Clock::duration duration = Clock::now() - start;
  if (!reserve(1)) return;
  const bool moves_tensors = kind == Event::Kind::Host && only_moves_tensors(node);
  events_.push_back({.kind = kind,
                     .name = label_of(model_, node),
                     .op_type = node.op_type,
                     .device = moves_tensors ? frame_->device() : Device::cpu(),
                     .start = start,
                     .duration = duration});
}

Event Profiler::event_for(const Interval& interval) const {
  Event event{.device = frame_->device(),
              .bytes = interval.bytes,
              .start = interval.start,
              .duration = interval.duration};
  const auto copy = [&](Event::Kind kind, const char* name) {
    event.kind = kind;
    event.name = event.op_type = name;
    return event;
  };
  switch (interval.kind) {
    case Interval::Kind::Upload: return copy(Event::Kind::Upload, "MemcpyFromHost");
    case Interval::Kind::Download: return copy(Event::Kind::Download, "MemcpyToHost");
    case Interval::Kind::Copy: return copy(Event::Kind::Copy, "Memcpy");
    case Interval::Kind::Step: break;
  }
  const Provenance::Step& step =
      variants_.at(interval.program.get())->provenance.steps[interval.step];
  event.kind = Event::Kind::Kernel;
  event.name = name_of(model_, step);
  event.op_type = step.op_type;
  event.method = kind_of(interval.program->schedule().steps[interval.step]);
  if (!interval.kernel.empty()) event.method += ", " + interval.kernel;
  return event;
}

}  // namespace subito::engine
