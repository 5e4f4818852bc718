// A 3x3 convolution by Winograd's F(2x2, 3x3): a tile of four outputs takes 16 products and not 36.
// Each of the 16 is a GEMM whose rows are tiles. A task goes through them four at a time, so that
// its transformed input and its sums stay in the cache.
#include <algorithm>
#include <cmath>
#include <utility>

#include "cpu/compilation.h"
#include "cpu/gemm.h"
#include "cpu/region/region.h"
#include "cpu/simd/winograd_kernels.h"

namespace subito::cpu {
namespace {

constexpr int64_t kFloat = sizeof(float);
/// With fewer channels the transforms take what the products save.
constexpr int64_t kFewestChannels = 32;
/// As many as `zeros` has.
constexpr int64_t kMostChannels = 1024;

/// From three taps along an axis to four terms.
std::array<float, 4> transform_taps(float a, float b, float c) {
  return {a, (a + c + b) / 2, (a + c - b) / 2, c};
}

void pack_weights(const Workspace& workspace, const Operand& w, const MicroKernel& kernel,
                  const Packing& packing, std::byte* to) {
  const int64_t columns = w.shape[1];
  const auto cycles = static_cast<double>(16 * packing.bytes());
  workspace.for_each(ceil_div(columns, kernel.columns), cycles, [&](int64_t panel, std::byte*) {
    for (int64_t channel = 0; channel < w.shape[2]; ++channel) {
      std::byte* const row = to + packing.offset(channel, panel * kernel.columns);
      for (int64_t lane = 0; lane < kernel.columns; ++lane) {
        const int64_t column = panel * kernel.columns + lane;
        const auto tap = [&](int y, int x) {
          float value = 0;
          if (column < columns)
            std::memcpy(&value,
                        w.data(workspace) + column * w.pitches[1] + channel * w.pitches[2] +
                            y * w.pitches[3] + x * w.pitches[4],
                        kFloat);
          return value;
        };
        std::array<std::array<float, 4>, 3> lines{};
        for (int y = 0; y < 3; ++y) lines[y] = transform_taps(tap(y, 0), tap(y, 1), tap(y, 2));
        for (int x = 0; x < 4; ++x) {
          const std::array<float, 4> terms = transform_taps(lines[0][x], lines[1][x], lines[2][x]);
          for (int y = 0; y < 4; ++y)
            reinterpret_cast<float*>(row + (4 * y + x) * packing.bytes())[lane] = terms[y];
        }
      }
    }
  });
}

class WinogradLaunch final : public Launch {
 public:
  struct Setup {
    Setup(const ir::Step& step, Compilation& compilation)
        : step(step),
          packing(kernel, step.operands[1].shape[2].constant(),
                  step.operands[1].shape[1].constant()),
          epilogue(step.region, compilation.buffers()) {
      constexpr int64_t kVariety = -1;
      packed = compilation.pack(
          step.operands[1], {kVariety}, [&] { return 16 * packing.bytes(); },
          [&](const Workspace& workspace, std::byte* to) {
            pack_weights(workspace, {step.operands[1], DType::Float32, {}}, kernel, packing, to);
          });
    }

    const ir::Step& step;
    const MicroKernel& kernel = gemm_kernel(DType::Float32);
    Packing packing;
    RegionCode epilogue;
    Packed packed;
  };

  WinogradLaunch(const Setup& plan, Symbols symbols, int threads)
      : plan_(plan),
        x_(plan.step.operands[0], DType::Float32, symbols),
        epilogue_(plan.epilogue, symbols, worker_),
        channels_(x_.shape[1]),
        columns_(plan.step.operands[1].shape[1].constant()) {
    const std::vector<ir::WindowAxis>& window = std::get<ir::Conv>(plan.step.anchor).window;
    for (int a = 0; a < 2; ++a) {
      pad_[a] = window[a].pad_before.evaluate(symbols);
      outputs_[a] = window[a].output.evaluate(symbols);
    }
    across_ = ceil_div(outputs_[1], 2);
    down_ = ceil_div(outputs_[0], 2);
    tiles_ = checked_mul(x_.shape[0], down_ * across_);
    choose_blocks(threads);
    // An odd line between the four keeps them from sharing cache sets.
    input_pitch_ = block_tiles_ * channels_ + kCacheLine / kFloat;
    sum_pitch_ = block_tiles_ * block_columns_ + kCacheLine / kFloat;
    inputs_ = worker_.reserve(4 * input_pitch_ * kFloat);
    products_ = worker_.reserve(4 * sum_pitch_ * kFloat);
    sums_ = worker_.reserve(4 * sum_pitch_ * kFloat);
  }

