#include "cpu/gemm.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace subito::cpu {
namespace {

// The B of a sweep, that of the next, and the block's sums share the second-level cache.
constexpr int64_t kWeightBytes = 128 << 10;
constexpr int64_t kSumBytes = 96 << 10;
constexpr int64_t kMostRows = 384;
/// Wider vectors come with larger caches, and a lone row reads this many panels at once.
constexpr int64_t kFewestPanels = 4;
/// What a core reads in a cycle from beyond its own caches.
constexpr double kBytesPerCycle = 8;

/// The size of the fewest equal parts of `size` that are no larger than `most`.
int64_t even_part(int64_t size, int64_t most) {
  return size <= most ? size : ceil_div(size, ceil_div(size, most));
}

/// The size of a product or of its blocks.
struct Extent {
  int64_t strips;
  int64_t panels;
};

/// Chooses the blocks of `count` products.
struct Cutter {
  /// The largest blocks that the cache holds.
  Extent largest() const {
    const int64_t sweep = std::clamp<int64_t>(depth, 1, Blocking::kMostDepth);
    const int64_t columns =
        std::min(kWeightBytes / (sweep * kernel.element_size), Blocking::kMostColumns);
    return tallest(even_part(whole.panels, std::max(columns / kernel.columns, kFewestPanels)));
  }

  /// The blocks, none larger than those, with which the busiest thread ends soonest.
  Extent fairest(int threads) const {
    Extent best = largest();
    if (blocks(best) >= int64_t{8} * threads) return best;
    const auto cost = [&](const Extent& block) {
      return static_cast<double>(ceil_div(blocks(block), threads)) * cycles(block);
    };
    for (int64_t panels = best.panels; panels > 0; --panels) {
      if (even_part(whole.panels, panels) != panels) continue;
      const int64_t across = count * ceil_div(whole.panels, panels);
      const int64_t fewest_rounds = ceil_div(blocks(tallest(panels)), threads);
      for (int64_t rounds = fewest_rounds; rounds < fewest_rounds + 3; ++rounds) {
        const Extent block{ceil_div(whole.strips, rounds * threads / across), panels};
        if (cost(block) < cost(best)) best = block;
      }
    }
    return best;
  }

  /// Multiplying, fetching both operands, and the epilogue.
  double cycles(const Extent& block) const {
    const auto height = static_cast<double>(std::min(block.strips * kernel.rows, rows));
    const auto panels = static_cast<double>(block.panels);
    const double fetched = (height + panels * static_cast<double>(kernel.columns)) *
                           static_cast<double>(kernel.element_size);
    const double step = height * panels / static_cast<double>(kernel.depth_unit);
    return static_cast<double>(depth) * (step + fetched / kBytesPerCycle) +
           height * (8 * panels + 24);
  }

  Extent tallest(int64_t panels) const {
    const int64_t height =
        std::min(kSumBytes / (kernel.sum_size * panels * kernel.columns), kMostRows);
    return {even_part(whole.strips, std::max<int64_t>(height / kernel.rows, 1)), panels};
  }

  int64_t blocks(const Extent& block) const {
    return count * ceil_div(whole.strips, block.strips) * ceil_div(whole.panels, block.panels);
  }

  const MicroKernel& kernel;
  int64_t count;
  int64_t rows;
  int64_t depth;
  Extent whole;
};

/// Takes all the rows of a block through one window's worth of its depth.
void sweep(const MicroKernel& kernel, const Block& block, BlockRows& rows, Window window,
           Strip strip, bool last) {
  std::array<RowPointers, Blocking::kMostTaps> pointers;
  strip.a = pointers.data();
  std::vector<SaturatingPairs::Pair> pairs;
  if (block.saturating != nullptr) pairs = block.saturating->within(strip);
  const int64_t batch =
      last ? std::max<int64_t>(2048 / (block.columns * kernel.rows), 1) * kernel.rows : block.rows;
  for (int64_t finished = 0; window.row < block.rows;) {
    // Two middling strips are faster than a full one and a sliver.
    const int64_t left = block.rows - window.row;
    window.rows = left >= 2 * kernel.rows ? kernel.rows : even_part(left, kernel.rows);
    const Regularity regular = rows.locate(window, pointers.data());
    const int64_t reach = std::min({regular.rows, finished + batch - window.row,
                                    left % kernel.rows == 0 ? left : left - kernel.rows});
    strip.repeats = reach >= 2 * window.rows ? reach / window.rows : 1;
    strip.a_step = window.rows * regular.pitch;
    strip.c = block.c + window.row * block.c_pitch;
    kernel.run[window.rows - 1](strip);
    if (!pairs.empty()) SaturatingPairs::correct(pairs, strip, window.rows);

    strip.prefetch += strip.repeats * strip.taps * strip.depth * strip.prefetch_step;
    window.row += strip.repeats * window.rows;
    if (last && (window.row - finished >= batch || window.row == block.rows)) {
      rows.finish(finished, window.row - finished);
      finished = window.row;
    }
  }
}

/// Packs a band of one panel as `byte_kernel` reads it: each column has four rows in one word.
void pack_quads(const Tile& from, int64_t rows, int64_t columns, int64_t panel_columns,
                std::byte* to) {
  constexpr int64_t kQuad = 4;
  for (int64_t row = 0; row < rows; row += kQuad, to += kQuad * panel_columns) {
    const int64_t height = std::min(kQuad, rows - row);
    if (height < kQuad || columns < panel_columns) std::memset(to, 0, kQuad * panel_columns);
    const Tile quad = from.from(row);
    if (height == kQuad && quad.column_pitch == 1) {
#pragma GCC ivdep
      for (int64_t c = 0; c < columns; ++c) {
        for (int64_t r = 0; r < kQuad; ++r) to[c * kQuad + r] = quad.at(r)[c];
      }
    } else {
      copy_tile(1, height, columns, quad, {to, 1, kQuad});
    }
  }
}

class MatrixRows final : public BlockRows {
 public:
  MatrixRows(const Tile& a, int64_t rows) : a_(a), rows_(rows) {}

