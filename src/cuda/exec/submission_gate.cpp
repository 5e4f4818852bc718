#include "cuda/exec/submission_gate.h"

#include <map>

namespace subito::cuda {

SubmissionGate& SubmissionGate::on(const Gpu& gpu) {
  static auto* const all =
      new std::map<int, SubmissionGate>;  // Never destroyed, as the GPUs are not.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return (*all)[gpu.index()];
}

void SubmissionGate::add(CUevent finished) {
  const std::scoped_lock lock(events_mutex_);
  events_.insert(finished);
}

void SubmissionGate::remove(CUevent finished) {
  const std::scoped_lock lock(events_mutex_);
  events_.erase(finished);
}

void SubmissionGate::wait(std::optional<CUstream> stream) {
  // A capture cannot depend on work outside it.
  const bool on_stream = stream && !is_capturing(*stream);
  const std::shared_lock lock(events_mutex_);
  for (CUevent finished : events_) {
    if (driver().cuEventQuery(finished) != CUDA_ERROR_NOT_READY) continue;
    if (on_stream) {
      SUBITO_CUDA(cuStreamWaitEvent, *stream, finished, 0);
    } else {
      SUBITO_CUDA(cuEventSynchronize, finished);
    }
  }
}

std::unique_lock<std::shared_mutex> SubmissionGate::pause(CUstream stream) {
  std::unique_lock lock(gate_);
  wait(stream);
  return lock;
}

}  // namespace subito::cuda
