#include "cpu/saturating_pairs.h"

#include <algorithm>

namespace subito::cpu {
namespace {

constexpr int64_t kQuad = 4;
/// Correcting a pair takes as long as the kernel saves on about this many weights.
constexpr int64_t kLeastWeightsPerPair = 800;

/// 255 times 128 fits.
bool may_saturate(const int8_t* pair) {
  return static_cast<uint16_t>(pair[0] + pair[1] + 128) > 256;
}

bool any_may_saturate(const int8_t* weights, int64_t count) {
  uint16_t found = 0;
  for (int64_t i = 0; i < count / 2; ++i) found |= may_saturate(weights + 2 * i) ? 1 : 0;
  return found != 0;
}

}  // namespace

std::optional<SaturatingPairs> SaturatingPairs::find(const std::byte* packed,
                                                     const Packing& packing) {
  const int64_t columns = packing.panel_columns();
  constexpr int64_t kStretch = 256;
  const auto* const weights = reinterpret_cast<const int8_t*>(packed);
  SaturatingPairs found;
  for (int64_t start = 0; start < packing.bytes(); start += kStretch) {
    const int64_t end = std::min(start + kStretch, packing.bytes());
    if (!any_may_saturate(weights + start, end - start)) continue;
    for (int64_t at = start; at < end; at += 2) {
      if (!may_saturate(weights + at)) continue;
      const int64_t quad = at % packing.panel_pitch() / kQuad;
      found.pairs_.push_back({at / packing.panel_pitch() * columns + quad % columns,
                              quad / columns * kQuad + at % kQuad, weights[at], weights[at + 1]});
    }
    if (std::ssize(found.pairs_) > packing.bytes() / kLeastWeightsPerPair) return std::nullopt;
  }
  std::ranges::sort(found.pairs_, {}, &Pair::column);
  return found;
}

void SaturatingPairs::correct(const uint8_t* a, int64_t first, std::span<int32_t> sums) const {
  for (auto pair = std::ranges::lower_bound(pairs_, first, {}, &Pair::column);
       pair != pairs_.end() && pair->column < first + std::ssize(sums); ++pair) {
    const int32_t exact = a[pair->row] * pair->first + a[pair->row + 1] * pair->second;
    const int32_t lost = exact - std::clamp<int32_t>(exact, INT16_MIN, INT16_MAX);
    int32_t& sum = sums[pair->column - first];
    sum = static_cast<int32_t>(static_cast<uint32_t>(sum) + static_cast<uint32_t>(lost));
  }
}

}  // namespace subito::cpu
