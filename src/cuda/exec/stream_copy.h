#pragma once

#include <cstddef>

namespace subito::cuda {

/// `memcpy` with non-temporal stores, for memory that the GPU will read: it would otherwise have
/// to fetch each line from this core's cache. `to` is aligned to a cache line.
void stream_copy(std::byte* to, const std::byte* from, size_t bytes);

}  // namespace subito::cuda
