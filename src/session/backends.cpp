#include "session/backends.h"

#include "base/error.h"
#include "cpu/backend.h"
#include "cuda/backend.h"

namespace subito {

std::unique_ptr<Backend> make_backend(const SessionOptions& options,
                                      std::shared_ptr<Counters> counters) {
  if (options.threads < 0) {
    fail(ErrorCode::InvalidArgument, "the number of threads is {}, but must not be negative",
         options.threads);
  }
  const bool on_gpu = options.device ? options.device == DeviceKind::Cuda
                                     : !cuda::why_unusable(options.cuda.device_index);
  if (on_gpu) return cuda::make_backend(options, std::move(counters));
  return cpu::make_backend(options.threads, std::move(counters));
}

}  // namespace subito
