#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace subito {

/// What lies between the folders of a variable such as PATH.
extern const char kPathListSeparator;

/// In UTF-8.
std::optional<std::string> find_environment_variable(const char* name);
/// For programs only: a library must leave its host's environment alone.
void set_environment_variable(const char* name, const std::string& value);

/// The variable's value. Empty if it is not set.
inline std::string environment_variable(const char* name) {
  return find_environment_variable(name).value_or("");
}

inline bool has_environment_variable(const char* name) {
  return find_environment_variable(name).has_value();
}

inline void prepend_to_path_list(const char* name, const std::string& entry) {
  const std::string old = environment_variable(name);
  set_environment_variable(name, old.empty() ? entry : entry + kPathListSeparator + old);
}

/// Whether SUBITO_DUMP, a list with commas, has this word.
inline bool dumps(const std::string& word) {
  return ("," + environment_variable("SUBITO_DUMP") + ",").find("," + word + ",") !=
         std::string::npos;
}

/// $XDG_CACHE_HOME or ~/.cache; on Windows, %LOCALAPPDATA%. Empty if the user has none.
std::filesystem::path user_cache_folder();

}  // namespace subito
