#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace subito {

/// Uninitialised host memory, aligned to a cache line. A large block asks for huge pages, which
/// take far fewer faults to fill and TLB entries to read. Throws `OutOfMemory`.
std::shared_ptr<std::byte> allocate_pages(int64_t bytes);

}  // namespace subito
