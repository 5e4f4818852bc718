// What the commands print.
#pragma once

#include <fmt/core.h>

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "inputs.h"
#include "report/printable.h"
#include "subito/error.h"
#include "subito/session.h"

namespace subito::cli {

inline constexpr int kUsageStatus = 2;

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorCode::InvalidArgument, fmt::format(format, std::forward<Args>(args)...));
}

using report::printable;

/// Prints one line, whatever a name in it holds.
template <class... Args>
void say(fmt::format_string<Args...> format, Args&&... args) {
  fmt::print("{}\n", printable(fmt::format(format, std::forward<Args>(args)...)));
}

std::string joined(const std::vector<std::string>& texts, std::string_view separator);
/// Such as "1 node" or "2 nodes".
std::string counted(size_t count, std::string_view noun);

/// "float32[1,80,500]", "a sequence of 2" or "nothing".
std::string describe(const Value& value);

/// The device that `options` come to, and under `auto`, where to learn why not the GPU.
void say_device(const SessionOptions& options);

void say_loaded(const SessionOptions& options, double milliseconds);
/// Loads the model and says where it runs.
Session load(const std::filesystem::path& model, const SessionOptions& options);

/// For the commands that report on a single request.
Request only_request(const Session& session, const ModelArguments& arguments);
void say_request(const Request& request);

/// Finds the fastest GPU kernels for the inputs, and says how long that took.
void tune_for(const Session& session, const Inputs& inputs);
/// Runs often enough for a shape to be recognised as one that recurs.
void warm_up(const Session& session, const Inputs& inputs, const RunOptions& options);

template <class Work>
double milliseconds_of(Work&& work) {
  const auto start = std::chrono::steady_clock::now();
  std::forward<Work>(work)();
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  return taken.count();
}

}  // namespace subito::cli
