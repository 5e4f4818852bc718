#pragma once

#include "subito/export.h"
#include "subito/tensor.h"

namespace subito {

/// A copy of a numeric host tensor in another dtype: the way to fill or read the types that C++
/// lacks, such as float16. It is written for convenience, not for speed.
SUBITO_API Tensor cast(const Tensor& tensor, DType dtype);

}  // namespace subito
