#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include <vector>

#include "base/error.h"
#include "base/lru.h"
#include "base/os/background_thread.h"
#include "cuda/exec/program.h"
#include "cuda/tune/library_autotuning.h"

namespace subito::cuda {

/// Finds the fastest choice for each step at sizes that recur, and keeps the winners on disk.
class Tuner {
 public:
  struct Result {
    std::atomic<bool> ready{false};
    /// One for each step, once ready. Empty if tuning failed, which costs only speed.
    std::vector<Selection> selections;
  };

  /// While one lives, the thread holds no GPU memory. What it was doing starts again afterwards.
  class Pause {
   public:
    explicit Pause(Tuner& tuner);
    ~Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    Tuner& tuner_;
  };

  Tuner(const CudaOptions& options, Budget budget, ModuleCache& modules, DiskCache& cache);

  void start_libraries(const CudaProgram& program) const { libraries_.start_ahead(program); }

  /// The result, if these sizes have been asked for.
  std::shared_ptr<const Result> find(const ShapeKey& key);
  /// Returns at once. A thread does the work, unless all callers have dropped the result by then.
  std::shared_ptr<const Result> request(const std::shared_ptr<const CudaProgram>& program,
                                        Symbols symbols);
  /// Does the work on this thread, and throws what goes wrong.
  std::shared_ptr<const Result> tune_now(const CudaProgram& program, Symbols symbols,
                                         const TuningProgress& progress,
                                         const std::stop_token& stop);

  /// No request fails for memory that tuning holds: if `allocation` finds no room, it is tried
  /// again in a pause, after `make_room`. The caller must not be submitting work.
  template <class Allocation, class MakeRoom>
  auto ahead_of_tuning(const Allocation& allocation, const MakeRoom& make_room) {
    try {
      return allocation();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::OutOfMemory) throw;
    }
    const Pause pause(*this);
    make_room();
    return allocation();
  }

 private:
  struct Job {
    std::weak_ptr<const CudaProgram> program;
    std::vector<int64_t> symbols;
    std::weak_ptr<Result> result;
  };

  std::vector<Selection> search(const CudaProgram& program, Symbols symbols, bool for_request,
                                const TuningProgress& progress, const std::stop_token& stop);
  /// False if the job was stopped.
  bool work_on(const Job& job, const std::stop_token& stop);
  void serve(const std::stop_token& stop);

  bool use_tf32_;
  Budget budget_;
  ModuleCache& modules_;
  DiskCache& cache_;
  Libraries libraries_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<Job> jobs_;
  Lru<ShapeKey, std::shared_ptr<Result>> results_;
  int pauses_ = 0;
  std::optional<std::stop_source> working_;  ///< Stops the job in hand.
  std::optional<BackgroundThread> thread_;
};

}  // namespace subito::cuda
