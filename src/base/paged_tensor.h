#pragma once

#include "base/os/pages.h"
#include "subito/tensor.h"

namespace subito {

/// An uninitialised host tensor from `allocate_pages`, or from `cache`. Strings are on the heap.
Tensor paged_tensor(DType dtype, std::vector<int64_t> shape, PageCache* cache = nullptr);

}  // namespace subito
