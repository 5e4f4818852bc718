#include "cuda/traffic.h"

#include <map>

namespace subito::cuda {

Traffic& Traffic::on(const Gpu& gpu) {
  static auto* const all = new std::map<int, Traffic>;  // Never destroyed, as the GPUs are not.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return (*all)[gpu.index()];
}

void Traffic::add_stream(CUstream stream) {
  const std::scoped_lock lock(gate_);
  streams_.insert(stream);
}

void Traffic::remove_stream(CUstream stream) {
  const std::scoped_lock lock(gate_);
  streams_.extract(stream);
}

std::unique_lock<std::shared_mutex> Traffic::pause(CUstream stream, CUevent marker) {
  std::unique_lock lock(gate_);
  for (CUstream other : streams_) {
    SUBITO_CUDA(cuEventRecord, marker, other);
    SUBITO_CUDA(cuStreamWaitEvent, stream, marker, 0);
  }
  return lock;
}

}  // namespace subito::cuda
