#pragma once

#include <map>
#include <mutex>
#include <stop_token>
#include <tuple>
#include <vector>

#include "cuda/exec/library_step.h"

namespace subito::cuda {

class Benchmark;

/// The libraries' part in the tuning of one shape. Whatever goes wrong with a library costs only
/// its candidate. Winners are kept on disk. With SUBITO_DUMP=tuning, the times and the reasons for
/// declining go to standard error.
class LibrarySearch {
 public:
  virtual ~LibrarySearch() = default;

  /// Whether a library may win a step.
  virtual bool is_open() const = 0;
  /// Makes the plans of all steps side by side.
  virtual void plan(Benchmark& benchmark) = 0;
  /// `own`, unless a library beats it clearly, with the same results. Steps come in order.
  virtual Selection decide(Benchmark& benchmark, size_t step, const Selection& own) = 0;
};

/// Lets cuDNN and cuBLASLt autotune for a session's heavy steps. Thread-safe.
class Libraries {
 public:
  Libraries(const CudaOptions& options, Budget budget, ModuleCache& modules, DiskCache& cache)
      : options_(options), budget_(std::move(budget)), modules_(modules), cache_(cache) {}

  /// cuDNN's start holds every kernel launch of the process back, so the background never starts
  /// it. This does, at load, if it has a fair chance of winning a step.
  void start_ahead(const CudaProgram& program) const;

  std::unique_ptr<LibrarySearch> begin(const CudaProgram& program, Symbols symbols,
                                       bool for_request, const std::stop_token& stop);

 private:
  class Autotuning;

  /// Makes the match's copies, unless other sizes of this step have them already.
  LibraryStep::Copies copies_for(const CudaProgram& program, size_t step,
                                 const LibraryMatch& match);

  CudaOptions options_;
  Budget budget_;
  ModuleCache& modules_;
  DiskCache& cache_;
  std::mutex mutex_;
  /// By program, step, role and the buffer that is copied.
  std::map<std::tuple<int64_t, size_t, int, int>, std::weak_ptr<const DeviceMemory>> copies_;
};

}  // namespace subito::cuda
