#include "base/os/pages.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "subito/error.h"

namespace subito {
namespace {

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

TEST(Pages, SmallerBlocksAreReusedAndLeaveTheHugeOnesAlone) {
  PageCache cache;
  for (const int64_t bytes : {3 << 20, 200'000}) *cache.allocate(bytes) = std::byte{7};
  EXPECT_EQ(*cache.allocate(200'000), std::byte{7});
  std::vector<std::shared_ptr<std::byte>> many(20);
  for (auto& block : many) block = cache.allocate(200'000);
  many.clear();
  EXPECT_EQ(*cache.allocate(3 << 20), std::byte{7});
}

}  // namespace
}  // namespace subito
