#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace subito {

/// Uninitialised host memory, aligned to a cache line. A large block asks for huge pages, which
/// take far fewer faults to fill and TLB entries to read. Throws `OutOfMemory`.
std::shared_ptr<std::byte> allocate_pages(int64_t bytes);

/// `allocate_pages`, keeping the last few large blocks that were freed: fresh pages cost more to
/// fault in than most steps take to fill them. Blocks may outlive it, and any thread may free them.
class PageCache {
 public:
  PageCache();
  std::shared_ptr<std::byte> allocate(int64_t bytes);

 private:
  struct Block;
  class FreeList;
  // Apart, so that smaller blocks do not push out the huge ones.
  std::shared_ptr<FreeList> smaller_;
  std::shared_ptr<FreeList> huge_;
};

}  // namespace subito
