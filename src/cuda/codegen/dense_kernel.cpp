#include "cuda/codegen/dense_kernel.h"

#include <algorithm>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/text.h"

namespace subito::cuda {
namespace {

class OneVariant : public Kernel {
 public:
  OneVariant(DenseKernel kernel, ir::Shape shape)
      : kernel_(std::move(kernel)), shape_(std::move(shape)) {}

  std::string source(int /*variant*/) const override {
    return fmt::format(R"(#include "cuda/kernels/{}.cuh"
using namespace subito::cuda;
extern "C" __global__ void __launch_bounds__({}) run(const __grid_constant__ {} p) {{
await_inputs();
{}
}}
)",
                       kernel_.file, kernel_.most_threads, kernel_.problem, kernel_.call);
  }

  std::string describe(Symbols symbols) const override {
    return fmt::format("{} {}", kernel_.file, to_string(ir::evaluate(shape_, symbols)));
  }

  Launch bind(const Choice& /*choice*/, const Bindings& bindings) const override {
    return kernel_.bind(bindings);
  }

 private:
  DenseKernel kernel_;
  ir::Shape shape_;
};

}  // namespace

DenseArray::DenseArray(const Planner& planner, const ir::Strided& array)
    : buffer_(array.buffer),
      bytes_(array.at.offset * static_cast<int64_t>(element_size(planner.dtype(array)))) {}

std::unique_ptr<const Kernel> make_dense_kernel(ir::Step& step, const std::vector<int>& scratch,
                                                DenseKernel kernel) {
  for (const int buffer : scratch) step.operands.push_back({buffer});
  return std::make_unique<OneVariant>(std::move(kernel), step.operands[0].shape);
}

void add_dense_kernel(Planner& planner, ir::Step step, const std::vector<int>& scratch,
                      DenseKernel kernel) {
  auto made = make_dense_kernel(step, scratch, std::move(kernel));
  planner.add(std::move(step), std::move(made));
}

int block_width(int64_t threads, int most) {
  return static_cast<int>(std::clamp<int64_t>(round_up(threads, 32), 32, most));
}

ir::Dim count_rows(const ir::Shape& shape) {
  return ir::product(std::span(shape).first(shape.size() - 1));
}

}  // namespace subito::cuda
