// Stands in for the CUDA back end in a library that is linked without it.
#include "base/error.h"
#include "cuda/backend.h"

namespace subito::cuda {
namespace {

constexpr const char* kAbsent = "CUDA is not usable: this build has no CUDA back end";

[[noreturn]] void refuse() { throw Error(ErrorCode::DeviceUnavailable, kAbsent); }

}  // namespace

[[gnu::weak]] std::optional<std::string> why_unusable(int) { return kAbsent; }
[[gnu::weak]] std::unique_ptr<Backend> make_backend(const SessionOptions&,
                                                    std::shared_ptr<Counters>) {
  refuse();
}
[[gnu::weak]] Tensor allocate(DType, std::vector<int64_t>, int) { refuse(); }
[[gnu::weak]] void copy(const Tensor&, const Tensor&) { refuse(); }
[[gnu::weak]] void synchronize(int, std::optional<void*>) { refuse(); }

}  // namespace subito::cuda
