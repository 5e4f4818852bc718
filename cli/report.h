// What the commands print.
#pragma once

#include <fmt/core.h>

#include <chrono>
#include <string>
#include <string_view>

#include "subito/error.h"
#include "subito/session.h"

namespace subito::cli {

inline constexpr int kUsageStatus = 2;

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorCode::InvalidArgument, fmt::format(format, std::forward<Args>(args)...));
}

/// Escapes control characters but the newline, so that a name in a model cannot drive the terminal.
std::string printable(std::string_view text);

template <class... Args>
void say(fmt::format_string<Args...> format, Args&&... args) {
  fmt::print("{}\n", printable(fmt::format(format, std::forward<Args>(args)...)));
}

/// "float32[1,80,500]", "a sequence of 2" or "nothing".
std::string describe(const Value& value);

/// The device that `options` come to, and under `auto`, why not the GPU.
void say_device(const SessionOptions& options);

/// Loads the model and says where it runs.
Session load(const std::filesystem::path& model, const SessionOptions& options);

template <class Work>
double milliseconds_of(Work&& work) {
  const auto start = std::chrono::steady_clock::now();
  std::forward<Work>(work)();
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  return taken.count();
}

}  // namespace subito::cli
