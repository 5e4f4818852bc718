#pragma once

#include <string>
#include <vector>

#include "cuda/driver/gpu_info.h"
#include "subito/diagnosis.h"

namespace subito::cuda {

/// The NVRTC that a `Nvrtc` with these arguments would use.
Finding inspect_nvrtc(int arch, int driver_version);

/// NVRTC, opened at run time and set up for one architecture. It needs no GPU and no driver.
class Nvrtc {
 public:
  /// Picks an NVRTC that suits both. With `portable`, or for a GPU newer than that NVRTC, it makes
  /// PTX for the driver to finish. Throws `DeviceUnavailable` with the places searched.
  Nvrtc(int arch, int driver_version, bool portable = false);

  /// The image of a module. `source` may include the files of src/cuda/kernels. Thread-safe.
  std::string compile(const std::string& source) const;
  /// Changes with all that `compile` depends on, besides its argument.
  const std::string& identity() const { return identity_; }

  struct Library;

 private:
  const Library* library_;
  bool makes_ptx_;
  std::vector<std::string> options_;
  std::string identity_;
};

}  // namespace subito::cuda
