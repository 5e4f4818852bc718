#include "allowance.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "runtime/backend.h"

namespace subito::fuzz {
namespace {

using Symbols = std::span<const int64_t>;

/// In elements that are allocated or visited.
constexpr double kAllowance = 1 << 20;
constexpr double kCostOfStep = 1 << 10;
std::optional<double> left;

void spend(double cost) {
  if (left && (*left -= cost) < 0) fail(ErrorCode::Cancelled, "the run is too large to fuzz");
}

double volume(const std::vector<int64_t>& shape) {
  double count = 1;
  for (const int64_t size : shape) count *= std::max(static_cast<double>(size), 1.0);
  return count;
}

double cost(const ir::Step& step, Symbols symbols) {
  double points = volume(ir::evaluate(step.region.shape, symbols));
  const auto* conv = std::get_if<ir::Conv>(&step.anchor);
  const auto* pool = std::get_if<ir::Pool>(&step.anchor);
  if (conv != nullptr || pool != nullptr) {
    for (const ir::WindowAxis& axis : conv != nullptr ? conv->window : pool->window) {
      points *= static_cast<double>(axis.taps);
    }
  }
  // Products, attention and suppression are worse than linear in their operands.
  for (const ir::Strided& operand : step.operands) {
    points += std::pow(volume(ir::evaluate(operand.shape, symbols)), 1.25);
  }
  return kCostOfStep + points;
}

class MeteredContext final : public Context {
 public:
  explicit MeteredContext(std::unique_ptr<Context> inner) : inner_(std::move(inner)) {}

  Tensor allocate(DType dtype, std::vector<int64_t> shape) override {
    spend(volume(shape));
    return inner_->allocate(dtype, std::move(shape));
  }
  void run(const std::shared_ptr<const Program>& program, Symbols symbols,
           std::span<const Tensor> inputs, std::span<const Tensor> outputs) override {
    for (const ir::Step& step : program->schedule().steps) spend(cost(step, symbols));
    inner_->run(program, symbols, inputs, outputs);
  }
  void copy(const Tensor& from, const Tensor& to, const RowCopy& rows) override {
    inner_->copy(from, to, rows);
  }
  void synchronize() override { inner_->synchronize(); }
  void record(std::vector<Interval>* intervals) override { inner_->record(intervals); }
  void trim() override { inner_->trim(); }

 private:
  std::unique_ptr<Context> inner_;
};

class MeteredBackend final : public Backend {
 public:
  explicit MeteredBackend(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}

  Device device() const override { return inner_->device(); }
  bool has_attention(DType dtype, int64_t head_size, int64_t value_size) const override {
    return inner_->has_attention(dtype, head_size, value_size);
  }
  ir::ByteSupport byte_support() const override { return inner_->byte_support(); }
  void adapt(ir::Graph& graph) const override { inner_->adapt(graph); }
  std::shared_ptr<const Program> compile(ir::Schedule schedule) override {
    return inner_->compile(std::move(schedule));
  }
  std::unique_ptr<Context> make_context() override {
    return std::make_unique<MeteredContext>(inner_->make_context());
  }

 private:
  std::unique_ptr<Backend> inner_;
};

}  // namespace

Allowance::Allowance() { left = kAllowance; }
Allowance::~Allowance() { left.reset(); }

// The linker's --wrap sends the library's calls of `cpu::make_backend` here.
using MakeBackend = std::unique_ptr<Backend>(int threads, std::shared_ptr<Counters> counters);
MakeBackend make_real_backend asm("__real_" SUBITO_MAKE_BACKEND);
MakeBackend make_metered_backend asm("__wrap_" SUBITO_MAKE_BACKEND);

std::unique_ptr<Backend> make_metered_backend(int threads, std::shared_ptr<Counters> counters) {
  return std::make_unique<MeteredBackend>(make_real_backend(threads, std::move(counters)));
}

}  // namespace subito::fuzz
