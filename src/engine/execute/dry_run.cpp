#include "engine/execute/dry_run.h"

#include <cstring>

#include "base/dtype.h"
#include "engine/compile/input_binder.h"

namespace subito::engine {
namespace {

constexpr int kMostSteps = 1 << 14;
constexpr int kMostTrueFlags = 256;
constexpr int64_t kMostElementsRead = 4096;

char nowhere;

}  // namespace

void DryRun::count_step() {
  if (++steps_ > kMostSteps) throw NeedsRequest{};
}

Tensor DryRun::allocate(DType dtype, std::vector<int64_t> shape) {
  count_step();
  return Tensor::wrap(dtype, std::move(shape), &nowhere, device());
}

Tensor DryRun::holding(const Tensor& contents) {
  return Tensor::wrap(contents.dtype(), contents.shape(), contents.data(), device(),
                      std::make_shared<Tensor>(contents));
}

Tensor DryRun::input_like(const Tensor& placeholder) {
  constexpr int64_t kMostScales = 8;
  if (!is_float(placeholder.dtype()) || placeholder.size() > kMostScales) {
    return allocate(placeholder.dtype(), placeholder.shape());
  }
  return holding(make_tensor(placeholder.dtype(), placeholder.shape(),
                             std::vector<int64_t>(placeholder.size(), 1)));
}

void DryRun::copy(const Tensor& from, const Tensor& to, const RowCopy& /*rows*/) {
  count_step();
  if (!on_host(to)) return;
  if (to.size() > kMostElementsRead || to.size() != from.size()) throw NeedsRequest{};
  if (from.data() != &nowhere) {
    std::memcpy(to.data(), from.data(), to.byte_size());
    return;
  }
  const bool is_flag = to.dtype() == DType::Bool;
  if (is_flag && ++flags_read_ > kMostTrueFlags) flags_ = false;
  std::vector<int64_t> numbers(to.size());
  for (int64_t i = 0; i < to.size(); ++i)
    numbers[i] = is_flag ? int64_t{flags_} : count_ * (i + 1) / to.size();
  std::memcpy(to.data(), make_tensor(to.dtype(), to.shape(), numbers).data(), to.byte_size());
}

}  // namespace subito::engine
