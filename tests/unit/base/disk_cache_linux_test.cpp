#include <unistd.h>

#include <cstdlib>

#include "base/disk_cache_fixture.h"

namespace subito {
namespace {

namespace fs = std::filesystem;

TEST_F(DiskCacheTest, AReadOnlyFolderIsStillRead) {
  DiskCache(root).write("old", "bytes");
  const fs::path folder = files().at(0).parent_path();
  fs::permissions(folder, fs::perms::owner_read | fs::perms::owner_exec);
  const bool is_writable = access(folder.c_str(), W_OK) == 0;  // As it is for root.
  DiskCache cache(root);
  cache.write("new", "bytes");
  EXPECT_EQ(cache.read("old"), "bytes");
  EXPECT_EQ(cache.read("new").has_value(), is_writable);
  fs::permissions(folder, fs::perms::owner_all);
}

TEST_F(DiskCacheTest, WhatAnotherUserCouldHaveWrittenIsAMiss) {
  DiskCache cache(root);
  cache.write("key", "bytes");
  const fs::path file = files().at(0);
  for (const fs::path& path : {file, file.parent_path()}) {
    EXPECT_EQ(fs::status(path).permissions() & ~fs::perms::owner_all, fs::perms::none);
    fs::permissions(path, fs::perms::group_write, fs::perm_options::add);
    EXPECT_EQ(cache.read("key"), std::nullopt) << path;
    fs::permissions(path, fs::perms::group_write, fs::perm_options::remove);
  }
  for (const fs::path& path : {file, file.parent_path(), root}) {
    if (chown(path.c_str(), geteuid() + 1, -1) != 0) break;  // Only root can.
    EXPECT_EQ(cache.read("key"), std::nullopt) << path;
    ASSERT_EQ(chown(path.c_str(), geteuid(), -1), 0);
  }
  EXPECT_EQ(cache.read("key"), "bytes");
}

TEST_F(DiskCacheTest, TheEnvironmentNamesTheDefaultFolder) {
  // In a child process, which leaves this one's environment alone.
  const auto write_to_each = [&] {
    unsetenv("SUBITO_CACHE_DIR");
    unsetenv("XDG_CACHE_HOME");
    for (const char* variable : {"HOME", "XDG_CACHE_HOME", "SUBITO_CACHE_DIR"}) {
      setenv(variable, (root / variable).c_str(), 1);
      DiskCache("").write("key", variable);
    }
    std::_Exit(0);
  };
  EXPECT_EXIT(write_to_each(), testing::ExitedWithCode(0), "");
  EXPECT_EQ(DiskCache(root / "HOME/.cache/subito").read("key"), "HOME");
  EXPECT_EQ(DiskCache(root / "XDG_CACHE_HOME/subito").read("key"), "XDG_CACHE_HOME");
  EXPECT_EQ(DiskCache(root / "SUBITO_CACHE_DIR").read("key"), "SUBITO_CACHE_DIR");
}

}  // namespace
}  // namespace subito
