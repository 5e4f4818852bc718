// Paths as text are UTF-8 on every system. On Windows, `std::filesystem` takes a `std::string` for
// the ANSI code page with MSVC, and for Latin-1 with g++ 12.2.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

namespace subito {

inline std::filesystem::path path_from_utf8(std::string_view text) {
  return std::u8string(text.begin(), text.end());
}

inline std::string to_utf8(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

/// `std::filesystem::canonical`, which under MinGW follows neither links nor junctions.
std::filesystem::path resolve_links(const std::filesystem::path& path, std::error_code& error);

}  // namespace subito
