#include "base/disk_cache.h"

#include <gtest/gtest.h>

#include <fstream>
#include <functional>
#include <thread>
#include <vector>

#include "base/disk_cache_fixture.h"

namespace subito {
namespace {

namespace fs = std::filesystem;

TEST(Fingerprint, IsXxh3) { EXPECT_EQ(fingerprint(""), "99aa06d3014798d86001c324468d497f"); }

TEST_F(DiskCacheTest, KeepsAnyBytesUnderAnyKey) {
  const std::string binary("\0\r\n\xff", 4);
  DiskCache cache(root / "not" / "yet" / "made");
  EXPECT_EQ(cache.read("../a/key"), std::nullopt);
  cache.write("../a/key", "old");
  cache.write("../a/key", binary);
  cache.write(std::string(10000, 'k'), "");

  const DiskCache later(root / "not" / "yet" / "made");
  EXPECT_EQ(later.read("../a/key"), binary);
  EXPECT_EQ(later.read(std::string(10000, 'k')), "");
  EXPECT_EQ(files().size(), 2);
}

TEST_F(DiskCacheTest, ADamagedEntryIsAMissUntilItIsWrittenAgain) {
  const std::function<void(const fs::path&)> damages[] = {
      [](const fs::path& file) { fs::resize_file(file, 0); },
      [](const fs::path& file) { fs::resize_file(file, 10); },
      [](const fs::path& file) { fs::resize_file(file, fs::file_size(file) - 1); },
      [](const fs::path& file) { fs::resize_file(file, fs::file_size(file) + 1); },
      [](const fs::path& file) { std::fstream(file).seekp(-2, std::ios::end).put('!'); }};
  DiskCache cache(root);
  for (const auto& damage : damages) {
    cache.write("key", "a kernel");
    ASSERT_EQ(cache.read("key"), "a kernel");
    damage(files().at(0));
    EXPECT_EQ(cache.read("key"), std::nullopt);
  }
}

TEST_F(DiskCacheTest, AFolderThatCannotBeMadeDropsWrites) {
  fs::create_directories(root);
  std::ofstream(root / "file").put('x');
  DiskCache cache(root / "file" / "cache");
  cache.write("key", "bytes");
  EXPECT_EQ(cache.read("key"), std::nullopt);
}

TEST_F(DiskCacheTest, SurvivesItsFolderBeingRemoved) {
  DiskCache cache(root);
  cache.write("key", "first");
  fs::remove_all(root);
  EXPECT_EQ(cache.read("key"), std::nullopt);
  cache.write("key", "second");
  EXPECT_EQ(cache.read("key"), "second");
}

TEST_F(DiskCacheTest, StaysWithinItsLimitAndKeepsWhatIsUsed) {
  constexpr uintmax_t kLimit = 2000;
  for (const size_t size : {4, 150}) {
    fs::remove_all(root);
    DiskCache cache(root, kLimit);
    cache.write("used", "bytes");
    for (int key = 0; key < 120; ++key) {
      let_time_pass();
      ASSERT_EQ(cache.read("used"), "bytes");
      cache.write(std::to_string(key), std::string(size, 'x'));
      ASSERT_LE(bytes_on_disk(), kLimit) << "after " << key << " entries of " << size;
    }
    EXPECT_EQ(cache.read("0"), std::nullopt);
    EXPECT_NE(cache.read("119"), std::nullopt);
  }
}

TEST_F(DiskCacheTest, RemovesOnlyWhatItWrote) {
  DiskCache cache(root, 200);
  cache.write("first", "bytes");
  const fs::path folder = files().at(0).parent_path();
  fs::create_directory(root / "v1");
  const fs::path others[] = {root / "model.onnx", root / "v1" / "model.onnx", folder / "notes"};
  for (const fs::path& other : others) std::ofstream(other) << std::string(1000, 'x');
  let_time_pass();
  for (int key = 0; key < 20; ++key) cache.write(std::to_string(key), "bytes");
  EXPECT_EQ(cache.read("first"), std::nullopt);
  for (const fs::path& other : others) EXPECT_TRUE(fs::exists(other)) << other;
}

TEST_F(DiskCacheTest, AnEntryUnderAnotherNameIsAMiss) {
  DiskCache cache(root);
  cache.write("key", "bytes");
  fs::rename(files().at(0), files().at(0).replace_filename(fingerprint("other")));
  EXPECT_EQ(cache.read("other"), std::nullopt);
}

TEST_F(DiskCacheTest, WritersOfOneKeyNeverLeaveAMixture) {
  constexpr size_t kSize = 20000;
  std::vector<std::jthread> writers;
  for (const char letter : {'a', 'b', 'c'}) {
    writers.emplace_back([&, letter] {
      DiskCache cache(root);
      for (int round = 0; round < 50; ++round) {
        cache.write("key", std::string(kSize, letter));
        const std::string read = cache.read("key").value_or("missing");
        ASSERT_EQ(read, std::string(kSize, read[0]));
      }
    });
  }
  writers.clear();
  EXPECT_EQ(files().size(), 1);
}

}  // namespace
}  // namespace subito
