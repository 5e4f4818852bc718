#pragma once

#include <string>
#include "subito/tensor.h"

namespace subito::cuda {

/// What the system keeps of a multiprocessor's shared memory for each block.
inline constexpr int kReservedBytes = 1024;

/// What one multiprocessor does in a cycle.
struct GpuRates {
  int mma;  ///< Multiply-adds of `mma.sync` on 16-bit operands, with float32 sums.
  int fma;  ///< Those of ordinary float32 arithmetic.
  int l2_bytes;

  /// Where cards of one architecture differ, those of the GeForce ones.
  static GpuRates of(int arch);
};

/// All that choosing kernels and launches may know of a GPU.
struct GpuInfo {
  std::string name;
  int arch = 0;  ///< 89 for compute capability 8.9.
  int multiprocessors = 0;
  int shared_per_block = 0;  ///< In bytes.
  int shared_per_multiprocessor = 0;
  bool shares_host_memory = false;  ///< As on a Jetson.
  GpuRates rates = GpuRates::of(arch);

  /// For operands of this dtype. Float32 counts as TF32.
  bool has_tensor_cores(DType dtype) const;
  bool has_wgmma() const { return arch == 90; }
  bool has_ldmatrix() const { return arch >= 75; }
  bool has_async_copies() const { return arch >= 80; }
  bool has_pdl() const { return arch >= 90; }
};

/// A common card of an architecture, for testing its code paths on another GPU or on none.
/// Throws for an architecture that it does not know.
GpuInfo typical_gpu(int arch);

}  // namespace subito::cuda
