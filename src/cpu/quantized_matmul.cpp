// Products with weights that stay packed, where they lie. A task has a few columns. It multiplies
// bytes if the activations may be rounded, and else dequantises its columns for the float kernels.
#include <algorithm>

#include "cpu/compilation.h"
#include "cpu/gemm.h"
#include "cpu/region/region.h"
#include "cpu/simd/quantized_kernels.h"

namespace subito::cpu {
namespace {

constexpr int64_t kSize = sizeof(float);
/// A task's sums go through the epilogue this many rows at a time.
constexpr int64_t kRows = 48;

class QuantizedMatMulLaunch final : public Launch {
 public:
  struct Setup {
    Setup(const ir::Step& step, Compilation& compilation)
        : step(step),
          op(std::get<ir::QuantizedMatMul>(step.anchor)),
          last_dtype(compilation.dtype_of(step.operands.back())),
          epilogue(step.region, compilation.buffers()) {}

    const ir::Step& step;
    const ir::QuantizedMatMul& op;
    DType last_dtype;
    RegionCode epilogue;
    const MicroKernel& gemm = gemm_kernel(DType::Float32);
    const QuantizedKernels& kernels = quantized_kernels();
    bool rounds =
        op.may_round_a && op.bits >= 4 && op.block_size >= 32 && kernels.multiply != nullptr;
  };

  QuantizedMatMulLaunch(const Setup& plan, Symbols symbols, int threads)
      : plan_(plan),
        a_(plan.step.operands[0], DType::Float32, symbols),
        epilogue_(plan.epilogue, symbols, worker_),
        rows_(a_.shape[0]),
        depth_(a_.shape[1]),
        columns_(plan.step.operands[1].shape[0].constant()),
        blocks_(depth_ / plan.op.block_size),
        runs_(ceil_div(depth_, RoundedRun::kLength)),
        packs_(!plan.rounds && !suits_multiply_row(rows_, DType::Float32, kSize, 0)),
        width_(choose_width(threads)),
        packing_(plan.gemm, depth_, width_),
        sums_(worker_.reserve(kRows * width_ * kSize)),
        zero_points_(worker_.reserve(width_ * blocks_ * kSize)) {
    if (plan.rounds) {
      shared_.reserve(checked_mul(rows_ * runs_, sizeof(RoundedRun)));
    } else {
      floats_ = worker_.reserve(width_ * depth_ * kSize);
      packed_ = worker_.reserve(packs_ ? packing_.bytes() : 0);
    }
  }

  void run(const Workspace& workspace) const override {
    const auto elements = static_cast<double>(rows_ * depth_);
    if (plan_.rounds) {
      const QuantizedRows like{plan_.op.bits, plan_.op.block_size, depth_};
      workspace.for_each(rows_, elements, [&](int64_t row, std::byte*) {
        plan_.kernels.round(a(workspace).row<float>(row), like, rounded(workspace, row));
      });
    }
    workspace.for_each(
        ceil_div(columns_, width_), elements * static_cast<double>(columns_) / 4,
        [&](int64_t task, std::byte* scratch) { run_task(workspace, scratch, task * width_); });
  }

 private:
  /// Wide enough to be worth a task, and narrow enough to stay in the cache and to share out.
  int64_t choose_width(int threads) const {
    if (packs_) return 2 * int64_t{plan_.gemm.columns};
    if (!plan_.rounds) return 8;
    return std::clamp<int64_t>(round_up(ceil_div(columns_, int64_t{4} * threads), 8), 16,
                               rows_ > 4 ? 32 : 256);
  }

  Tile a(const Workspace& workspace) const { return {a_.data(workspace), a_.pitches[0], kSize}; }

  RoundedRun* rounded(const Workspace& workspace, int64_t row) const {
    return reinterpret_cast<RoundedRun*>(workspace.shared_scratch) + row * runs_;
  }

  template <class T>
  const T* operand(const Workspace& workspace, size_t index) const {
    return reinterpret_cast<const T*>(workspace.buffers[plan_.step.operands[index].buffer]);
  }

  QuantizedRows weights_from(const Workspace& workspace, std::byte* scratch, int64_t column) const {
    QuantizedRows weights{plan_.op.bits,
                          plan_.op.block_size,
                          depth_,
                          std::min(width_, columns_ - column),
                          operand<uint8_t>(workspace, 1) + column * depth_ * plan_.op.bits / 8,
                          operand<float>(workspace, 2) + column * blocks_};
    if (plan_.last_dtype == DType::UInt8) {
      auto* const widened = reinterpret_cast<float*>(scratch + zero_points_);
      std::copy_n(operand<uint8_t>(workspace, 3) + column * blocks_, weights.count * blocks_,
                  widened);
      weights.zero_points = widened;
    } else if (plan_.step.operands.size() > 3) {
      weights.zero_points = operand<float>(workspace, 3) + column * blocks_;
    }
    return weights;
  }

  void run_task(const Workspace& workspace, std::byte* scratch, int64_t column) const {
    const QuantizedRows weights = weights_from(workspace, scratch, column);
    const Tile sums{scratch + sums_, (plan_.rounds ? weights.count : width_) * kSize, kSize};
    const Tile b{scratch + floats_, kSize, depth_ * kSize};
    if (!plan_.rounds) plan_.kernels.dequantize(weights, reinterpret_cast<float*>(b.data));
    if (packs_) packing_.pack(b, DType::Float32, depth_, weights.count, scratch + packed_);
    for (int64_t first = 0; first < rows_; first += kRows) {
      const int64_t rows = std::min(kRows, rows_ - first);
      if (plan_.rounds) {
        plan_.kernels.multiply(rounded(workspace, first), rows, weights, sums.row<float>(0));
      } else if (packs_) {
        multiply(plan_.gemm,
                 {.rows = rows,
                  .columns = weights.count,
                  .depth = depth_,
                  .b = scratch + packed_,
                  .panel_pitch = packing_.panel_pitch(),
                  .c = sums.data,
                  .c_pitch = sums.row_pitch},
                 a(workspace).from(first));
      } else {
        for (int64_t r = 0; r < rows; ++r) {
          multiply_row(a(workspace).row<float>(r), b, depth_, weights.count, sums.row<float>(r));
        }
      }
      epilogue_.run(workspace, scratch, {first, rows, column, weights.count, sums});
    }
  }

  const Setup& plan_;
  Operand a_;
  Epilogue epilogue_;
  int64_t rows_;
  int64_t depth_;
  int64_t columns_;
  int64_t blocks_;
  int64_t runs_;
  bool packs_;
  int64_t width_;  ///< The columns of a task.
  Packing packing_;
  // Offsets into a worker's scratch.
  int64_t sums_;
  int64_t zero_points_;
  int64_t floats_ = 0;
  int64_t packed_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> compile_quantized_matmul(const ir::Step& step, Compilation& compilation) {
  return std::make_unique<KernelOf<QuantizedMatMulLaunch>>(step, compilation);
}

}  // namespace subito::cpu
