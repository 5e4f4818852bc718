#include "base/arena.h"

#include <memory>

#include "base/os/pages.h"

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define SUBITO_CLANG_ASAN
#endif
#endif

namespace subito {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(SUBITO_CLANG_ASAN)
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

/// A large block keeps its owner in front of it. Small ones come from the ordinary heap, which
/// aligned requests would fragment.
class PageResource final : public std::pmr::memory_resource {
  using Owner = std::shared_ptr<std::byte>;
  static constexpr size_t kHeaderBytes = 64;
  static constexpr size_t kLargeBytes = size_t{2} << 20;

  void* do_allocate(size_t bytes, size_t /*alignment*/) override {
    if (bytes < kLargeBytes) return operator new(bytes);
    Owner pages = allocate_pages(static_cast<int64_t>(kHeaderBytes + bytes));
    std::byte* start = pages.get();
    new (start) Owner(std::move(pages));
    return start + kHeaderBytes;
  }

  void do_deallocate(void* block, size_t bytes, size_t /*alignment*/) override {
    if (bytes < kLargeBytes) return operator delete(block);
    auto* header = reinterpret_cast<Owner*>(static_cast<std::byte*>(block) - kHeaderBytes);
    const Owner pages = std::move(*header);
  }

  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

/// Never destroyed, since a session may be closed while the process exits.
PageResource* pages() {
  static auto* const resource = new PageResource;
  return resource;
}

}  // namespace

HostArena::HostArena() : monotonic_buffer_resource(pages()) {}

void* HostArena::do_allocate(size_t bytes, size_t alignment) {
  if (kSanitized) return operator new(bytes);
  return monotonic_buffer_resource::do_allocate(bytes, alignment);
}

void HostArena::do_deallocate(void* entry, size_t /*bytes*/, size_t /*alignment*/) {
  if (kSanitized) operator delete(entry);
}

}  // namespace subito
