#include "base/paged_tensor.h"

#include "base/checked.h"
#include "base/dtype.h"

namespace subito {

Tensor paged_tensor(DType dtype, std::vector<int64_t> shape, PageCache* cache) {
  if (dtype == DType::String) return {dtype, std::move(shape)};
  const int64_t bytes =
      checked_mul(checked_product(shape), static_cast<int64_t>(element_size(dtype)));
  const std::shared_ptr<std::byte> memory =
      cache != nullptr ? cache->allocate(bytes) : allocate_pages(bytes);
  return Tensor::wrap(dtype, std::move(shape), memory.get(), Device::cpu(), memory);
}

}  // namespace subito
