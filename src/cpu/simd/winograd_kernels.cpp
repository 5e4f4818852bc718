#include "cpu/simd/winograd_kernels.h"

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/winograd_kernels.cpp"
#include <hwy/foreach_target.h>
// Highway's other headers come after that one.
#include <hwy/highway.h>

#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace subito::cpu::HWY_NAMESPACE {
namespace {

void transform_input(const std::array<const float*, 4>& first,
                     const std::array<const float*, 4>& second, float sign, int64_t channels,
                     float* out, int64_t pitch) {
  const std::array<const float*, 4> a = first;
  const std::array<const float*, 4> b = second;
  for (int64_t next = 0; next < channels; next += kLanes) {
    // The last vector may overlap the one before.
    const int64_t c = HWY_MIN(next, channels - kLanes);
    Vector d[4];
    for (int i = 0; i < 4; ++i) d[i] = hn::MulAdd(splat(sign), load(b[i] + c), load(a[i] + c));
    store(d[0] - d[2], out + c);
    store(d[1] + d[2], out + pitch + c);
    store(d[2] - d[1], out + 2 * pitch + c);
    store(d[1] - d[3], out + 3 * pitch + c);
  }
}

void transform_output(int line, const float* products, int64_t pitch, int64_t columns, float* upper,
                      float* lower) {
  for (int64_t c = 0; c < columns; c += kLanes) {
    Vector p[4];
    for (int i = 0; i < 4; ++i) p[i] = load(products + i * pitch + c);
    const Vector terms[] = {p[0] + p[1] + p[2], p[1] - p[2] - p[3]};
    for (int i = 0; i < 2; ++i) {
      const int64_t at = i * columns + c;
      if (line < 3) store(line == 0 ? terms[i] : load(upper + at) + terms[i], upper + at);
      if (line > 0) store(line == 1 ? terms[i] : load(lower + at) - terms[i], lower + at);
    }
  }
}

constexpr WinogradKernels kKernels{transform_input, transform_output};

}  // namespace

const WinogradKernels* winograd_of_target() { return &kKernels; }

}  // namespace subito::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace subito::cpu {

HWY_EXPORT(winograd_of_target);

const WinogradKernels& winograd_kernels() { return *HWY_DYNAMIC_DISPATCH(winograd_of_target)(); }

}  // namespace subito::cpu
#endif
