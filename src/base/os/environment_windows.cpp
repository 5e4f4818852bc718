// The C runtime's copy of the environment misses what a host with another runtime has set.
#include "base/os/environment.h"
#include "base/os/paths.h"
#include "base/os/win32.h"

namespace subito {

const char kPathListSeparator = ';';

std::optional<std::string> find_environment_variable(const char* name) {
  const std::optional<std::wstring> value = wide_result([&](wchar_t* to, DWORD size) {
    return GetEnvironmentVariableW(path_from_utf8(name).c_str(), to, size);
  });
  return value ? std::optional(to_utf8(*value)) : std::nullopt;
}

void set_environment_variable(const char* name, const std::string& value) {
  SetEnvironmentVariableW(path_from_utf8(name).c_str(), path_from_utf8(value).c_str());
}

std::filesystem::path user_cache_folder() {
  return path_from_utf8(environment_variable("LOCALAPPDATA"));
}

}  // namespace subito
