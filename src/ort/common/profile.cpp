#include "ort/common/profile.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <ctime>
#include <fstream>
#include <utility>

#include "subito/error.h"

namespace subito::ort {
namespace {

/// A server that is left profiling must not grow without end.
constexpr size_t kMaxEvents = 1'000'000;

int64_t microseconds(Profile::Clock::duration duration) {
  return std::chrono::duration_cast<std::chrono::microseconds>(duration).count();
}

}  // namespace

Profile::Profile(const std::string& file_prefix) {
  const auto now = std::chrono::system_clock::now();
  start_time_ns_ = std::chrono::nanoseconds(now.time_since_epoch()).count();
  const std::time_t seconds = std::chrono::system_clock::to_time_t(now);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%F_%H-%M-%S", localtime_r(&seconds, &local));
  path_ =
      fmt::format("{}_{}_{:03}.json", file_prefix, stamp.data(), start_time_ns_ / 1'000'000 % 1000);
}

Profile::~Profile() {
  try {
    end();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "subito: %s\n", error.what());
  }
}

void Profile::record(const char* name, Clock::time_point start) {
  const Event event{name, gettid(), microseconds(start - origin_),
                    microseconds(Clock::now() - start)};
  const std::scoped_lock lock(mutex_);
  if (!path_.empty() && events_.size() < kMaxEvents) events_.push_back(event);
}

std::string Profile::end() {
  const std::scoped_lock lock(mutex_);
  std::string path = std::exchange(path_, {});
  if (path.empty()) return path;
  std::ofstream file(path);
  file << '[';
  const char* separator = "\n";
  for (const Event& event : std::exchange(events_, {})) {
    file << std::exchange(separator, ",\n")
         << fmt::format(R"({{"cat":"Session","name":"{}","ph":"X","pid":{},"tid":{},)"
                        R"("ts":{},"dur":{},"args":{{}}}})",
                        event.name, getpid(), event.thread, event.start_us, event.duration_us);
  }
  if (!(file << "\n]\n").flush()) {
    throw Error(ErrorCode::NoSuchFile, fmt::format("cannot write the profile \"{}\"", path));
  }
  return path;
}

}  // namespace subito::ort
