#pragma once

#include <fmt/core.h>

#include "subito/error.h"

namespace subito {

[[noreturn]] void throw_formatted(ErrorCode code, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  throw_formatted(code, format, fmt::make_format_args(args...));
}

/// Checks one of our own contracts. What a user can get wrong calls `fail` with a real message.
inline void ensure(bool holds, const char* contract) {
  if (!holds) fail(ErrorCode::Internal, "internal error: expected that {}", contract);
}

}  // namespace subito