  Regularity locate(const Window& window, RowPointers* pointers) override {
    for (int64_t r = 0; r < window.rows; ++r) pointers[0][r] = a_.at(window.row + r, window.first);
    return {rows_ - window.row, a_.row_pitch};
  }
  void finish(int64_t /*row*/, int64_t /*rows*/) override {}

 private:
  Tile a_;
  int64_t rows_;
};

}  // namespace

Packing::Packing(const MicroKernel& kernel, int64_t depth, int64_t columns)
    : element_size_(kernel.element_size),
      panel_columns_(kernel.columns),
      panel_pitch_(
          checked_mul(round_up(depth, kernel.depth_unit), kernel.columns * kernel.element_size)),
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
      if (element_size_ == 1) {
        pack_quads(from.from(row, column), height, width, panel_columns_, panel.data);
        continue;
      }
      copy_tile(size, height, width, from.from(row, column), widen != nullptr ? staged : panel);
      if (widen != nullptr) widen({height, width, panel, {staged}, dtype});
      fill_tile(element_size_, height, panel_columns_ - width, 0, panel.from(0, width));
    }
  }
}

Blocking::Blocking(const MicroKernel& kernel, int64_t count, int64_t rows, int64_t depth,
                   int64_t columns, int threads) {
  const Cutter cutter{
      kernel, count, rows, depth, {ceil_div(rows, kernel.rows), ceil_div(columns, kernel.columns)}};
  cycles = static_cast<double>(count) * cutter.cycles(cutter.whole);
  const bool is_shared = threads > 1 && cycles >= Workspace::kSmallStep;
  const Extent block = is_shared ? cutter.fairest(threads) : cutter.largest();
  block_rows = block.strips * kernel.rows;
  block_columns = block.panels * kernel.columns;
  row_blocks = ceil_div(rows, block_rows);
  column_blocks = ceil_div(columns, block_columns);
  c_pitch = block_columns * kernel.sum_size;
  c_bytes = block_rows * c_pitch;
}

const std::byte* zeros() {
  alignas(kCacheLine) static constexpr std::array<uint64_t, std::max(Blocking::kMostDepth,
                                                                     Blocking::kMostColumns)>
      kZeros{};
  return reinterpret_cast<const std::byte*>(kZeros.data());
}

void multiply(const MicroKernel& kernel, const Block& block, BlockRows& rows) {
  const int64_t depth_step =
      round_up(even_part(block.depth, Blocking::kMostDepth), kernel.depth_unit);
  const int64_t tap_step = even_part(
      block.taps,
      std::min(Blocking::kMostTaps, Blocking::kMostDepth / std::max<int64_t>(depth_step, 1)));
  const int64_t b_row = kernel.columns * kernel.element_size;
  // Each strip of a sweep fetches its share of the next sweep's B. A lone one has no time to spare.
  const int64_t strips = ceil_div(block.rows, kernel.rows);
  const int64_t prefetch_step = strips > 1 ? ceil_div(b_row, strips) : 0;

  Strip strip{.b = block.b,
              .panel_pitch = block.panel_pitch,
              .c_pitch = block.c_pitch,
              .columns = block.columns,
              .accumulate = block.accumulate};
  Window window;
  for (bool last = false; !last; strip.accumulate = true) {
    strip.taps = window.taps = std::min(tap_step, block.taps - window.tap);
    strip.depth = window.depth = std::min(depth_step, block.depth - window.first);
    const bool ends_taps = window.first + window.depth == block.depth;
    last = ends_taps && window.tap + window.taps == block.taps;
    const std::byte* next = last ? block.next_b : strip.b + window.taps * window.depth * b_row;
    strip.prefetch = next != nullptr && prefetch_step > 0 ? next : strip.b;
    strip.prefetch_step = next != nullptr ? prefetch_step : 0;
    sweep(kernel, block, rows, window, strip, last);
    strip.b = next;
    window.first = ends_taps ? 0 : window.first + window.depth;
    if (ends_taps) window.tap += window.taps;
  }
}

void multiply(const MicroKernel& kernel, const Block& block, const Tile& a) {
  MatrixRows rows(a, block.rows);
  multiply(kernel, block, rows);
}

bool suits_multiply_row(int64_t rows, DType dtype, int64_t row_pitch, int64_t column_pitch) {
  return rows <= 2 && dtype == DType::Float32 &&
         (row_pitch == sizeof(float) || column_pitch == sizeof(float));
}

}  // namespace subito::cpu
