#include "session/backends.h"

#include "base/error.h"
#include "base/thread_pool.h"
#include "cpu/backend.h"
#include "cuda/backend.h"

namespace subito {

std::unique_ptr<Backend> make_backend(const SessionOptions& options,
                                      std::shared_ptr<Counters> counters) {
  if (options.threads < 0) {
    fail(ErrorCode::InvalidArgument, "the number of threads is {}, but must not be negative",
         options.threads);
  }
  if (device_for(options) == DeviceKind::Cuda)
    return cuda::make_backend(options, std::move(counters));
  std::unique_ptr<Backend> backend = cpu::make_backend(options.threads, std::move(counters));
  if (options.start_thread) backend->thread_pool()->start_threads_with(options.start_thread);
  return backend;
}

DeviceKind device_for(const SessionOptions& options) {
  if (options.device) return *options.device;
  return cuda::why_unusable(options.cuda.device_index) ? DeviceKind::Cpu : DeviceKind::Cuda;
}

}  // namespace subito
