#include "cuda/jit/module_cache.h"

#include <algorithm>

#include "base/error.h"
#include "base/os/cpu_info.h"
#include "base/os/environment.h"
#include "base/thread_pool.h"

namespace subito::cuda {

Module::Module(const Gpu& gpu, const std::string& image) : gpu_(gpu) {
  const UseGpu use(gpu);
  CUmodule module = nullptr;
  SUBITO_CUDA(cuModuleLoadData, &module, image.data());
  module_.reset(module);
  SUBITO_CUDA(cuModuleGetFunction, &function_, module, "run");
  int static_bytes = 0;
  SUBITO_CUDA(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_);
  SUBITO_CUDA(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
              gpu.info().shared_per_block - static_bytes);
  // Kernels that split a multiprocessor's memory differently cannot overlap on it.
  if (gpu.info().has_pdl()) {
    SUBITO_CUDA(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
  }
}

Module::~Module() {
  const UseGpu use(gpu_);
  module_.reset();
}

ModuleCache::ModuleCache(const Gpu& gpu, DiskCache& cache, Counters& counters)
    : gpu_(gpu),
      cache_(cache),
      counters_(counters),
      compiler_(gpu.info().arch, driver().version, gpu.is_emulating()) {}

std::string ModuleCache::compile(const std::string& source, For whom) {
  if (dumps("kernels")) fmt::print(stderr, "{}", source);
  std::string image = compiler_.compile(source);
  if (whom == For::Request) ++counters_.kernels_compiled;
  cache_.write(compiler_.identity() + source, image);
  return image;
}

std::vector<std::shared_ptr<const Module>> ModuleCache::load(
    const std::vector<std::string>& sources, For whom, const std::stop_token& stop) {
  struct Wanted {
    const std::string* source;
    std::shared_ptr<const Module> module;
  };
  std::map<std::string, Wanted> distinct;
  std::vector<const Wanted*> order;
  order.reserve(sources.size());
  for (const std::string& source : sources) {
    order.push_back(&distinct.try_emplace(fingerprint(source), Wanted{&source, {}}).first->second);
  }
  std::vector<Wanted*> missing;
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(loaded_, [](const auto& entry) { return entry.second.expired(); });
    for (auto& [key, wanted] : distinct) {
      wanted.module = loaded_[key].lock();
      if (!wanted.module) missing.push_back(&wanted);
    }
  }

  // On this thread, since each new one takes an arena of the heap that it never gives back.
  std::erase_if(missing, [&](Wanted* wanted) {
    const std::optional<std::string> image = cache_.read(compiler_.identity() + *wanted->source);
    if (!image) return false;
    if (whom == For::Request) ++counters_.kernel_cache_hits;
    wanted->module = std::make_shared<const Module>(gpu_, *image);
    return true;
  });

  // Longer texts take longer, so they start first. Tuning leaves cores to the requests.
  std::ranges::sort(missing, std::greater(),
                    [](const Wanted* wanted) { return wanted->source->size(); });
  const int cores = whom == For::Request ? usable_cores() : usable_cores() * 3 / 4;
  ThreadPool pool(std::max(1, std::min(cores, static_cast<int>(missing.size()))));
  pool.for_each(std::ssize(missing), [&](int64_t index, int /*worker*/) {
    if (stop.stop_requested()) fail(ErrorCode::Cancelled, "compiling was stopped");
    missing[index]->module =
        std::make_shared<const Module>(gpu_, compile(*missing[index]->source, whom));
  });

  const std::scoped_lock lock(mutex_);
  for (const auto& [key, wanted] : distinct) loaded_[key] = wanted.module;
  std::vector<std::shared_ptr<const Module>> modules;
  modules.reserve(order.size());
  for (const Wanted* wanted : order) modules.push_back(wanted->module);
  return modules;
}

}  // namespace subito::cuda
