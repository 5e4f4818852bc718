#include "ort/common/profile.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

#include "base/os/paths.h"
#include "base/os/process.h"

namespace subito::ort {

Profiler::Profiler(const std::string& file_prefix) {
  const auto now = std::chrono::system_clock::now();
  start_time_ns_ = std::chrono::nanoseconds(now.time_since_epoch()).count();
  const std::tm local = local_time(std::chrono::system_clock::to_time_t(now));
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%Y-%m-%d_%H-%M-%S", &local);
  path_ =
      fmt::format("{}_{}_{:03}.json", file_prefix, stamp.data(), start_time_ns_ / 1'000'000 % 1000);
}

Profiler::~Profiler() {
  try {
    if (is_loaded_) end();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "subito: %s\n", error.what());
  }
}

void Profiler::note_loaded() {
  trace_.loading = Profile::Clock::now() - trace_.origin;
  trace_.loading_thread = thread_id();
  is_loaded_ = true;
}

std::vector<Value> Profiler::run(const Session& session, const Inputs& inputs,
                                 const RunOptions& given) {
  RunOptions options = given;
  Profile profile;
  if (const std::scoped_lock lock(mutex_); room_ > 0) {
    profile.limit = room_;
    options.profile = &profile;
  }
  std::vector<Value> outputs = session.run(inputs, options);
  if (options.profile == nullptr) return outputs;

  const std::scoped_lock lock(mutex_);
  if (room_ == 0) return outputs;
  // Other threads may have taken some of the room meanwhile.
  profile.events.resize(std::min(profile.events.size(), room_));
  profile.events.shrink_to_fit();
  room_ = profile.truncated ? 0 : room_ - profile.events.size();
  trace_.runs.push_back({thread_id(), std::move(profile.events)});
  if (room_ == 0) {
    std::fprintf(stderr, "subito: the profile is full, so later runs are not in it\n");
  }
  return outputs;
}

std::string Profiler::end() {
  std::unique_lock lock(mutex_);
  std::string path = std::exchange(path_, {});
  const report::Trace trace = std::exchange(trace_, {});
  room_ = 0;
  lock.unlock();
  if (!path.empty()) report::write_trace(trace, path_from_utf8(path));
  return path;
}

}  // namespace subito::ort
