#include "subito/cast.h"

#include "base/dtype.h"
#include "base/error.h"

namespace subito {

Tensor cast(const Tensor& tensor, DType dtype) {
  if (tensor.device() != Device::cpu() || tensor.dtype() == DType::String ||
      dtype == DType::String) {
    fail(ErrorCode::InvalidArgument, "cannot cast {} on {} to {}: only numbers on the host can be",
         to_string(tensor.dtype()), to_string(tensor.device()), to_string(dtype));
  }
  if (is_integer(tensor.dtype()) && is_integer(dtype)) {
    return make_tensor(dtype, tensor.shape(), to_ints(tensor));
  }
  return make_tensor(dtype, tensor.shape(), to_doubles(tensor));
}

}  // namespace subito
