// The kernels of kernels/nms.cuh and kernels/roi_align.cuh.
#include <bit>

#include "base/checked.h"
#include "cuda/codegen/dense_kernel.h"

namespace subito::cuda {

void plan_nms(Planner& planner, const ir::Step& step) {
  const ir::Nms op = std::get<ir::Nms>(step.anchor);
  const ir::Shape shape = step.operands[1].shape;
  std::vector<DenseArray> operands;
  operands.reserve(step.operands.size());
  for (const ir::Strided& operand : step.operands) operands.emplace_back(planner, operand);
  const DenseArray result(planner, step.result.value());
  const int candidates = planner.add_scratch(DType::UInt64, ir::product(shape));
  const int kept = planner.add_scratch(DType::Float32, count_rows(shape) * op.count * 4);
  const auto bind = [=](const Bindings& bindings) {
    const auto floats = [&](size_t index) {
      return index < operands.size() ? static_cast<const float*>(operands[index](bindings))
                                     : nullptr;
    };
    if (bindings(op.count) == 0) return Launch{};
    Launch launch{.blocks = bindings(shape[0]) * bindings(shape[1]), .width = kNmsThreads};
    launch.set_problem(NmsProblem{floats(0), floats(1), floats(2),
                                  static_cast<const i64*>(operands[3](bindings)), floats(4),
                                  static_cast<i64*>(result(bindings)), bindings.pointer(candidates),
                                  bindings.pointer(kept), checked_int(bindings(shape[1])),
                                  checked_int(bindings(shape[2]) + kNmsThreads) - kNmsThreads,
                                  checked_int(bindings(op.count)), op.centered ? 1 : 0});
    return launch;
  };
  add_dense_kernel(planner, step, {candidates, kept},
                   {"nms", "NmsProblem", "Suppression(p).run();", kNmsThreads, bind});
}

void plan_roi_align(Planner& planner, const ir::Step& step) {
  constexpr int kThreads = 256;
  const auto& op = std::get<ir::RoiAlign>(step.anchor);
  const ir::Shape shape = step.operands[0].shape;
  int width = 4;
  while (!shape[3].is_multiple_of(width) || !step.operands[0].at.offset.is_multiple_of(width))
    width /= 2;
  // Finding a sample takes longer than reading a vector of it.
  const int parts = shape[3].is_multiple_of(int64_t{32} * width) ? 4 : 1;
  const ir::Dim elements = ir::product(step.result.value().shape);
  const DenseArray x(planner, step.operands[0]);
  const DenseArray regions(planner, step.operands[1]);
  const DenseArray images(planner, step.operands[2]);
  const DenseArray result(planner, step.result.value());
  const auto bind = [=](const Bindings& bindings) {
    const RoiAlignProblem problem{
        x(bindings),
        regions(bindings),
        static_cast<const i64*>(images(bindings)),
        result(bindings),
        {bindings(shape[0]), bindings(shape[1]), bindings(shape[2]), bindings(shape[3])},
        bindings(elements) / width / parts};
    Launch launch{.blocks = ceil_div(problem.threads, kThreads), .width = kThreads};
    launch.set_problem(problem);
    return launch;
  };
  const std::string call =
      fmt::format("roi_align<{}, {}, {}>(p, {{{}, {}, {}, __uint_as_float({}), {}, {}, {}}});",
                  memory_type(planner.dtype(step.operands[0])), width, parts, op.rows, op.columns,
                  op.sampling_ratio, std::bit_cast<uint32_t>(op.scale), op.half_pixel, op.takes_max,
                  op.of_pixels);
  add_dense_kernel(planner, step, {}, {"roi_align", "RoiAlignProblem", call, kThreads, bind});
}

}  // namespace subito::cuda
