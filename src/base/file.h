#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace subito {

/// Read-only bytes, valid for as long as `owner` is kept.
struct SharedBytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
};

/// Maps a whole file. Throws `NoSuchFile` with the system's reason.
SharedBytes map_file(const std::filesystem::path& path);

}  // namespace subito
