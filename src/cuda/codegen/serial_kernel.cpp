// The kernels of kernels/serial.cuh: Sort, Scan, Recurrent and Nms.
#include <algorithm>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/text.h"
#include "cuda/codegen/planner.h"

namespace subito::cuda {
namespace {

constexpr int kMostThreads = 1024;

struct SerialWork {
  std::string call;  ///< With the problem as `p`.
  ir::Dim blocks;
  ir::Dim length;
  ir::Dim count{};
  ir::Dim threads{};  ///< As many as could be busy. Zero is `length`.
  std::optional<int> scratch{};
};

SerialWork describe_work(Planner& planner, const ir::Step& step) {
  const ir::Shape& shape = step.operands[0].shape;
  const DType dtype = planner.dtype(step.operands[0]);
  const ir::Dim rows = ir::product(std::span(shape).first(shape.size() - 1));
  if (const auto* sort = std::get_if<ir::Sort>(&step.anchor)) {
    return {fmt::format("sort<{}, {}>(p);", memory_type(dtype), sort->descending),
            rows,
            shape.back(),
            sort->count,
            0,
            planner.add_scratch(DType::Int64, ir::product(shape))};
  }
  if (const auto* scan = std::get_if<ir::Scan>(&step.anchor)) {
    return {fmt::format("scan<{}, {}>(p);", memory_type(dtype), function_name(scan->fn)), rows,
            shape.back()};
  }
  if (const auto* recurrent = std::get_if<ir::Recurrent>(&step.anchor)) {
    const ir::Dim& hidden = step.operands[1].shape[2];
    std::string calls;
    for (size_t direction = 0; direction < recurrent->cells.size(); ++direction) {
      calls += fmt::format("if (blockIdx.x / p.count == {}) recur<{}, {}>(p, {});\n", direction,
                           memory_type(dtype), hidden.constant(),
                           cell_text(recurrent->cells[direction]));
    }
    return {calls,        shape[1] * shape[2],
            shape[0],     shape[2],
            shape[3] * 8, planner.add_scratch(dtype, shape[1] * shape[2] * hidden * 5)};
  }
  return {"suppress(p);", shape[0], shape[1]};
}

class SerialKernel : public Kernel {
 public:
  SerialKernel(Planner& planner, ir::Step& step) : work_(describe_work(planner, step)) {
    const auto place = [&](const ir::Strided& x) {
      return Place{x.buffer, x.at.offset * static_cast<int64_t>(element_size(planner.dtype(x)))};
    };
    for (const ir::Strided& operand : step.operands) operands_.push_back(place(operand));
    result_ = place(step.result.value());
    if (work_.scratch) step.operands.push_back({*work_.scratch});
  }

  std::string source(int /*variant*/) const override {
    return fmt::format(R"(#include "cuda/kernels/serial.cuh"
using namespace subito::cuda;
using subito::ir::Activation;
using subito::ir::Cell;
extern "C" __global__ void __launch_bounds__({}) run(const __grid_constant__ SerialProblem p) {{
await_inputs();
{}
}}
)",
                       kMostThreads, work_.call);
  }

  std::string describe(Symbols symbols) const override {
    return fmt::format("serial {}x{}", work_.blocks.evaluate(symbols),
                       work_.length.evaluate(symbols));
  }

  Launch bind(const Choice& /*choice*/, const Bindings& bindings) const override {
    const auto pointer = [&](const Place& place) {
      return bindings.pointer(place.buffer, bindings(place.bytes));
    };
    SerialProblem problem{};
    std::ranges::transform(operands_, problem.operands, pointer);
    problem.result = pointer(result_);
    problem.scratch = work_.scratch ? bindings.pointer(*work_.scratch) : nullptr;
    problem.length = bindings(work_.length);
    problem.count = bindings(work_.count);
    const int64_t busy = work_.threads == 0 ? problem.length : bindings(work_.threads);
    Launch launch{
        .blocks = bindings(work_.blocks),
        .width = static_cast<int>(std::clamp<int64_t>(round_up(busy, 32), 32, kMostThreads))};
    launch.set_problem(problem);
    return launch;
  }

 private:
  struct Place {
    int buffer = 0;
    ir::Dim bytes;
  };

  SerialWork work_;
  std::vector<Place> operands_;
  Place result_;
};

}  // namespace

std::unique_ptr<const Kernel> make_serial_kernel(Planner& planner, ir::Step& step) {
  return std::make_unique<SerialKernel>(planner, step);
}

}  // namespace subito::cuda
