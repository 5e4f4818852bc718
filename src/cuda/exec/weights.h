#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cuda/codegen/planner.h"
#include "cuda/driver/memory.h"
#include "cuda/jit/module_cache.h"

namespace subito::cuda {

/// One allocation with several weights, since the driver would round each up to 2 MiB.
class Slab;

/// A session's share of the weights on its GPU. Each slab that it uses counts once against its
/// budget, whichever session made it. Thread-safe.
class WeightAccount {
 public:
  explicit WeightAccount(Budget budget) : budget_(std::move(budget)) {}

  const Budget& budget() const { return budget_; }
  /// The slab is kept and counted for as long as the result lives.
  std::shared_ptr<const void> book(const std::shared_ptr<const Slab>& slab);
  /// The same for a new one.
  std::pair<std::shared_ptr<const Slab>, std::shared_ptr<const void>> allocate(size_t bytes);

 private:
  std::shared_ptr<const void> enter(const std::shared_ptr<const Slab>& slab);

  Budget budget_;
  std::mutex mutex_;
  std::map<const Slab*, std::weak_ptr<const void>> bookings_;
};

/// The constants that a plan's steps read, on the GPU.
struct Weights {
  std::vector<uint64_t> addresses;  ///< By buffer.
  std::vector<std::shared_ptr<const void>> holds;
};

/// Takes what it can of a plan's constants from the weight store, and streams the rest to the GPU.
class WeightLoader {
 public:
  WeightLoader(const KernelPlan& plan, WeightAccount& account);

  /// Of the setup steps that have to run.
  std::vector<std::string> setup_sources() const;
  /// With the modules of those sources.
  Weights load(std::span<const std::shared_ptr<const Module>> modules) &&;

 private:
  struct Weight {
    std::shared_ptr<const Slab> slab;
    CUdeviceptr address;
  };
  struct Missing {
    int buffer = 0;
    std::optional<size_t> setup;
    std::string key;  ///< Empty if it is too small to share.
    std::shared_ptr<const Weight> weight{};
  };

  std::string key_of(int buffer, std::optional<size_t> setup) const;
  void allocate(std::span<Missing> together);
  void fill(std::span<const std::shared_ptr<const Module>> modules);

  const KernelPlan& plan_;
  WeightAccount& account_;
  Weights weights_;
  std::vector<Missing> missing_;
};

}  // namespace subito::cuda
