#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "cpu/kernel.h"

namespace subito::cpu {

/// Constant weights, rearranged for a kernel.
using Packed = std::shared_ptr<const std::byte>;

/// What the kernels of one schedule share while they are compiled. It sees to the constants: each
/// is dropped as soon as every step that reads it has packed it, and what is made of one goes
/// through the weight store.
class Compilation {
 public:
  Compilation(ir::Schedule& schedule, ThreadPool& pool);

  std::unique_ptr<Kernel> compile(const ir::Step& step);
  /// After the last step: gives contents to the constants that are read at run time.
  void finish();

  const std::vector<ir::Buffer>& buffers() const { return buffers_; }
  DType dtype_of(const ir::Strided& operand) const { return buffers_[operand.buffer].dtype; }

  /// Whether it `is_fixed`, and is no large broadcast.
  bool can_pack(const ir::Strided& operand) const;
  /// Packs an operand of the step being compiled, or gives null unless it `can_pack`.
  /// `fill` gets a workspace to read the operand in, and `bytes()` of memory to
  /// write. The same operand with the same `variety` is packed only once.
  Packed pack(const ir::Strided& operand, const std::vector<int64_t>& variety,
              const std::function<int64_t()>& bytes,
              const std::function<void(const Workspace&, std::byte*)>& fill);

 private:
  std::vector<ir::Buffer>& buffers_;
  ThreadPool& pool_;
  std::vector<std::byte*> addresses_;
  /// By buffer: the reads that are still to be compiled, or will be made at run time.
  std::vector<int> reads_;
  std::vector<bool> is_operand_;  ///< By buffer. An anchor needs its operands aligned.
  size_t anchor_ = 0;             ///< The kind of the step being compiled.
};

/// What the kernel of an anchor without an epilogue keeps of its step.
struct DenseStep {
  DenseStep(const ir::Step& step, Compilation& compilation)
      : step(step), buffers(compilation.buffers()) {}

  Operand operand(const ir::Strided& strided, Symbols symbols) const {
    return {strided, buffers[strided.buffer].dtype, symbols};
  }

  const ir::Step& step;
  const std::vector<ir::Buffer>& buffers;
};

/// Whether an operand is a constant whose place and shape depend on no symbol.
bool is_fixed(const ir::Strided& operand, std::span<const ir::Buffer> buffers);

/// A tensor with the same elements, aligned to their size.
Tensor aligned(const Tensor& tensor);

}  // namespace subito::cpu
