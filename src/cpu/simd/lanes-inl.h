// Float32 vectors, and their ragged ends. Included once for each instruction set.
#if defined(SUBITO_CPU_SIMD_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBITO_CPU_SIMD_LANES_INL_H
#undef SUBITO_CPU_SIMD_LANES_INL_H
#else
#define SUBITO_CPU_SIMD_LANES_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace subito::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
using IntVector = hn::Vec<Ints>;
inline constexpr int64_t kLanes = hn::MaxLanes(Floats());
/// A panel of a packed matrix is two vectors wide.
inline constexpr int kPanelVectors = 2;
inline constexpr int64_t kPanel = kPanelVectors * kLanes;

HWY_INLINE Vector splat(float x) { return hn::Set(Floats(), x); }
HWY_INLINE IntVector splat_int(int32_t x) { return hn::Set(Ints(), x); }
HWY_INLINE IntVector as_ints(Vector x) { return hn::BitCast(Ints(), x); }
HWY_INLINE Vector as_floats(IntVector x) { return hn::BitCast(Floats(), x); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vector x, float* to) { hn::StoreU(x, Floats(), to); }

/// Into the second level of cache.
HWY_INLINE void prefetch(const void* address) {
#ifdef __GNUC__
  __builtin_prefetch(address, 0, 2);
#else
  hwy::Prefetch(static_cast<const char*>(address));
#endif
}

/// Touches only the first `count` elements. The other lanes are zero.
HWY_INLINE Vector load_first(const float* from, int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  float lanes[kLanes] = {};
  for (int64_t i = 0; i < count && i < kLanes; ++i) lanes[i] = from[i];
  return load(lanes);
#else
  return hn::MaskedLoad(hn::FirstN(Floats(), count), Floats(), from);
#endif
}

}  // namespace subito::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
