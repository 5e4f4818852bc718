#include "base/os/pages.h"

#include <algorithm>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/os/virtual_memory.h"

namespace subito {
namespace {

constexpr std::align_val_t kCacheLine{64};

[[noreturn]] void fail_to_allocate(size_t bytes) {
  fail(ErrorCode::OutOfMemory, "out of host memory for a block of {} bytes", bytes);
}

}  // namespace

std::shared_ptr<std::byte> allocate_pages(int64_t bytes) {
  const auto size = static_cast<size_t>(bytes);
  if (size < kHugePage) {
    auto* block = static_cast<std::byte*>(operator new(size, kCacheLine, std::nothrow));
    if (block == nullptr) fail_to_allocate(size);
    return {block, [](std::byte* memory) { operator delete(memory, kCacheLine); }};
  }
  std::shared_ptr<std::byte> block = map_pages(size);
  if (block == nullptr) fail_to_allocate(size);
  return block;
}

struct PageCache::Block {
  std::shared_ptr<std::byte> memory;
  int64_t bytes = 0;
};

/// It never waits for its lock, which a forked child might find held for ever.
class PageCache::FreeList {
 public:
  static constexpr int64_t kSmallestBlock = 64 << 10;
  static constexpr int64_t kLargestBlock = 64 << 20;

  Block take(int64_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return {};
    const auto fits = [&](const Block& block) {
      return block.bytes >= bytes && block.bytes <= 2 * bytes;
    };
    const auto found = std::ranges::find_if(blocks_, fits);
    if (found == blocks_.end()) return {};
    std::rotate(found, found + 1, blocks_.end());
    return std::exchange(blocks_.back(), {});
  }

  void put(Block block) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    std::shift_right(blocks_.begin(), blocks_.end(), 1);
    blocks_[0] = std::move(block);
  }

 private:
  std::mutex mutex_;
  std::vector<Block> blocks_ = std::vector<Block>(4);  ///< The one freed last comes first.
};

PageCache::PageCache()
    : smaller_(std::make_shared<FreeList>()), huge_(std::make_shared<FreeList>()) {}

std::shared_ptr<std::byte> PageCache::allocate(int64_t bytes) {
  if (bytes < FreeList::kSmallestBlock || bytes > FreeList::kLargestBlock)
    return allocate_pages(bytes);
  const auto& free_list = std::cmp_less(bytes, kHugePage) ? smaller_ : huge_;
  Block block = free_list->take(bytes);
  if (block.memory == nullptr) block = {allocate_pages(bytes), bytes};
  std::byte* data = block.memory.get();
  return {data, [block = std::move(block), home = std::weak_ptr(free_list)](std::byte*) mutable {
            Block freed = std::move(block);
            if (const auto list = home.lock()) list->put(std::move(freed));
          }};
}

}  // namespace subito
