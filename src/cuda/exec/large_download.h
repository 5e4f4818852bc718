#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "cuda/driver/memory.h"

namespace subito::cuda {

/// Copies from the GPU to pageable memory through the pinned `ring`, and waits for it. The caller
/// keeps the GPU's copies going, while the other `copiers` empty each part as it lands. `events`
/// grows to one for each part of the ring.
void download_through(std::span<std::byte> ring, std::span<std::byte> to, CUdeviceptr from,
                      CUstream stream, std::vector<Event>& events, ThreadPool& copiers);

}  // namespace subito::cuda
