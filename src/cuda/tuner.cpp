#include "cuda/tuner.h"

#include <unistd.h>

#include <cstdlib>
#include <set>

#include "cuda/search.h"

namespace subito::cuda {
namespace {

constexpr size_t kRememberedShapes = 256;

/// The tuning threads that are running. A program may exit with sessions still open, and these
/// must end before the destructors of NVRTC and the driver run.
class RunningThreads {
 public:
  static RunningThreads& get() {
    static auto* const instance = [] {
      static_cast<void>(std::atexit([] { get().stop_all(); }));
      return new RunningThreads;
    }();
    return *instance;
  }

  /// Libraries that tuning opens later are torn down before our `atexit` handler runs, but after
  /// the main thread's own variables.
  static void stop_with_main_thread() {
    if (gettid() != getpid()) return;
    thread_local const std::shared_ptr<RunningThreads> guard(
        &get(), [](RunningThreads* threads) { threads->stop_all(); });
  }

  void add(std::jthread& thread) {
    const std::scoped_lock lock(mutex_);
    threads_.insert(&thread);
  }

  void remove(std::jthread& thread) {
    const std::scoped_lock lock(mutex_);
    threads_.erase(&thread);
  }

 private:
  void stop_all() {
    const std::scoped_lock lock(mutex_);
    if (getpid() != process_) return;  // A forked child has none of the threads.
    for (std::jthread* thread : threads_) thread->request_stop();
    for (std::jthread* thread : threads_) thread->join();
    threads_.clear();
  }

  std::mutex mutex_;
  std::set<std::jthread*> threads_;
  pid_t process_ = getpid();
};

}  // namespace

Tuner::Tuner(const CudaOptions& options, Budget budget, Modules& modules, DiskCache& cache)
    : budget_(std::move(budget)),
      modules_(modules),
      cache_(cache),
      libraries_(options, budget_, modules, cache),
      results_(kRememberedShapes) {
  RunningThreads::stop_with_main_thread();
}

Tuner::~Tuner() {
  if (thread_.joinable()) RunningThreads::get().remove(thread_);
}

std::shared_ptr<const Tuner::Result> Tuner::find(const ShapeKey& key) {
  const std::scoped_lock lock(mutex_);
  const auto* found = results_.find(key);
  return found != nullptr ? *found : nullptr;
}

std::shared_ptr<const Tuner::Result> Tuner::request(
    const std::shared_ptr<const CudaProgram>& program, Symbols symbols) {
  ShapeKey key{program->id(), {symbols.begin(), symbols.end()}};
  const std::scoped_lock lock(mutex_);
  if (const auto* found = results_.find(key)) return *found;
  auto result = std::make_shared<Result>();
  std::erase_if(jobs_, [](const Job& job) { return job.result.expired(); });
  jobs_.push_back({program, key.second, result});
  if (!thread_.joinable()) {
    thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
    RunningThreads::get().add(thread_);
  }
  wake_.notify_one();
  return results_.insert(std::move(key), std::move(result));
}

std::shared_ptr<const Tuner::Result> Tuner::tune_now(const CudaProgram& program, Symbols symbols,
                                                     const TuningProgress& progress,
                                                     const std::stop_token& stop) {
  auto result = std::make_shared<Result>();
  result->selections = search(program, symbols, progress, stop);
  result->ready = true;
  ++budget_.counters().shapes_tuned;
  ShapeKey key{program.id(), {symbols.begin(), symbols.end()}};
  const std::scoped_lock lock(mutex_);
  if (auto* found = results_.find(key)) return *found = std::move(result);
  return results_.insert(std::move(key), std::move(result));
}

std::vector<Selection> Tuner::search(const CudaProgram& program, Symbols symbols,
                                     const TuningProgress& progress, const std::stop_token& stop) {
  const auto all_but_last = [&](size_t done, size_t total) {
    if (progress && done < total) progress(done, total);
  };
  std::vector<Selection> selections =
      search_fastest(program, symbols, budget_, modules_, cache_, all_but_last, stop);
  libraries_.compete(program, symbols, selections, stop);
  if (progress) progress(program.step_count(), program.step_count());
  return selections;
}

void Tuner::serve(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    if (!wake_.wait(lock, stop, [&] { return !jobs_.empty(); })) return;
    const Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    const std::shared_ptr<const CudaProgram> program = job.program.lock();
    const std::shared_ptr<Result> result = job.result.lock();
    if (!program || !result) continue;
    try {
      result->selections = search(*program, job.symbols, {}, stop);
      result->ready = true;
      ++budget_.counters().shapes_tuned;
    } catch (const std::exception&) {
      result->ready = true;
      ++budget_.counters().tuning_failures;
    }
  }
}

}  // namespace subito::cuda
