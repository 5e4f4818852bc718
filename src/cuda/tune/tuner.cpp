#include "cuda/tune/tuner.h"

#include "cuda/tune/search.h"

namespace subito::cuda {
namespace {

constexpr size_t kRememberedShapes = 256;

}  // namespace

Tuner::Tuner(const CudaOptions& options, Budget budget, ModuleCache& modules, DiskCache& cache)
    : use_tf32_(options.use_tf32),
      budget_(std::move(budget)),
      modules_(modules),
      cache_(cache),
      libraries_(options, budget_, modules, cache),
      results_(kRememberedShapes) {
  BackgroundThread::stop_all_with_this_thread_if_main();
}

Tuner::Pause::Pause(Tuner& tuner) : tuner_(tuner) {
  std::unique_lock lock(tuner.mutex_);
  ++tuner.pauses_;
  if (tuner.working_) tuner.working_->request_stop();
  tuner.wake_.wait(lock, [&] { return !tuner.working_; });
}

Tuner::Pause::~Pause() {
  const std::scoped_lock lock(tuner_.mutex_);
  --tuner_.pauses_;
  tuner_.wake_.notify_all();
}

std::shared_ptr<const Tuner::Result> Tuner::find(const ShapeKey& key) {
  const std::scoped_lock lock(mutex_);
  const auto* found = results_.find(key);
  return found != nullptr ? *found : nullptr;
}

std::shared_ptr<const Tuner::Result> Tuner::request(
    const std::shared_ptr<const CudaProgram>& program, Symbols symbols) {
  ShapeKey key = program->key(symbols);
  const std::scoped_lock lock(mutex_);
  if (const auto* found = results_.find(key)) return *found;
  auto result = std::make_shared<Result>();
  std::erase_if(jobs_, [](const Job& job) { return job.result.expired(); });
  jobs_.push_back({program, {symbols.begin(), symbols.end()}, result});
  if (!thread_) thread_.emplace([this](const std::stop_token& stop) { serve(stop); });
  wake_.notify_all();
  return results_.insert(std::move(key), std::move(result));
}

std::shared_ptr<const Tuner::Result> Tuner::tune_now(const CudaProgram& program, Symbols symbols,
                                                     const TuningProgress& progress,
                                                     const std::stop_token& stop) {
  auto result = std::make_shared<Result>();
  result->selections = search(program, symbols, true, progress, stop);
  result->ready = true;
  ++budget_.counters().shapes_tuned;
  ShapeKey key = program.key(symbols);
  const std::scoped_lock lock(mutex_);
  if (auto* found = results_.find(key)) return *found = std::move(result);
  return results_.insert(std::move(key), std::move(result));
}

std::vector<Selection> Tuner::search(const CudaProgram& program, Symbols symbols, bool for_request,
                                     const TuningProgress& progress, const std::stop_token& stop) {
  const UseGpu use(budget_.gpu());
  const std::unique_ptr<LibrarySearch> rivals =
      libraries_.begin(program, symbols, for_request, stop);
  return search_fastest(program, symbols, *rivals, budget_, modules_, cache_, use_tf32_, progress,
                        stop);
}

bool Tuner::work_on(const Job& job, const std::stop_token& stop) {
  const std::shared_ptr<const CudaProgram> program = job.program.lock();
  const std::shared_ptr<Result> result = job.result.lock();
  if (!program || !result) return true;
  bool tuned = false;
  try {
    result->selections = search(*program, job.symbols, false, {}, stop);
    tuned = true;
  } catch (const std::exception&) {
    if (stop.stop_requested()) return false;
  }
  result->ready = true;
  ++(tuned ? budget_.counters().shapes_tuned : budget_.counters().tuning_failures);
  return true;
}

void Tuner::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (wake_.wait(lock, stop, [&] { return !jobs_.empty() && pauses_ == 0; }) &&
         !stop.stop_requested()) {
    const Job job = std::move(jobs_.front());
    jobs_.pop_front();
    std::stop_source source = working_.emplace();
    lock.unlock();
    const std::stop_callback forward(stop, [&] { source.request_stop(); });
    const bool done = work_on(job, source.get_token());
    lock.lock();
    if (!done) jobs_.push_front(job);
    working_.reset();
    wake_.notify_all();
  }
}

}  // namespace subito::cuda
