// Decides which steps to merge. Each element of a buffer is written once, except by a scatter, so
// only the order of a write and its reads has to be kept.
#include <algorithm>
#include <utility>

#include "passes/schedule/merge.h"
#include "passes/schedule/regions.h"
#include "passes/schedule/scheduler.h"

namespace subito::passes {

using namespace ir;

namespace {

class Fuser {
 public:
  Fuser(const Schedule& schedule, Fusion fusion)
      : buffers_(schedule.buffers), fusion_(fusion), uses_(buffers_.size()) {
    for (const Step& step : schedule.steps) {
      for (const int buffer : buffers_read(step)) ++uses_[buffer].readers;
    }
  }

  void add(Step step) {
    if (has_anchor(step) || !merge_into_a_writer(step)) append(std::move(step));
  }

  std::vector<Step> take_steps() && {
    std::vector<Step> steps;
    for (std::optional<Step>& step : steps_) {
      if (step) steps.push_back(std::move(*step));
    }
    return steps;
  }

 private:
  struct Use {
    int readers = 0;  ///< Steps that still load the buffer, those to come included.
    int last_write = -1;
    int last_read = -1;
  };

  void append(Step step) {
    steps_.emplace_back(std::move(step));
    record(static_cast<int>(steps_.size()) - 1);
  }

  void record(int position) {
    const Step& step = *steps_[position];
    const auto raise = [&](int& last) { last = std::max(last, position); };
    for (const int buffer : buffers_read(step)) raise(uses_[buffer].last_read);
    for (const int buffer : buffers_written(step)) {
      raise(uses_[buffer].last_write);
      if (scatters(step.region)) raise(uses_[buffer].last_read);
    }
  }

  /// The steps that last wrote the buffers, the latest first.
  std::vector<int> writers_of(const std::vector<int>& buffers) const {
    std::vector<int> writers;
    for (const int buffer : buffers) {
      if (uses_[buffer].last_write >= 0) writers.push_back(uses_[buffer].last_write);
    }
    std::ranges::sort(writers, std::greater());
    writers.erase(std::unique(writers.begin(), writers.end()), writers.end());
    return writers;
  }

  bool can_postpone(int position) const {
    return std::ranges::all_of(buffers_written(*steps_[position]),
                               [&](int buffer) { return uses_[buffer].last_read <= position; });
  }

  /// All that the reader needs is ready at its latest writer. An earlier one must move to the end.
  bool merge_into_a_writer(const Step& reader) {
    const std::vector<int> read = buffers_read(reader);
    const std::vector<int> writers = writers_of(read);
    for (const int position : writers) {
      const bool is_latest = position == writers.front();
      if (!steps_[position] || (!is_latest && !can_postpone(position))) continue;
      Step& writer = *steps_[position];
      if (has_anchor(writer) && fusion_ != Fusion::All) continue;
      const std::vector<int> written = buffers_written(writer);
      if (!merge_into(writer, reader)) continue;
      for (const int buffer : read) {
        if (std::ranges::count(written, buffer) > 0) release(buffer, writer.region);
      }
      if (is_latest) {
        record(position);
      } else {
        append(*std::exchange(steps_[position], std::nullopt));
      }
      return true;
    }
    return false;
  }

  /// One reader no longer loads the buffer. After the last, the store makes room for others.
  void release(int buffer, Region& writer) {
    if (--uses_[buffer].readers > 0 || buffers_[buffer].kind != Buffer::Kind::Temporary) return;
    std::erase_if(writer.stores, [&](const Store& store) { return store.to.buffer == buffer; });
  }

  const std::vector<Buffer>& buffers_;
  Fusion fusion_;
  std::vector<Use> uses_;
  std::vector<std::optional<Step>> steps_;  ///< A step that moved leaves a gap.
};

}  // namespace

void fuse(Schedule& schedule, Fusion fusion) {
  if (fusion == Fusion::None) return;
  Fuser fuser(schedule, fusion);
  for (Step& step : schedule.steps) fuser.add(std::move(step));
  schedule.steps = std::move(fuser).take_steps();
}

}  // namespace subito::passes
