// Reports as JSON. It is all ASCII, and a byte of a name that is not UTF-8 becomes U+FFFD.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "subito/diagnosis.h"
#include "subito/explanation.h"
#include "subito/profile.h"

namespace subito::report {

std::string to_json(const Explanation& explanation);

/// A test run on one device.
struct SelfTest {
  Device device;
  double milliseconds = 0;
  std::string problem{};  ///< Empty if the answer was right.
  std::string remedy{};
};

std::string to_json(std::span<const Finding> findings, std::span<const SelfTest> self_tests,
                    bool ok);

/// What `subito bench` measures. All times are in milliseconds.
struct Benchmark {
  struct Times {
    double median = 0;
    double min = 0;
    double p99 = 0;
    size_t runs = 0;
  };
  struct Peer {
    std::string version;
    std::string provider;
    Times times;
  };
  struct Request {
    std::map<std::string, std::vector<int64_t>> shapes{};
    double first_run = 0;
    Times host_tensors{};
    std::optional<Times> gpu_tensors{};
    std::optional<Peer> onnxruntime{};
  };
  Device device;
  double load = 0;
  std::vector<Request> requests{};
};

std::string to_json(const Benchmark& benchmark);

/// The life of a session.
struct Trace {
  struct Run {
    int thread = 0;
    std::vector<Profile::Event> events;
  };
  Profile::Clock::time_point origin = Profile::Clock::now();
  Profile::Clock::duration loading{};  ///< From `origin`.
  int loading_thread = 0;
  std::vector<Run> runs{};
};

/// Writes a Chrome trace with the events and names of ONNX Runtime's.
void write_trace(const Trace& trace, const std::filesystem::path& path);

/// What the profile's page shows. It has no `<`, so it can stand inside a script element.
std::string to_page_data(const std::string& title, const Explanation& explanation,
                         const Profile& profile);

}  // namespace subito::report
