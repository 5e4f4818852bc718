// Files that no other user can have written.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace subito {

/// Whether it is no link, this user alone may write to it, and no other user owns its parent.
bool is_private_folder(const std::filesystem::path& folder);
/// Makes the folder and its parents if they are missing. Returns `is_private_folder`.
bool make_private_folder(const std::filesystem::path& folder);

/// Nothing unless it is a regular file that this user owns and alone may write.
std::optional<std::string> read_private_file(const std::filesystem::path& path);
/// Makes a new file. If that fails, it leaves none and returns false.
bool write_private_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace subito
