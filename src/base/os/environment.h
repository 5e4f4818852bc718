#pragma once

#include <cstdlib>
#include <string>

namespace subito {

/// The variable's value. Empty if it is not set.
inline std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): we never set one.
  return value != nullptr ? value : "";
}

inline bool has_environment_variable(const char* name) {
  return std::getenv(name) != nullptr;  // NOLINT(concurrency-mt-unsafe)
}

/// Whether SUBITO_DUMP, a list with commas, has this word.
inline bool dumps(const std::string& word) {
  return ("," + environment_variable("SUBITO_DUMP") + ",").find("," + word + ",") !=
         std::string::npos;
}

}  // namespace subito
