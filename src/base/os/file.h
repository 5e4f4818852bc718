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

/// Says that some bytes will not be read again soon. If `map_file` gave them, their pages stop
/// counting as the process's memory until they are. Other memory is left alone.
void evict_if_mapped(const void* data, size_t size);

}  // namespace subito
