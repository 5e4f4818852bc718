#include "base/lru.h"

#include <gtest/gtest.h>

#include <memory>
#include <string>

namespace subito {
namespace {

TEST(Lru, DropsTheEntryUsedLongestAgo) {
  Lru<std::string, int> lru(2);
  const int* first = &lru.insert("first", 1);
  lru.insert("second", 2);
  EXPECT_EQ(lru.find("first"), first);
  lru.insert("third", 3);
  EXPECT_EQ(lru.find("second"), nullptr);
  EXPECT_EQ(lru.find("first"), first);
  EXPECT_EQ(*first, 1);

  lru.insert("second", 4);
  EXPECT_EQ(lru.find("third"), nullptr);
  ASSERT_NE(lru.find("second"), nullptr);
  EXPECT_EQ(*lru.find("second"), 4);
}

TEST(Lru, ReleasesWhatItDrops) {
  const auto shared = std::make_shared<int>();
  Lru<int, std::shared_ptr<int>> lru(3);
  for (int key = 0; key < 10; ++key) lru.insert(key, shared);
  EXPECT_EQ(shared.use_count(), 1 + 3);
  lru.clear();
  EXPECT_EQ(shared.use_count(), 1);
  EXPECT_EQ(lru.find(9), nullptr);
}

}  // namespace
}  // namespace subito
