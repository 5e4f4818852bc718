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

/// These bound the steps that one step tries to join, which keeps fusion linear.
constexpr size_t kMostWriters = 4;
constexpr int kLookBack = 4;

class Fuser {
 public:
  Fuser(const Schedule& schedule, Fusion fusion)
      : buffers_(schedule.buffers), fusion_(fusion), uses_(buffers_.size()) {
    steps_.reserve(schedule.steps.size());
    for (const Step& step : schedule.steps) {
      for (const int buffer : buffers_read(step)) ++uses_[buffer].readers;
    }
  }

  void add(Step step) {
    if (has_anchor(step) || !merge(step)) append(std::move(step));
  }

  std::vector<Step> take_steps() && {
    std::vector<Step> steps;
    steps.reserve(steps_.size());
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
    int last_scatter = -1;
    /// The latest steps whose stores to the buffer are final. A concatenation has several.
    std::vector<int> writers;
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
      Use& use = uses_[buffer];
      raise(use.last_write);
      if (scatters(step.region)) {
        raise(use.last_read);
        raise(use.last_scatter);
        use.writers.clear();
      } else if (position > use.last_scatter && std::ranges::count(use.writers, position) == 0) {
        if (use.writers.size() == kMostWriters) use.writers.erase(use.writers.begin());
        use.writers.push_back(position);
      }
    }
  }

  /// The steps to try: those that wrote the buffers, the latest first, then those that read them,
  /// and then the last few.
  std::vector<int> hosts_for(const std::vector<int>& buffers) const {
    std::vector<int> hosts;
    const auto add = [&](int position) {
      if (position < 0 || !steps_[position] || std::ranges::count(hosts, position) > 0) return;
      if (fusion_ == Fusion::All || !has_anchor(*steps_[position])) hosts.push_back(position);
    };
    for (const int buffer : buffers) std::ranges::for_each(uses_[buffer].writers, add);
    std::ranges::sort(hosts, std::greater());
    for (const int buffer : buffers) add(uses_[buffer].last_read);
    for (int back = 1; back <= kLookBack; ++back) add(static_cast<int>(steps_.size()) - back);
    return hosts;
  }

  bool can_postpone(int position, const std::vector<int>& written) const {
    return std::ranges::all_of(written,
                               [&](int buffer) { return uses_[buffer].last_read <= position; });
  }

  /// What the guest reads of the host's buffers is passed in registers. If the rest is not ready
  /// in time, the host moves to the end.
  bool merge_at(int position, const Step& guest, const std::vector<int>& read) {
    Step& host = *steps_[position];
    const std::vector<int> written = buffers_written(host);
    const auto is_passed = [&](int buffer) { return std::ranges::count(written, buffer) > 0; };
    const bool is_ready = std::ranges::all_of(read, [&](int buffer) {
      const Use& use = uses_[buffer];
      return use.last_write <= position || std::ranges::count(use.writers, position) > 0;
    });
    if (!is_ready && !can_postpone(position, written)) return false;
    if (!merge_into(host, guest)) return false;
    for (const int buffer : read) {
      if (is_passed(buffer)) release(buffer, host.region);
    }
    if (is_ready) {
      record(position);
    } else {
      append(*std::exchange(steps_[position], std::nullopt));
    }
    return true;
  }

  bool merge(const Step& guest) {
    const std::vector<int> read = buffers_read(guest);
    return std::ranges::any_of(hosts_for(read),
                               [&](int position) { return merge_at(position, guest, read); });
  }

  /// One reader no longer loads the buffer. After the last, the store makes room for others.
  void release(int buffer, Region& host) {
    if (--uses_[buffer].readers > 0 || buffers_[buffer].kind != Buffer::Kind::Temporary) return;
    std::erase_if(host.stores, [&](const Store& store) { return store.to.buffer == buffer; });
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
