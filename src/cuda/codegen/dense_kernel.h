// The anchors that have dense operands and no epilogue. Each is one launch of a hand-written
// kernel, or several, of which those that a size does not need have no blocks.
#pragma once

#include <functional>

#include "cuda/codegen/planner.h"

namespace subito::cuda {

/// An operand's or a result's first element.
class DenseArray {
 public:
  DenseArray(const Planner& planner, const ir::Strided& array);

  void* operator()(const Bindings& bindings) const {
    return bindings.pointer(buffer_, bindings(bytes_));
  }

 private:
  int buffer_;
  ir::Dim bytes_;
};

struct DenseKernel {
  std::string file;  ///< In kernels/, without its ending.
  std::string problem;
  std::string call;  ///< With the problem as `p`.
  int most_threads = 1024;
  std::function<Launch(const Bindings&)> bind;
};

/// The step also touches the buffers in `scratch`, which become operands of it.
std::unique_ptr<const Kernel> make_dense_kernel(ir::Step& step, const std::vector<int>& scratch,
                                                DenseKernel kernel);

/// Plans one launch of the step.
void add_dense_kernel(Planner& planner, ir::Step step, const std::vector<int>& scratch,
                      DenseKernel kernel);

/// Whole warps enough for so many threads, up to `most`.
int block_width(int64_t threads, int most);

/// The number of rows along the last axis.
ir::Dim count_rows(const ir::Shape& shape);

void plan_sort(Planner& planner, const ir::Step& step);
void plan_scan(Planner& planner, const ir::Step& step);
void plan_nms(Planner& planner, const ir::Step& step);
void plan_roi_align(Planner& planner, const ir::Step& step);
void plan_fft(Planner& planner, const ir::Step& step);

}  // namespace subito::cuda
