#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/fingerprint.h"

namespace subito {

/// Bytes by key, in a folder of its own that one user's processes share. It never fails: whatever
/// cannot be read back whole, or could have come from another user, is a miss, and whatever cannot
/// be written is dropped.
class DiskCache {
 public:
  static constexpr uintmax_t kDefaultLimit = uintmax_t{512} << 20;

  /// An empty `root` is $SUBITO_CACHE_DIR, else `subito` in the user's folder of caches.
  explicit DiskCache(const std::filesystem::path& root, uintmax_t byte_limit = kDefaultLimit);

  /// Empty if there is none, and nothing is kept.
  std::filesystem::path root() const { return folder_.parent_path(); }

  std::optional<std::string> read(std::string_view key) const;
  void write(std::string_view key, std::string_view bytes);

 private:
  /// Removes the entries used longest ago, until the rest fit the limit with room to spare.
  void trim() const;

  std::filesystem::path folder_;
  uintmax_t byte_limit_;
  std::atomic<uintmax_t> written_{0};
};

}  // namespace subito
