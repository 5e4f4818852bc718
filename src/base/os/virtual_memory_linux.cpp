#include <sys/mman.h>

#include "base/os/virtual_memory.h"

namespace subito {

std::shared_ptr<std::byte> map_pages(size_t bytes) {
  const size_t mapped = bytes + kHugePage;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return nullptr;
  void* block = base;
  size_t room = mapped;
  std::align(kHugePage, bytes, block, room);
  // The ragged end keeps small pages, so no more memory is resident than was asked for.
  madvise(block, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(block), [base, mapped](std::byte*) { munmap(base, mapped); }};
}

}  // namespace subito
