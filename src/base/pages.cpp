#include "base/pages.h"

#include <sys/mman.h>

#include <new>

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

}  // namespace subito
