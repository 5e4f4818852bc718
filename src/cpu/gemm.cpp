#include "cpu/gemm.h"

#include "base/dtype.h"

namespace subito::cpu {

Packing::Packing(const MicroKernel& kernel, int64_t depth, int64_t columns)
    : element_size_(kernel.element_size),
      panel_columns_(kernel.columns),
      panel_pitch_(checked_mul(depth, kernel.columns * kernel.element_size)),
      bytes_(checked_mul(panel_pitch_, ceil_div(columns, kernel.columns))) {}

void Packing::pack(const Tile& from, DType dtype, int64_t rows, int64_t columns,
                   std::byte* to) const {
  // A band of rows is read across all its panels, so that the source is read in order.
  constexpr int64_t kBand = 32;
  constexpr int64_t kWidestPanel = 32;
  const int64_t size = size_of(dtype);
  const Loop widen = size != element_size_ ? decode_loop(dtype) : nullptr;
  std::array<uint16_t, kBand * kWidestPanel> codes;
  const Tile staged = tile_of(codes.data(), panel_columns_);
  for (int64_t row = 0; row < rows; row += kBand) {
    const int64_t height = std::min(kBand, rows - row);
    for (int64_t column = 0; column < columns; column += panel_columns_) {
      const int64_t width = std::min(panel_columns_, columns - column);
      const Tile panel{to + offset(row, column), panel_columns_ * element_size_, element_size_};
      copy_tile(size, height, width, from.from(row, column), widen != nullptr ? staged : panel);
      if (widen != nullptr) widen({height, width, panel, {staged}, dtype});
      fill_tile(element_size_, height, panel_columns_ - width, 0, panel.from(0, width));
    }
  }
}

Blocking::Blocking(const MicroKernel& kernel, int64_t count, int64_t rows, int64_t depth,
                   int64_t columns, int threads) {
  const int64_t strips = ceil_div(rows, kernel.rows);
  const int64_t panels = ceil_div(columns, kernel.columns);
  cycles = static_cast<double>(count) * static_cast<double>(rows + 2) *
           static_cast<double>(panels) * static_cast<double>(depth + 8);

  // The B of a sweep, that of the next, and the block's sums share the second-level cache.
  const int64_t sweep = std::clamp<int64_t>(depth, 1, kMostDepth);
  const int64_t width = std::min(kMostColumns, (128 << 10) / (sweep * kernel.element_size));
  column_blocks = ceil_div(panels, std::max<int64_t>(width / kernel.columns, 1));
  const int64_t height = std::min<int64_t>(
      (96 << 10) / kernel.element_size / (ceil_div(panels, column_blocks) * kernel.columns), 384);
  row_blocks = ceil_div(strips, std::max<int64_t>(height / kernel.rows, 1));

  // Threads want several blocks each, or else equal numbers. Cutting the longer side repeats least.
  const auto is_balanced = [&] {
    const int64_t blocks = count * row_blocks * column_blocks;
    return blocks >= int64_t{8} * threads || blocks % threads == 0;
  };
  while (cycles >= Frame::kSmallStep && !is_balanced() &&
         (row_blocks < strips || column_blocks < panels)) {
    const bool taller = rows / row_blocks > columns / column_blocks;
    ++(column_blocks == panels || (taller && row_blocks < strips) ? row_blocks : column_blocks);
  }
  block_rows = ceil_div(strips, row_blocks) * kernel.rows;
  block_columns = ceil_div(panels, column_blocks) * kernel.columns;
  row_blocks = ceil_div(rows, block_rows);
  column_blocks = ceil_div(columns, block_columns);
  c_pitch = block_columns * kernel.element_size;
  c_bytes = block_rows * c_pitch;
}

const std::byte* zeros() {
  alignas(kCacheLine) static constexpr std::array<uint64_t, std::max(Blocking::kMostDepth,
                                                                     Blocking::kMostColumns)>
      kZeros{};
  return reinterpret_cast<const std::byte*>(kZeros.data());
}

void multiply(const MicroKernel& kernel, const Block& block, const Tile& a) {
  const auto locate = [&](const Window& window, RowPointers* pointers) {
    for (int64_t r = 0; r < window.rows; ++r) {
      pointers[0][r] = a.at(window.row + r) + window.first * kernel.element_size;
    }
  };
  multiply(kernel, block, locate, [](int64_t, int64_t) {});
}

}  // namespace subito::cpu
