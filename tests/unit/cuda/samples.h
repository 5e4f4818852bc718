// Small graphs that between them need every kind of kernel.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "cuda/codegen/planner.h"
#include "passes/harness.h"

namespace subito::cuda {

inline constexpr std::array kArchs{70, 75, 80, 86, 87, 89, 90, 100, 120};

struct Sample {
  std::string name;
  /// How the description of the kernel that it is about begins.
  std::string kind;
  /// The graph has two symbols: a batch and a length.
  std::function<ir::Value(passes::Net&, const ir::Dim&, const ir::Dim&)> build;

  /// Plans it as the back end does for a typical card.
  KernelPlan plan(int arch) const;
  /// That kernel, or null.
  const Kernel* find(const KernelPlan& plan) const;
};

void PrintTo(const Sample& sample, std::ostream* out);

/// The kernels that are alike on every card.
std::vector<Sample> portable_samples();
/// Those that a card runs on its own unit.
std::vector<Sample> gemm_samples();
/// Those that need tensor cores, and are otherwise decomposed.
std::vector<Sample> attention_samples();
/// Products of a few rows with weights.
std::vector<Sample> decoding_samples();
std::vector<Sample> byte_samples();
/// Only Hopper has a kernel for it.
Sample excitation_sample(DType dtype);

Sample sample_named(const std::string& name);

}  // namespace subito::cuda
