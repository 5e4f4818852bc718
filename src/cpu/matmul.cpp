#include <algorithm>

#include "base/dtype.h"
#include "cpu/compilation.h"
#include "cpu/gemm.h"
#include "cpu/region/region.h"

namespace subito::cpu {
namespace {

/// Maps a flat index over some axes to an offset.
class Indexer {
 public:
  /// Adds an axis inside the others.
  void add(int64_t size, int64_t pitch) {
    if (size == 1) return;
    count_ *= size;
    if (!axes_.empty() && axes_.back().pitch == size * pitch)
      axes_.back() = {axes_.back().size * size, pitch};
    else
      axes_.push_back({size, pitch});
  }

  int64_t count() const { return count_; }

  /// How far the offsets go on evenly from `index`.
  Regularity regularity(int64_t index) const {
    if (axes_.empty()) return {};
    return {axes_.back().size - index % axes_.back().size, axes_.back().pitch};
  }

  int64_t operator()(int64_t index) const {
    int64_t offset = 0;
    for (size_t a = axes_.size(); a > 1; --a) {
      offset += index % axes_[a - 1].size * axes_[a - 1].pitch;
      index /= axes_[a - 1].size;
    }
    return axes_.empty() ? 0 : offset + index * axes_[0].pitch;
  }

 private:
  struct Axis {
    int64_t size;
    int64_t pitch;
  };
  std::vector<Axis> axes_;
  int64_t count_ = 1;
};

/// The right operand without the batch axes along which it is known to repeat. So weights are fixed
/// even under a batch of symbolic size.
ir::Strided without_repeats(ir::Strided b) {
  for (size_t a = 0; a + 2 < b.shape.size(); ++a) {
    if (b.at.strides[a] == 0) b.shape[a] = 1;
  }
  return b;
}

const MicroKernel& choose_kernel(const ir::Strided& b, const Compilation& compilation) {
  const ir::Buffer& buffer = compilation.buffers()[b.buffer];
  if (buffer.dtype == DType::Int8) return byte_kernel();
  return gemm_kernel(register_type(buffer.dtype), b.shape.end()[-2].upper_bound(),
                     b.shape.back().upper_bound());
}

/// The distinct matrices of the right operand, and how they are packed.
struct RightOperand {
  RightOperand(const MicroKernel& kernel, const ir::Strided& strided, DType dtype, Symbols symbols)
      : source(strided, dtype, symbols),
        depth(source.shape.end()[-2]),
        columns(source.shape.back()),
        packing(kernel, depth, columns) {
    for (size_t a = 0; a + 2 < source.shape.size(); ++a)
      matrices.add(source.shape[a], source.pitches[a]);
  }

  int64_t bytes() const { return checked_mul(matrices.count(), packing.bytes()); }

  Tile matrix(const Workspace& workspace, int64_t index) const {
    return {source.data(workspace) + matrices(index), source.pitches.end()[-2],
            source.pitches.back()};
  }

  void pack(const Workspace& workspace, std::byte* to) const {
    // A multiple of every panel. Threads get a part each, unless the source's rows would be short.
    constexpr int64_t kUnit = 64;
    const int64_t width = std::clamp(round_up(ceil_div(columns, workspace.pool->threads()), kUnit),
                                     kUnit, Blocking::kMostColumns);
    const int64_t parts = ceil_div(columns, width);
    workspace.for_each(
        matrices.count() * parts, static_cast<double>(bytes()) / 4, [&](int64_t task, std::byte*) {
          const int64_t column = task % parts * width;
          packing.pack(matrix(workspace, task / parts).from(0, column), source.dtype, depth,
                       std::min(width, columns - column),
                       to + task / parts * packing.bytes() + packing.offset(0, column));
        });
  }

  Operand source;
  int64_t depth;
  int64_t columns;
  Packing packing;
  Indexer matrices;
};

class MatMulLaunch final : public Launch {
 public:
  struct Setup {
    Setup(const ir::Step& step, Compilation& compilation)
        : a(step.operands[0]),
          b(without_repeats(step.operands[1])),
          a_dtype(compilation.dtype_of(a)),
          b_dtype(compilation.dtype_of(b)),
          kernel(choose_kernel(b, compilation)),
          epilogue(step.region, compilation.buffers()) {
      const auto right = [&] { return RightOperand(kernel, b, b_dtype, {}); };
      packed = compilation.pack(
          b, {}, [&] { return right().bytes(); },
          [&](const Workspace& workspace, std::byte* to) { right().pack(workspace, to); });
      if (packed && b_dtype == DType::Int8)
        saturated = SaturatingPairs::find(packed.get(), right().bytes());
    }

    const ir::Strided& a;
    ir::Strided b;
    DType a_dtype;
    DType b_dtype;
    const MicroKernel& kernel;
    RegionCode epilogue;
    Packed packed;
    std::optional<SaturatingPairs> saturated;

    const MicroKernel& fastest() const { return saturated ? *saturating_byte_kernel() : kernel; }
  };

