#include "cuda/codegen/conv_halo.h"

#include <algorithm>

#include "base/checked.h"

namespace subito::cuda {
namespace {

/// The TMA's limit along each axis.
constexpr int64_t kLongestBox = 256;
constexpr int64_t kSwizzlePeriod = 1024;

/// The inputs under so many neighbouring windows.
int64_t reach(const Gemm::Axis& axis, int64_t outputs) {
  return (outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
}

std::optional<HaloLayout> lay_out(const Gemm& gemm, int tile_height, int tile_width) {
  const bool flat = gemm.axes.size() == 1;
  const Gemm::Axis down = flat ? Gemm::Axis{} : gemm.axes[0];
  const Gemm::Axis& across = gemm.axes.back();
  const int64_t height = reach(down, tile_height);
  int64_t width = reach(across, tile_width);
  const int64_t boxes = flat ? ceil_div(width, kLongestBox) : 1;
  if (flat) width = round_up(ceil_div(width, boxes), 8);
  if (std::max(width, height) > kLongestBox ||
      3 * boxes * width * height > 2 * gemm.taps * tile_height * tile_width) {
    return std::nullopt;
  }
  const int64_t pixel = gemm.chunk_bytes;
  const int64_t line = width * pixel;
  return HaloLayout{
      .width = checked_int(width),
      .height = checked_int(height),
      .boxes = checked_int(boxes),
      .box_bytes = checked_int(height * line),
      .pitch = checked_int(round_up(boxes * height * line, kSwizzlePeriod)),
      .group_pitch = checked_int(flat ? 8 * pixel : down.stride * line),
      .tap_pitch = {checked_int(down.dilation * line), checked_int(across.dilation * pixel)}};
}

}  // namespace

std::optional<HaloTile> plan_halo(const Gemm& gemm, int rows, int columns, int shared_per_block) {
  if (gemm.axes.empty() || gemm.axes.size() > 2 || gemm.axes.back().stride != 1) {
    return std::nullopt;
  }
  const int tile_width = gemm.axes.size() == 1 ? rows : kHaloTileWidth;
  std::optional<HaloLayout> layout = lay_out(gemm, rows / tile_width, tile_width);
  if (!layout) return std::nullopt;

  const int64_t room = shared_per_block - kBarrierBytes;
  const int64_t halo = layout->pitch;
  const int64_t slot = columns * gemm.chunk_bytes;
  const int64_t slots = gemm.taps * gemm.chunks_per_tap;
  // B can stay if a block always has the same columns.
  const bool b_stays =
      gemm.n.constant() <= int64_t{kMostTilesAcrossB} * columns && slots * slot + 2 * halo <= room;
  int64_t stages = (room - slots * slot) / halo;
  if (!b_stays) stages = 3 * halo + 6 * slot <= room ? 3 : 2;
  stages = std::min<int64_t>(stages, kMostStages);
  const int64_t b_slots =
      b_stays ? slots : std::min<int64_t>((room - stages * halo) / slot, kMostStages);
  if (b_slots < (b_stays ? 1 : 4)) return std::nullopt;
  layout->b_slots = checked_int(b_slots);
  return HaloTile{.layout = *layout,
                  .tile_height = rows / tile_width,
                  .tile_width = tile_width,
                  .b_stays = b_stays,
                  .stages = checked_int(stages),
                  .shared_bytes = checked_int(kBarrierBytes + stages * halo + b_slots * slot),
                  .loaded_bytes = gemm.chunks_per_tap * halo + (b_stays ? 0 : slots * slot),
                  .steps = slots * gemm.chunk_bytes / 32};
}

}  // namespace subito::cuda
