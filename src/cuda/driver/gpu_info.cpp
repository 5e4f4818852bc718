#include "cuda/driver/gpu_info.h"

#include "base/error.h"

namespace subito::cuda {

GpuRates GpuRates::of(int arch) {
  if (arch < 75) return {512, 64, 24};
  if (arch < 80) return {256, 64, 24};
  if (arch == 80) return {1024, 64, 40};
  if (arch == 87) return {1024, 128, 32};
  if (arch >= 90 && arch < 120) return {1280, 128, 57};
  return {256, 128, 24};
}

bool GpuInfo::has_tensor_cores(DType dtype) const {
  using enum DType;
  if (dtype == Float16) return true;
  if (dtype == Int8 || dtype == UInt8) return arch >= 75;
  if (dtype == Float32 || dtype == BFloat16) return arch >= 80;
  return dtype == Float8E4M3FN && arch >= 89;
}

GpuInfo typical_gpu(int arch) {
  const auto card = [&](const char* name, int multiprocessors, int block_kib, int total_kib) {
    return GpuInfo{name, arch, multiprocessors, block_kib << 10, total_kib << 10};
  };
  switch (arch) {
    case 70: return card("V100", 80, 96, 96);
    case 75: return card("T4", 40, 64, 64);
    case 80: return card("A100", 108, 163, 164);
    case 86: return card("RTX 3080", 68, 99, 100);
    case 87: return card("Jetson AGX Orin", 16, 163, 164);
    case 89: return card("RTX 4080", 76, 99, 100);
    case 90: return card("H100", 132, 227, 228);
    case 100: return card("B200", 148, 227, 228);
    case 120: return card("RTX 5080", 84, 99, 100);
    default:
      fail(ErrorCode::InvalidArgument,
           "there is no description of sm_{}: choose 70, 75, 80, 86, 87, 89, 90, 100 or 120", arch);
  }
}

}  // namespace subito::cuda
