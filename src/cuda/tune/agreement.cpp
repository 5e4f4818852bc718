#include "cuda/tune/agreement.h"

#include <fmt/core.h>

#include <cmath>

#include "base/dtype.h"
#include "cuda/codegen/kernel.h"

namespace subito::cuda {

double tolerance_of(DType dtype, bool as_tf32) {
  if (const std::optional<FloatFormat> format = float_format(dtype)) {
    return std::ldexp(1.0, -format->mantissa_bits);
  }
  if (dtype == DType::Float32) return as_tf32 ? tolerance_of(DType::Float16) : 1e-5;
  return dtype == DType::Float64 ? 1e-13 : 0;
}

bool agrees(const Comparison& comparison, double tolerance) {
  constexpr double kWorstOverTypical = 4;
  return comparison.mismatches == 0 &&
         comparison.squared_difference <= tolerance * tolerance * comparison.squared_size &&
         comparison.largest_difference <= kWorstOverTypical * tolerance * comparison.largest_size;
}

std::string comparison_source(DType dtype) {
  return fmt::format(R"(#include "cuda/kernels/compare.cuh"
using namespace subito::cuda;
struct Arguments {{ const {0}* x; const {0}* y; i64 count; Comparison* total; }};
extern "C" __global__ void run(Arguments a) {{ compare(a.x, a.y, a.count, a.total); }}
)",
                     memory_type(dtype));
}

}  // namespace subito::cuda
