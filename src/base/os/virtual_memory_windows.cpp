#include "base/os/virtual_memory.h"
#include "base/os/win32.h"

namespace subito {

std::shared_ptr<std::byte> map_pages(size_t bytes) {
  void* block = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (block == nullptr) return nullptr;
  return {static_cast<std::byte*>(block), [](std::byte* it) { VirtualFree(it, 0, MEM_RELEASE); }};
}

}  // namespace subito
