#include "cuda/driver.h"

#include "base/error.h"
#include "base/shared_library.h"

namespace subito::cuda {
namespace {

constexpr int kOldestDriver = 12000;

std::string describe(const Driver& api, CUresult result) {
  const char* name = "an unknown error";
  const char* text = "";
  api.cuGetErrorName(result, &name);
  api.cuGetErrorString(result, &text);
  return fmt::format("{} ({})", name != nullptr ? name : "an unknown error",
                     text != nullptr ? text : "no description");
}

Driver open_driver() {
  const std::optional<SharedLibrary> library = SharedLibrary::open("libcuda.so.1");
  if (!library) {
    fail(ErrorCode::DeviceUnavailable,
         "CUDA is not usable: the NVIDIA driver (libcuda.so.1) was not found. Install the driver, "
         "version 525 or later; in a container, pass the GPU in, as with `docker run --gpus all`");
  }
  Driver api;
  bool complete = true;
#define SUBITO_TEXT(name) #name
#define SUBITO_LOAD(name) complete &= library->find(SUBITO_TEXT(name), api.name);
  SUBITO_DRIVER_FUNCTIONS(SUBITO_LOAD)
#undef SUBITO_LOAD
#undef SUBITO_TEXT
  library->find("cuGraphAddDependencies_v2", api.cuGraphAddDependencies_v2);
  if (api.cuDriverGetVersion != nullptr) api.cuDriverGetVersion(&api.version);
  if (api.version < kOldestDriver || !complete) {
    fail(ErrorCode::DeviceUnavailable,
         "CUDA is not usable: {} supports CUDA {}.{}, and Subito needs 12.0. Install NVIDIA's "
         "driver, version 525 or later",
         library->path().string(), api.version / 1000, api.version % 1000 / 10);
  }
  if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS) {
    fail(ErrorCode::DeviceUnavailable,
         "CUDA is not usable: the driver reports {}. Check that `nvidia-smi` lists a GPU and that "
         "CUDA_VISIBLE_DEVICES does not hide it",
         describe(api, result));
  }
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver api = open_driver();
  return api;
}

void fail_driver_call(CUresult result, const char* call) {
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::OutOfMemory : ErrorCode::DeviceFailure,
       "the GPU's driver failed in {}: {}", call, describe(driver(), result));
}

}  // namespace subito::cuda