  MatMulLaunch(const Setup& plan, Symbols symbols, int threads)
      : plan_(plan),
        a_(plan.a, plan.a_dtype, symbols),
        b_(plan.kernel, plan.b, plan.b_dtype, symbols),
        epilogue_(plan.epilogue, symbols, worker_) {
    // The inner batch axes along which B repeats only add rows to one product.
    const size_t row_axis = a_.shape.size() - 2;
    size_t batch_axes = row_axis;
    while (batch_axes > 0 && b_.source.shape[batch_axes - 1] == 1) --batch_axes;
    int64_t b_stride = b_.matrices.count();
    for (size_t a = 0; a <= row_axis; ++a) {
      (a < batch_axes ? a_batches_ : a_rows_).add(a_.shape[a], a_.pitches[a]);
      if (a >= batch_axes) continue;
      b_stride /= b_.source.shape[a];
      b_batches_.add(a_.shape[a], b_.source.shape[a] == 1 ? 0 : b_stride);
    }
    blocking_ = {plan.fastest(), a_batches_.count(), a_rows_.count(),
                 b_.depth,       b_.columns,         threads};
    sums_ = worker_.reserve(blocking_.c_bytes);
    if (plan.packed) return;
    packs_ = !suits_multiply_row(a_rows_.count(), plan.b_dtype, b_.source.pitches.end()[-2],
                                 b_.source.pitches.back());
    if (packs_) shared_.reserve(b_.bytes());
  }

  void run(const Workspace& workspace) const override {
    if (packs_) b_.pack(workspace, workspace.shared_scratch);
    const int64_t tasks = a_batches_.count() * blocking_.row_blocks * blocking_.column_blocks;
    workspace.for_each(tasks, blocking_.cycles, [&](int64_t task, std::byte* scratch) {
      Task(*this, workspace, scratch, task).run();
    });
  }

 private:
  /// One block of one product.
  class Task final : BlockRows {
   public:
    Task(const MatMulLaunch& launch, const Workspace& workspace, std::byte* scratch, int64_t index)
        : launch_(launch),
          blocking_(launch.blocking_),
          workspace_(workspace),
          scratch_(scratch),
          batch_(index / blocking_.column_blocks / blocking_.row_blocks),
          row_(index / blocking_.column_blocks % blocking_.row_blocks * blocking_.block_rows),
          column_(index % blocking_.column_blocks * blocking_.block_columns),
          columns_(std::min(blocking_.block_columns, launch.b_.columns - column_)),
          a_(launch.a_.data(workspace) + launch.a_batches_(batch_)),
          sums_{scratch + launch.sums_, blocking_.c_pitch, launch.plan_.kernel.sum_size} {}

    void run() {
      const RightOperand& right = launch_.b_;
      const int64_t rows = std::min(blocking_.block_rows, launch_.a_rows_.count() - row_);
      const int64_t matrix = launch_.b_batches_(batch_);
      if (!launch_.packs_ && !launch_.plan_.packed) {
        for (int64_t r = 0; r < rows; ++r) {
          multiply_row(reinterpret_cast<const float*>(a_ + launch_.a_rows_(row_ + r)),
                       right.matrix(workspace_, matrix).from(0, column_), right.depth, columns_,
                       sums_.row<float>(r));
        }
        return finish(0, rows);
      }
      const std::byte* b =
          (launch_.packs_ ? workspace_.shared_scratch : launch_.plan_.packed.get()) +
          matrix * right.packing.bytes();
      const int64_t next_column = blocking_.next_column(column_);
      const auto& saturated = launch_.plan_.saturated;
      multiply(launch_.plan_.fastest(),
               {.rows = rows,
                .columns = columns_,
                .depth = right.depth,
                .b = b + right.packing.offset(0, column_),
                .panel_pitch = right.packing.panel_pitch(),
                .next_b = b + right.packing.offset(0, next_column),
                .c = sums_.data,
                .c_pitch = sums_.row_pitch,
                .saturating = saturated ? &*saturated : nullptr},
               *this);
    }

   private:
    Regularity locate(const Window& window, RowPointers* pointers) override {
      for (int64_t r = 0; r < window.rows; ++r) {
        pointers[0][r] = a_ + launch_.a_rows_(row_ + window.row + r) +
                         window.first * launch_.plan_.kernel.element_size;
      }
      return launch_.a_rows_.regularity(row_ + window.row);
    }

    void finish(int64_t row, int64_t rows) override {
      launch_.epilogue_.run(workspace_, scratch_,
                            {batch_ * launch_.a_rows_.count() + row_ + row, rows, column_, columns_,
                             sums_.from(row)});
    }

    const MatMulLaunch& launch_;
    const Blocking& blocking_;
    const Workspace& workspace_;
    std::byte* scratch_;
    int64_t batch_;
    int64_t row_;
    int64_t column_;
    int64_t columns_;
    const std::byte* a_;
    Tile sums_;
  };

  const Setup& plan_;
  Operand a_;
  RightOperand b_;
  Epilogue epilogue_;
  Indexer a_batches_;
  Indexer a_rows_;
  Indexer b_batches_;   ///< Which matrix of B.
  bool packs_ = false;  ///< On each run.
  Blocking blocking_;
  int64_t sums_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> compile_matmul(const ir::Step& step, Compilation& compilation) {
  return std::make_unique<KernelOf<MatMulLaunch>>(step, compilation);
}

}  // namespace subito::cpu
