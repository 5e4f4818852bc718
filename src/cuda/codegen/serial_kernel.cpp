// The kernel of kernels/serial.cuh.
#include <algorithm>

#include "cuda/codegen/dense_kernel.h"

namespace subito::cuda {

std::unique_ptr<const Kernel> make_serial_kernel(Planner& planner, ir::Step& step) {
  const ir::Shape shape = step.operands[0].shape;
  const DType dtype = planner.dtype(step.operands[0]);
  const int64_t hidden = step.operands[1].shape[2].constant();
  std::string calls = "using subito::ir::Activation;\nusing subito::ir::Cell;\n";
  for (int direction = 0; const ir::Cell& cell : std::get<ir::Recurrent>(step.anchor).cells) {
    calls += fmt::format("if (blockIdx.x / p.count == {}) recur<{}, {}>(p, {});\n", direction++,
                         memory_type(dtype), hidden, cell_text(cell));
  }
  std::vector<DenseArray> operands;
  operands.reserve(step.operands.size());
  for (const ir::Strided& operand : step.operands) operands.emplace_back(planner, operand);
  const DenseArray result(planner, step.result.value());
  const int scratch = planner.add_scratch(dtype, shape[1] * shape[2] * hidden * 5);
  const auto bind = [=](const Bindings& bindings) {
    SerialProblem problem{
        {}, result(bindings), bindings.pointer(scratch), bindings(shape[0]), bindings(shape[2])};
    std::ranges::transform(operands, problem.operands,
                           [&](const DenseArray& x) { return x(bindings); });
    Launch launch{.blocks = bindings(shape[1]) * problem.count,
                  .width = block_width(8 * bindings(shape[3]), 1024)};
    launch.set_problem(problem);
    return launch;
  };
  return make_dense_kernel(
      step, {scratch}, {.file = "serial", .problem = "SerialProblem", .call = calls, .bind = bind});
}

}  // namespace subito::cuda
