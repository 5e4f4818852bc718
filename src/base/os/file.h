#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

namespace subito {

/// Read-only bytes, valid for as long as `owner` is kept.
struct SharedBytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
};

/// A file that is open for reading.
class InputFile {
 public:
  /// Throws `NoSuchFile` with the system's reason.
  explicit InputFile(const std::filesystem::path& path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  size_t size() const { return size_; }
  /// Throws if the file has become too short. Any thread may call it.
  void read(size_t offset, size_t bytes, char* to) const;
  /// Maps a copy that has no name, so that nobody can change it. It shares the file's blocks where
  /// the file system allows. It has no owner if no disk has room for it.
  SharedBytes map_private_copy() const;

 private:
  std::filesystem::path path_;
  intptr_t handle_;
  size_t size_ = 0;
};

/// Stops the pages of some bytes of a mapped copy from counting as the process's memory, until they
/// are read again.
void evict_mapped_pages(const void* data, size_t size);

}  // namespace subito
