#include <cstdlib>

#include "base/os/environment.h"

namespace subito {

const char kPathListSeparator = ':';

std::optional<std::string> find_environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no library sets one.
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

void set_environment_variable(const char* name, const std::string& value) {
  setenv(name, value.c_str(), 1);  // NOLINT(concurrency-mt-unsafe)
}

std::filesystem::path user_cache_folder() {
  if (std::string caches = environment_variable("XDG_CACHE_HOME"); !caches.empty()) return caches;
  const std::filesystem::path home = environment_variable("HOME");
  return home.empty() ? home : home / ".cache";
}

}  // namespace subito
