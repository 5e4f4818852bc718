#include "base/arena.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace subito {
namespace {

TEST(HostArena, KeepsEntriesApartInSmallAndLargeBlocks) {
  HostArena arena;
  std::vector<std::pmr::vector<int64_t>> entries;
  for (int64_t length = 1; length < 2'000'000; length = 2 * length + 1) {
    const std::pmr::vector<char> odd(3, &arena);
    entries.emplace_back(length, length, &arena);
  }
  for (const auto& entry : entries) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(entry.data()) % alignof(int64_t), 0);
    EXPECT_EQ(std::ranges::count(entry, std::ssize(entry)), std::ssize(entry));
  }
}

TEST(ArenaMap, OutlivesItsErasuresAndRehashes) {
  constexpr int kKeys = 200'000;
  ArenaMap<int, int> map;
  for (int key = 0; key < kKeys; ++key) {
    map[key] = -key;
    if (key % 2 == 1) map.erase(key - 1);
  }
  EXPECT_EQ(map.size(), kKeys / 2);
  for (int key = 1; key < kKeys; key += 2) ASSERT_EQ(map.at(key), -key);
}

}  // namespace
}  // namespace subito
