#include "base/os/pages.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <new>
#include <utility>

#include "base/error.h"

namespace subito {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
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
  const size_t mapped = size + kHugePage;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) fail_to_allocate(size);
  void* block = base;
  size_t room = mapped;
  std::align(kHugePage, size, block, room);
  // The ragged end keeps small pages, so no more memory is resident than was asked for.
  madvise(block, size / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(block), [base, mapped](std::byte*) { munmap(base, mapped); }};
}

struct PageCache::Block {
  std::shared_ptr<std::byte> memory;
  int64_t bytes = 0;
};

/// It never waits for its lock, which a forked child might find held for ever.
class PageCache::FreeList {
 public:
  static constexpr int64_t kLargestBlock = 64 << 20;

  Block take(int64_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return {};
    const auto fits = [&](const Block& block) {
      return block.bytes >= bytes && block.bytes <= 2 * bytes;
    };
    auto* found = std::ranges::find_if(blocks_, fits);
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
  std::array<Block, 4> blocks_;  ///< The one freed last comes first.
};

PageCache::PageCache() : free_list_(std::make_shared<FreeList>()) {}

std::shared_ptr<std::byte> PageCache::allocate(int64_t bytes) {
  if (bytes < static_cast<int64_t>(kHugePage) || bytes > FreeList::kLargestBlock)
    return allocate_pages(bytes);
  Block block = free_list_->take(bytes);
  if (block.memory == nullptr) block = {allocate_pages(bytes), bytes};
  std::byte* data = block.memory.get();
  return {data, [block = std::move(block), home = std::weak_ptr(free_list_)](std::byte*) mutable {
            Block freed = std::move(block);
            if (const auto list = home.lock()) list->put(std::move(freed));
          }};
}

}  // namespace subito
