#include "base/os/pages.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>

#include "base/snapshot.h"
#include "subito/error.h"

namespace subito {
namespace {

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

TEST(Pages, AreAlignedAndWritableAtAnySize) {
  for (const int64_t bytes : {0, 100, (2 << 20) + 1}) {
    const std::shared_ptr<std::byte> block = allocate_pages(bytes);
    std::fill_n(block.get(), bytes, std::byte{1});
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block.get()) % 64, 0);
  }
  EXPECT_THROW(allocate_pages(int64_t{1} << 62), Error);
}

TEST(Pages, ACacheReusesOnlyFreedBlocksThatFit) {
  auto cache = std::make_unique<PageCache>();
  auto first = cache->allocate(3 << 20);
  const std::byte* address = first.get();
  *first = std::byte{7};
  const auto second = cache->allocate(3 << 20);
  EXPECT_NE(second.get(), address);
  first.reset();
  EXPECT_NE(cache->allocate(7 << 20).get(), address);
  const auto again = cache->allocate(3 << 20);
  cache.reset();
  ASSERT_EQ(again.get(), address);
  EXPECT_EQ(*again, std::byte{7});
}

TEST(Pages, EvictionFreesAMappedFileAndChangesNoByte) {
  const std::string text(16 << 20, 'x');
  const std::string path = testing::TempDir() + "evicted-" + std::to_string(getpid());
  std::ofstream(path) << text;
  const SharedBytes file = snapshot_of_file(path);
  std::filesystem::remove(path);
  ASSERT_TRUE(file.view == text);

  const int64_t before = resident_bytes();
  evict_if_mapped(text.data(), text.size());
  evict_if_mapped(file.view.data() + 3, file.view.size() - 3);
  EXPECT_LT(resident_bytes(), before - (8 << 20));
  EXPECT_TRUE(file.view == text);
  EXPECT_EQ(text.find_first_not_of('x'), std::string::npos);
}

}  // namespace
}  // namespace subito
