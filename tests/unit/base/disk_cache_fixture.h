#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <vector>

#include "base/disk_cache.h"
#include "base/os/process.h"

namespace subito {

class DiskCacheTest : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root); }

  std::vector<std::filesystem::path> files() const {
    std::vector<std::filesystem::path> found;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
      if (entry.is_regular_file()) found.push_back(entry.path());
    }
    return found;
  }

  uintmax_t bytes_on_disk() const {
    uintmax_t total = 0;
    for (const std::filesystem::path& file : files()) total += std::filesystem::file_size(file);
    return total;
  }

  /// The file system's clock may be too coarse to tell two uses apart.
  void let_time_pass() const {
    for (const std::filesystem::path& file : files()) {
      std::filesystem::last_write_time(
          file, std::filesystem::last_write_time(file) - std::chrono::minutes(1));
    }
  }

  const std::filesystem::path root =
      std::filesystem::path(testing::TempDir()) / ("subito_cache_" + std::to_string(process_id()));
};

}  // namespace subito
