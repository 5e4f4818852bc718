// wgmma names each of its registers, so the functions that issue it are generated.
#pragma once

#include <string>

#include "base/dtype.h"

namespace subito::cuda {

/// `wgmma(sums, a, b)`: sums (64 x columns) += a (64 x 32 bytes) b (columns x 32 bytes). With a
/// further argument of 0, it is = and not +=.
std::string wgmma_function(DType dtype, int columns);

/// The overload whose `a` is four registers, and whose `b` is 16 x columns. For 16-bit types.
std::string wgmma_from_registers(DType dtype, int columns);

}  // namespace subito::cuda
