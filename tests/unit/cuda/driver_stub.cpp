// Takes the place of cuda/driver/driver.cpp in this program, which the linker then leaves out.
// Binding a product for Hopper asks the driver only for tensor maps, so those are checked against
// the limits that cuda.h documents, and no GPU is needed.
#include <gtest/gtest.h>

#include "base/error.h"
#include "cuda/driver/driver.h"

namespace subito::cuda {
namespace {

void expect_within(int64_t value, int64_t low, int64_t high, const char* what) {
  EXPECT_TRUE(low <= value && value <= high) << what << " is " << value;
}

void check_tensor(cuuint32_t rank, void* address, const cuuint64_t* sizes,
                  const cuuint64_t* strides, const cuuint32_t* steps) {
  EXPECT_EQ(reinterpret_cast<uintptr_t>(address) % 16, 0);
  for (cuuint32_t axis = 0; axis < rank; ++axis) {
    expect_within(static_cast<int64_t>(sizes[axis]), 1, int64_t{1} << 32, "a size");
    expect_within(steps[axis], 1, 8, "an element stride");
    if (axis == 0) continue;
    expect_within(static_cast<int64_t>(strides[axis - 1]), 0, (int64_t{1} << 40) - 1, "a stride");
    EXPECT_EQ(strides[axis - 1] % 16, 0);
  }
}

void check_row(CUtensorMapDataType type, int64_t elements, CUtensorMapSwizzle swizzle) {
  const bool is_narrow =
      type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16 || type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  const int64_t bytes = elements * (is_narrow ? 2 : 4);
  EXPECT_EQ(bytes % 16, 0);
  if (swizzle != CU_TENSOR_MAP_SWIZZLE_NONE) expect_within(bytes, 1, 16 << swizzle, "a row");
}

CUresult encode_tiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                      const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                      const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                      CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  expect_within(rank, 1, 5, "the rank");
  check_tensor(rank, address, sizes, strides, steps);
  for (cuuint32_t axis = 0; axis < rank; ++axis) expect_within(box[axis], 1, 256, "a box");
  check_row(type, box[0], swizzle);
  *map = {};
  return CUDA_SUCCESS;
}

CUresult encode_im2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
                       const cuuint64_t* sizes, const cuuint64_t* strides, const int* lower,
                       const int* upper, cuuint32_t channels, cuuint32_t pixels,
                       const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                       CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  expect_within(rank, 3, 5, "the rank");
  check_tensor(rank, address, sizes, strides, steps);
  const int reach = 1 << (16 / (rank - 2) - 1);
  for (cuuint32_t axis = 0; axis + 2 < rank; ++axis) {
    expect_within(lower[axis], -reach, reach - 1, "a lower corner");
    expect_within(upper[axis], -reach, reach - 1, "an upper corner");
    EXPECT_GT(static_cast<int64_t>(sizes[axis + 1]) + upper[axis], lower[axis]) << "no pixels";
  }
  expect_within(channels, 1, 256, "the number of channels");
  expect_within(pixels, 1, 1024, "the number of pixels");
  check_row(type, channels, swizzle);
  *map = {};
  return CUDA_SUCCESS;
}

}  // namespace

const Driver& driver() {
  static const Driver stub = [] {
    Driver functions;
    functions.cuTensorMapEncodeTiled = encode_tiled;
    functions.cuTensorMapEncodeIm2col = encode_im2col;
    functions.version = 13000;
    return functions;
  }();
  return stub;
}

void fail_driver_call(CUresult /*result*/, const char* call) {
  fail(ErrorCode::DeviceFailure, "{} failed", call);
}

}  // namespace subito::cuda
