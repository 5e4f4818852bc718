#include "base/arena.h"

#include <memory>

#include "base/pages.h"

namespace subito {
namespace {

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

}  // namespace subito
