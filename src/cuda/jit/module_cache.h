#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "base/disk_cache.h"
#include "cuda/driver/gpu.h"
#include "cuda/jit/nvrtc.h"
#include "runtime/backend.h"

namespace subito::cuda {

/// A compiled kernel, loaded on a GPU.
class Module {
 public:
  Module(const Gpu& gpu, const std::string& image);
  ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  CUfunction function() const { return function_; }

 private:
  const Gpu& gpu_;
  Owned<CUmodule, &Driver::cuModuleUnload> module_;
  CUfunction function_ = nullptr;
};

/// Turns source texts into modules: from those already loaded, from disk, or by compiling them side
/// by side. Thread-safe.
class ModuleCache {
 public:
  /// Who waits for the result. That decides how many cores it may take, and what is counted.
  enum class For { Request, Tuner };

  ModuleCache(const Gpu& gpu, DiskCache& cache, Counters& counters);

  /// One for each source. Throws `Cancelled` if stopped.
  std::vector<std::shared_ptr<const Module>> load(const std::vector<std::string>& sources, For whom,
                                                  const std::stop_token& stop = {});
  const Nvrtc& compiler() const { return compiler_; }

 private:
  std::string compile(const std::string& source, For whom);

  const Gpu& gpu_;
  DiskCache& cache_;
  Counters& counters_;
  Nvrtc compiler_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const Module>> loaded_;  ///< By the source's fingerprint.
};

}  // namespace subito::cuda