  void run(const Workspace& workspace) const override {
    const int64_t column_blocks = ceil_div(columns_, block_columns_);
    const auto cycles = static_cast<double>(tiles_) * static_cast<double>(channels_ * columns_);
    workspace.for_each(ceil_div(tiles_, block_tiles_) * column_blocks, cycles,
                       [&](int64_t task, std::byte* scratch) {
                         const int64_t first = task / column_blocks * block_tiles_;
                         run_block(workspace, scratch, first,
                                   std::min(block_tiles_, tiles_ - first),
                                   task % column_blocks * block_columns_);
                       });
  }

 private:
  /// Each block of tiles reads all its columns' weights, and each block of columns transforms its
  /// tiles' input again. Of the blocks that the cache holds, these let the busiest thread end
  /// soonest.
  void choose_blocks(int threads) {
    constexpr int64_t kCacheFloats = (320 << 10) / kFloat;
    constexpr int64_t kMostTiles = 96;
    const MicroKernel& kernel = plan_.kernel;
    double best = 0;
    for (int64_t parts = 1; parts <= ceil_div(columns_, 2 * kernel.columns); ++parts) {
      const int64_t columns = round_up(ceil_div(columns_, parts), kernel.columns);
      const int64_t most =
          std::clamp(kCacheFloats / (4 * channels_ + 8 * columns), 4 * kernel.rows, kMostTiles);
      for (int64_t bands = ceil_div(tiles_, most), end = bands + threads; bands < end; ++bands) {
        const int64_t tiles = round_up(ceil_div(tiles_, bands), bands > 1 ? kernel.rows : 1);
        const int64_t rounds =
            ceil_div(ceil_div(tiles_, tiles) * ceil_div(columns_, columns), threads);
        const auto cost =
            static_cast<double>(rounds) * static_cast<double>((tiles + 6) * (columns + 8));
        if (best > 0 && cost >= best) continue;
        best = cost;
        block_tiles_ = tiles;
        block_columns_ = columns;
      }
    }
  }

  std::array<const float*, 4> pixels_of(const Workspace& workspace, int64_t tile, int line) const {
    const int64_t y = tile / across_ % down_ * 2 + line - pad_[0];
    const int64_t left = tile % across_ * 2 - pad_[1];
    const std::byte* const image = x_.data(workspace) + tile / across_ / down_ * x_.pitches[0];
    std::array<const float*, 4> pixels{};
    for (int64_t x = left; x < left + 4; ++x) {
      const bool is_inside = y >= 0 && y < x_.shape[2] && x >= 0 && x < x_.shape[3];
      pixels[x - left] = reinterpret_cast<const float*>(
          is_inside ? image + y * x_.pitches[2] + x * x_.pitches[3] : zeros());
    }
    return pixels;
  }

  /// A weight, from the terms that `transform_taps` made of it and its neighbours.
  float tap(int y, int x, int64_t channel, int64_t column) const {
    const int64_t lane = column % plan_.kernel.columns;
    const std::byte* const row = plan_.packed.get() + plan_.packing.offset(channel, column - lane);
    const auto undo = [](int index, const auto& term) {
      return index == 1 ? term(1) - term(2) : term(index == 0 ? 0 : 3);
    };
    return undo(y, [&](int down) {
      return undo(x, [&](int across) {
        return reinterpret_cast<const float*>(row +
                                              (4 * down + across) * plan_.packing.bytes())[lane];
      });
    });
  }

  /// The transforms subtract an infinite input from itself. So an output that has such inputs is
  /// summed again, from those alone.
  void restore_infinities(const Workspace& workspace, int64_t tile, int line, int place,
                          int64_t column, std::span<float> sums) const {
    bool is_first = true;
    for (int at = 0; at < 9; ++at) {
      const float* const pixel = pixels_of(workspace, tile, line + at / 3)[place + at % 3];
      for (int64_t channel = 0; channel < channels_; ++channel) {
        if (std::isfinite(pixel[channel])) continue;
        if (std::isnan(pixel[channel])) {
          std::ranges::fill(sums, pixel[channel]);
          return;
        }
        if (std::exchange(is_first, false)) std::ranges::fill(sums, 0.F);
        for (int64_t c = 0; c < std::ssize(sums); ++c)
          sums[c] += pixel[channel] * tap(at / 3, at % 3, channel, column + c);
      }
    }
  }

