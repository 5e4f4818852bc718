// Takes the place of src/cuda in a build for the CPU alone.
#include "cuda/backend.h"

#include "subito/error.h"

namespace subito::cuda {
namespace {

constexpr const char* kAbsent = "CUDA is not usable: Subito was built with SUBITO_CUDA off";

[[noreturn]] void refuse() { throw Error(ErrorCode::DeviceUnavailable, kAbsent); }

}  // namespace

std::optional<std::string> why_unusable(int) { return kAbsent; }
std::optional<std::string> why_missing() { return kAbsent; }
void prefer_library_folders(std::vector<std::filesystem::path>) {}
std::vector<Finding> diagnose() {
  return {{.name = "driver",
           .state = Finding::State::Blocking,
           .problem = kAbsent,
           .remedy = "cmake -B build -DSUBITO_CUDA=ON && cmake --build build"}};
}
std::unique_ptr<Backend> make_backend(const SessionOptions&, std::shared_ptr<Counters>) {
  refuse();
}
Tensor allocate(DType, std::vector<int64_t>, int) { refuse(); }
Tensor allocate_pinned(DType, std::vector<int64_t>, int) { refuse(); }
void copy(const Tensor&, const Tensor&) { refuse(); }
void wait_for_runs(int, std::optional<void*>) { refuse(); }
void synchronize(int, std::optional<void*>) { refuse(); }

}  // namespace subito::cuda
