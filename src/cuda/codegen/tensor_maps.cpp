#include "cuda/codegen/tensor_maps.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "cuda/driver/driver.h"

namespace subito::cuda {
namespace {

/// A tensor's axes, innermost first. The first has stride 1.
class MapAxes {
 public:
  MapAxes(DType dtype, int64_t depth) : element_(static_cast<int64_t>(element_size(dtype))) {
    sizes_[0] = checked_int(depth);
  }

  /// An axis that stands still is described as one element, and the kernel asks only for that.
  void add(int64_t size, int64_t pitch) {
    const bool moves = size > 1 && pitch != 0;
    strides_[rank_ - 1] = moves ? pitch * element_ : 16;
    sizes_[rank_++] = moves ? checked_int(size) : 1;
  }

  cuuint32_t rank() const { return rank_; }
  const cuuint64_t* sizes() const { return sizes_.data(); }
  const cuuint64_t* strides() const { return strides_.data(); }

 private:
  int64_t element_;
  cuuint32_t rank_ = 1;
  std::array<cuuint64_t, 5> sizes_{};
  std::array<cuuint64_t, 4> strides_{};
};

/// As TF32, the copy rounds float32 to nearest, where wgmma alone would cut it off.
CUtensorMapDataType data_type(DType dtype) {
  if (element_size(dtype) == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  if (dtype == DType::Float32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  return dtype == DType::Float16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
}

void* first_element(const Gemm& gemm, const Gemm::Operand& operand, const Bindings& bindings) {
  return bindings.pointer(
      operand.buffer, bindings(operand.offset) * static_cast<int64_t>(element_size(gemm.dtype)));
}

CUtensorMapSwizzle swizzle_for(int64_t row_bytes) {
  return static_cast<CUtensorMapSwizzle>(CU_TENSOR_MAP_SWIZZLE_32B + row_bytes / 64);
}

/// `box` has the tile's size along each axis after the first.
TensorMap map_boxes(DType dtype, void* data, const MapAxes& axes, std::array<int, 4> box,
                    int64_t row_bytes = kStageBytes) {
  std::array<cuuint32_t, 5> sizes{static_cast<cuuint32_t>(row_bytes / element_size(dtype))};
  std::ranges::copy(box, sizes.begin() + 1);
  constexpr std::array<cuuint32_t, 5> kSteps{1, 1, 1, 1, 1};
  CUtensorMap map;
  SUBITO_CUDA(cuTensorMapEncodeTiled, &map, data_type(dtype), axes.rank(), data, axes.sizes(),
              axes.strides(), sizes.data(), kSteps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
              swizzle_for(row_bytes), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return std::bit_cast<TensorMap>(map);
}

TensorMap map_rows(const Gemm& gemm, const Gemm::Operand& operand, const ir::Dim& rows,
                   const Bindings& bindings, int tile_rows) {
  MapAxes axes(gemm.dtype, bindings(operand.depth));
  axes.add(bindings(rows), bindings(operand.pitch));
  for (const int i : {1, 0}) axes.add(bindings(gemm.batch[i]), bindings(operand.batch_pitch[i]));
  return map_boxes(gemm.dtype, first_element(gemm, operand, bindings), axes, {tile_rows, 1, 1});
}

TensorMap map_windows(const Gemm& gemm, const Bindings& bindings, int tile_rows) {
  const Gemm::Operand& a = gemm.a;
  MapAxes axes(gemm.dtype,
               bindings(gemm.batch[1] == 1 ? a.depth : gemm.batch[1] * a.batch_pitch[1]));
  std::array<int, 3> lower{};
  std::array<int, 3> upper{};
  std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  for (size_t i = 0; i < gemm.axes.size(); ++i) {
    const Gemm::Axis& axis = gemm.axes[gemm.axes.size() - 1 - i];
    const int64_t size = bindings(axis.size);
    axes.add(size, bindings(axis.pitch));
    lower[i] = checked_int(bindings(axis.first));
    upper[i] = checked_int(lower[i] + (bindings(axis.positions) - 1) * axis.stride - (size - 1));
    steps[i + 1] = axis.stride;
  }
  axes.add(bindings(gemm.images), bindings(a.pitch));
  CUtensorMap map;
  SUBITO_CUDA(cuTensorMapEncodeIm2col, &map, data_type(gemm.dtype), axes.rank(),
              first_element(gemm, a, bindings), axes.sizes(), axes.strides(), lower.data(),
              upper.data(), gemm.chunk_bytes / element_size(gemm.dtype), tile_rows, steps.data(),
              CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_for(gemm.chunk_bytes),
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return std::bit_cast<TensorMap>(map);
}

}  // namespace

TensorMap map_a(const Gemm& gemm, const Bindings& bindings, int tile_rows) {
  return gemm.axes.empty() ? map_rows(gemm, gemm.a, gemm.m, bindings, tile_rows)
                           : map_windows(gemm, bindings, tile_rows);
}

TensorMap map_b(const Gemm& gemm, const Bindings& bindings, int tile_columns) {
  return map_rows(gemm, gemm.b, gemm.n, bindings, tile_columns);
}

TensorMap map_halo(const Gemm& gemm, const Bindings& bindings, const HaloLayout& halo) {
  MapAxes axes(gemm.dtype, bindings(gemm.a.depth));
  for (const Gemm::Axis& axis : gemm.axes | std::views::reverse) {
    axes.add(bindings(axis.size), bindings(axis.pitch));
  }
  if (gemm.axes.size() == 1) axes.add(1, 0);
  axes.add(bindings(gemm.images), bindings(gemm.a.pitch));
  return map_boxes(gemm.dtype, first_element(gemm, gemm.a, bindings), axes,
                   {halo.width, halo.height, 1}, gemm.chunk_bytes);
}

// Row 8j + 2t + e of a group in shared memory is row t * run + 2j + e of that group of B.
TensorMap map_interleaved_b(const Gemm& gemm, const Bindings& bindings, int tile_columns,
                            int64_t box_bytes) {
  const int64_t pitch = bindings(gemm.b.pitch);
  const int run = lane_columns(gemm.width);
  const int group = 4 * run;
  MapAxes axes(gemm.dtype, bindings(gemm.b.depth));
  axes.add(2, pitch);
  axes.add(4, pitch * run);
  axes.add(run / 2, pitch * 2);
  axes.add(bindings(ceil_div(gemm.n, group)), pitch * group);
  return map_boxes(gemm.dtype, first_element(gemm, gemm.b, bindings), axes,
                   {2, 4, run / 2, tile_columns / group}, box_bytes);
}

TensorMap map_head(const AttentionProblem::Operand& operand, DType dtype,
                   const std::vector<int64_t>& shape, int tile_rows) {
  MapAxes axes(dtype, shape[3]);
  axes.add(shape[2], operand.row_pitch);
  axes.add(shape[1], operand.head_pitch);
  axes.add(shape[0], operand.batch_pitch);
  // NOLINTNEXTLINE(*-const-cast): the driver's parameter lacks the const.
  return map_boxes(dtype, const_cast<void*>(operand.data), axes, {tile_rows, 1, 1});
}

bool tma_can_gather(const std::vector<Gemm::Axis>& axes) {
  // The spatial axes share 16 bits for each corner, and for a tap's offset.
  const int64_t range = int64_t{1} << (16 / axes.size());
  const auto in_range = [&](const ir::Dim& corner) {
    return provably_at_most(-range / 2, corner) && provably_at_most(corner, range / 2 - 1);
  };
  return std::ranges::all_of(axes, [&](const Gemm::Axis& axis) {
    return axis.stride <= 8 && (axis.taps - 1) * axis.dilation < range && in_range(axis.first) &&
           in_range(axis.last());
  });
}

}  // namespace subito::cuda
