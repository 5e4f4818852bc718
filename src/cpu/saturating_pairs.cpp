#include "cpu/saturating_pairs.h"
#include "base/checked.h"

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

std::optional<SaturatingPairs> SaturatingPairs::find(const std::byte* packed, int64_t bytes) {
  if (saturating_byte_kernel() == nullptr) return std::nullopt;
  constexpr int64_t kStretch = 256;
  const auto* const weights = reinterpret_cast<const int8_t*>(packed);
  SaturatingPairs found;
  for (int64_t start = 0; start < bytes; start += kStretch) {
    const int64_t end = std::min(start + kStretch, bytes);
    if (!any_may_saturate(weights + start, end - start)) continue;
    for (int64_t at = start; at < end; at += 2) {
      if (may_saturate(weights + at)) found.addresses_.push_back(weights + at);
    }
    if (std::ssize(found.addresses_) > bytes / kLeastWeightsPerPair) return std::nullopt;
  }
  return found;
}

std::vector<SaturatingPairs::Pair> SaturatingPairs::within(const Strip& strip) const {
  const int64_t width = saturating_byte_kernel()->columns;
  const int64_t bytes = round_up(strip.taps * strip.depth, kQuad) * width;
  std::vector<Pair> pairs;
  for (int64_t column = 0; column < strip.columns; column += width) {
    const auto* panel =
        reinterpret_cast<const int8_t*>(strip.b) + column / width * strip.panel_pitch;
    for (auto it = std::ranges::lower_bound(addresses_, panel);
         it != addresses_.end() && *it < panel + bytes; ++it) {
      const int64_t at = *it - panel;
      const int64_t row = at / kQuad / width * kQuad + at % kQuad;
      pairs.push_back({column + at / kQuad % width, row / strip.depth, row % strip.depth, *it});
    }
  }
  return pairs;
}

void SaturatingPairs::correct(std::span<const Pair> pairs, const Strip& strip, int64_t rows) {
  for (int64_t i = 0; i < strip.repeats; ++i) {
    for (const Pair& pair : pairs) {
      for (int64_t r = 0; r < rows; ++r) {
        const auto* a =
            reinterpret_cast<const uint8_t*>(strip.a[pair.tap][r]) + i * strip.a_step + pair.k;
        const int32_t exact = a[0] * pair.weights[0] + a[1] * pair.weights[1];
        const int32_t lost = exact - std::clamp<int32_t>(exact, INT16_MIN, INT16_MAX);
        if (lost == 0) continue;
        auto* sums = reinterpret_cast<uint32_t*>(strip.c + (i * rows + r) * strip.c_pitch);
        sums[pair.column] += static_cast<uint32_t>(lost);
      }
    }
  }
}

}  // namespace subito::cpu