  void run_block(const Workspace& workspace, std::byte* scratch, int64_t first, int64_t tiles,
                 int64_t column) const {
    constexpr std::array<std::array<int, 2>, 4> kInputLines{{{0, 2}, {1, 2}, {2, 1}, {1, 3}}};
    auto* const inputs = reinterpret_cast<float*>(scratch + inputs_);
    auto* const products = reinterpret_cast<float*>(scratch + products_);
    auto* const upper = reinterpret_cast<float*>(scratch + sums_);
    float* const lower = upper + 2 * sum_pitch_;
    const int64_t columns = std::min(block_columns_, columns_ - column);
    const int64_t pitch = round_up(columns, plan_.kernel.columns);
    const Packing& packing = plan_.packing;
    const auto weights = [&](int term) {
      return plan_.packed.get() + term % 16 * packing.bytes() + packing.offset(0, column);
    };
    for (int line = 0; line < 4; ++line) {
      for (int64_t t = 0; t < tiles; ++t) {
        kernels_.transform_input(pixels_of(workspace, first + t, kInputLines[line][0]),
                                 pixels_of(workspace, first + t, kInputLines[line][1]),
                                 line == 1 ? 1 : -1, channels_, inputs + t * channels_,
                                 input_pitch_);
      }
      for (int i = 0; i < 4; ++i) {
        multiply(plan_.kernel,
                 {.rows = tiles,
                  .columns = columns,
                  .depth = channels_,
                  .b = weights(4 * line + i),
                  .panel_pitch = packing.panel_pitch(),
                  .next_b = weights(4 * line + i + 1),
                  .c = reinterpret_cast<std::byte*>(products + i * sum_pitch_),
                  .c_pitch = pitch * kFloat},
                 tile_of(inputs + i * input_pitch_, channels_));
      }
      for (int64_t t = 0; t < tiles; ++t) {
        kernels_.transform_output(line, products + t * pitch, sum_pitch_, pitch,
                                  upper + 2 * t * pitch, lower + 2 * t * pitch);
      }
    }
    for (int64_t at = 0; at < 4 * tiles; ++at) {
      const int line = at < 2 * tiles ? 0 : 1;
      const int64_t pixel = at - 2 * tiles * line;
      float* const sums = (line == 0 ? upper : lower) + pixel * pitch;
      if (std::isfinite(sums[0])) continue;
      restore_infinities(workspace, first + pixel / 2, line, static_cast<int>(pixel % 2), column,
                         {sums, static_cast<size_t>(columns)});
    }
    for (int64_t t = 0, count = 0; t < tiles; t += count) {
      const int64_t x = (first + t) % across_ * 2;
      const int64_t y = (first + t) / across_ % down_ * 2;
      const int64_t row = ((first + t) / across_ / down_ * outputs_[0] + y) * outputs_[1] + x;
      count = std::min(tiles - t, across_ - x / 2);
      for (int64_t line = 0; line < 2 && y + line < outputs_[0]; ++line) {
        epilogue_.run(workspace, scratch,
                      {row + line * outputs_[1], std::min(2 * count, outputs_[1] - x), column,
                       columns, tile_of((line == 0 ? upper : lower) + 2 * t * pitch, pitch)});
      }
    }
  }

  const Setup& plan_;
  const WinogradKernels& kernels_ = winograd_kernels();
  Operand x_;
  Epilogue epilogue_;
  int64_t channels_;
  int64_t columns_;
  std::array<int64_t, 2> pad_{};
  std::array<int64_t, 2> outputs_{};
  int64_t across_ = 0;  ///< Tiles in a line,
  int64_t down_ = 0;    ///< and lines of them in an image.
  int64_t tiles_ = 0;
  int64_t block_tiles_ = 0;
  int64_t block_columns_ = 0;
  int64_t input_pitch_ = 0;  ///< In floats, from one of the four terms to the next.
  int64_t sum_pitch_ = 0;
  int64_t inputs_ = 0;
  int64_t products_ = 0;
  int64_t sums_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> compile_winograd(const ir::Step& step, Compilation& compilation) {
  const auto& conv = std::get<ir::Conv>(step.anchor);
  const ir::Strided& w = step.operands[1];
  const auto suits = [](const ir::WindowAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 &&
           axis.output.upper_bound() >= 4;
  };
  const int64_t channels = w.shape[2].constant();
  if (conv.transposed || conv.exact || conv.window.size() != 2 ||
      !std::ranges::all_of(conv.window, suits) || w.shape[0] != 1 ||
      compilation.dtype_of(w) != DType::Float32 || !compilation.can_pack(w) ||
      channels > kMostChannels || std::min(channels, w.shape[1].constant()) < kFewestChannels) {
    return nullptr;
  }
  return std::make_unique<KernelOf<WinogradLaunch>>(step, compilation);
}

}  // namespace subito::cpu
