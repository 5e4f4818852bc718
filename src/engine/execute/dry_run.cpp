#include "engine/execute/dry_run.h"

#include <cstring>

#include "base/dtype.h"
#include "engine/compile/input_binder.h"

namespace subito::engine {
namespace {

constexpr int kMostSteps = 1 << 14;
constexpr int kMostTrueFlags = 256;
constexpr int64_t kMostElementsRead = 4096;

}  // namespace

void DryRun::count_step() {
  if (++steps_ > kMostSteps) throw NeedsRequest{};
}

Tensor DryRun::allocate(DType dtype, std::vector<int64_t> shape) {
  static char nowhere;
  count_step();
  return Tensor::wrap(dtype, std::move(shape), &nowhere, device());
}

void DryRun::copy(const Tensor& /*from*/, const Tensor& to, const RowCopy& /*rows*/) {
  count_step();
  if (!on_host(to)) return;
  const bool is_flag = to.dtype() == DType::Bool;
  if (to.size() > kMostElementsRead || (!is_flag && !is_integer(to.dtype()))) throw NeedsRequest{};
  const int64_t number =
      is_flag ? static_cast<int64_t>(++flags_read_ <= kMostTrueFlags && flags_) : count_;
  const Tensor made_up = make_tensor(to.dtype(), to.shape(), std::vector(to.size(), number));
  std::memcpy(to.data(), made_up.data(), to.byte_size());
}

}  // namespace subito::engine
