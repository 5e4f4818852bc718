// RoiAlign, a line of a region's bins at a time. The channels of a pixel are the vector.
#include <algorithm>

#include "cpu/compilation.h"
#include "cpu/kernel.h"

namespace subito::cpu {
namespace {

class RoiAlignLaunch final : public Launch {
 public:
  using Setup = DenseStep;

  RoiAlignLaunch(const Setup& plan, Symbols symbols, int /*threads*/)
      : op_(std::get<ir::RoiAlign>(plan.step.anchor)),
        x_(plan.operand(plan.step.operands[0], symbols)),
        regions_(plan.operand(plan.step.operands[1], symbols)),
        images_(plan.operand(plan.step.operands[2], symbols)),
        result_(plan.operand(plan.step.result.value(), symbols)) {}

  void run(const Workspace& workspace) const override {
    const double cycles = 8 * static_cast<double>(checked_product(result_.shape));
    workspace.for_each(result_.shape[0] * op_.rows, cycles, [&](int64_t line, std::byte*) {
      for (int column = 0; column < op_.columns; ++column) {
        if (x_.dtype == DType::Float32)
          pool<float>(workspace, line, column);
        else
          pool<double>(workspace, line, column);
      }
    });
  }

 private:
  template <class T>
  void pool(const Workspace& workspace, int64_t line, int column) const {
    const int64_t region = line / op_.rows;
    const int64_t channels = x_.shape[3];
    const int64_t image = reinterpret_cast<const int64_t*>(images_.data(workspace))[region];
    const bool exists = image >= 0 && image < x_.shape[0];
    const auto* x =
        reinterpret_cast<const T*>(x_.data(workspace) + (exists ? image * x_.pitches[0] : 0));
    T* const out =
        reinterpret_cast<T*>(result_.data(workspace)) + (line * op_.columns + column) * channels;
    ir::RoiBin<T> bin(op_, reinterpret_cast<const T*>(regions_.data(workspace)) + region * 4,
                      static_cast<int>(line % op_.rows), column, exists ? x_.shape[1] : 0,
                      x_.shape[2]);
    std::fill_n(out, channels, bin.start());
    bin.for_each_sample([&](const long long* pixels, const T* weights) {
      const T* const corners[] = {x + pixels[0] * channels, x + pixels[1] * channels,
                                  x + pixels[2] * channels, x + pixels[3] * channels};
      const T shares[] = {weights[0], weights[1], weights[2], weights[3]};
      const auto combine = [&](auto join) {
#pragma GCC ivdep
        for (int64_t c = 0; c < channels; ++c) {
          out[c] = join(out[c], join(join(shares[0] * corners[0][c], shares[1] * corners[1][c]),
                                     join(shares[2] * corners[2][c], shares[3] * corners[3][c])));
        }
      };
      if (op_.takes_max)
        combine([](T a, T b) { return ir::apply<ir::Fn::Max>(a, b); });
      else
        combine(std::plus());
    });
    std::transform(out, out + channels, out, [bin](T total) { return bin.finish(total); });
  }

  ir::RoiAlign op_;
  Operand x_;
  Operand regions_;
  Operand images_;
  Operand result_;
};

}  // namespace

std::unique_ptr<Kernel> compile_roi_align(const ir::Step& step, Compilation& compilation) {
  return std::make_unique<KernelOf<RoiAlignLaunch>>(step, compilation);
}

}  // namespace subito::cpu
