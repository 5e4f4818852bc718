#include "cuda/kernels/tiling.h"

#include <algorithm>
#include <limits>

#include "base/checked.h"
#include "base/dtype.h"

namespace subito::cuda {
namespace {

constexpr std::array kWgmmaTiles{
    Tile{64, 16, 128, 4, false},   Tile{64, 32, 128, 4, true},   Tile{64, 48, 128, 3, true},
    Tile{64, 64, 128, 3, true},    Tile{64, 96, 128, 3, false},  Tile{64, 128, 128, 3, false},
    Tile{128, 16, 256, 3, false},  Tile{128, 32, 256, 3, true},  Tile{128, 64, 256, 2, true},
    Tile{128, 96, 256, 2, false},  Tile{128, 128, 256, 2, true}, Tile{128, 192, 256, 1, false},
    Tile{128, 256, 256, 1, false}, Tile{256, 32, 256, 2, false}, Tile{256, 64, 256, 2, false},
    Tile{256, 128, 256, 1, false}};
constexpr std::array kStreamingTiles{
    Tile{128, 32, 128, 1, false, 3},  Tile{128, 64, 128, 1, false, 3},
    Tile{64, 96, 128, 1, false, 3},   Tile{64, 128, 128, 1, false, 3},
    Tile{256, 64, 128, 1, false, 2},  Tile{128, 96, 128, 1, false, 2},
    Tile{128, 128, 128, 1, false, 2}, Tile{128, 160, 128, 1, false, 2},
    Tile{128, 192, 256, 1, false, 1}, Tile{128, 256, 256, 1, false, 1},
    Tile{256, 128, 256, 1, false, 1}, Tile{192, 192, 384, 1, false, 1}};
constexpr std::array kPatchTiles{
    Tile{256, 8, 128, 1, false, 3},   Tile{256, 16, 128, 1, false, 3},
    Tile{64, 128, 128, 1, false, 3},  Tile{128, 32, 128, 1, false, 3},
    Tile{256, 32, 128, 1, false, 3},  Tile{128, 64, 128, 1, false, 3},
    Tile{256, 64, 128, 1, false, 2},  Tile{128, 96, 128, 1, false, 2},
    Tile{128, 128, 128, 1, false, 2}, Tile{128, 32, 256, 1, false, 1},
    Tile{128, 64, 256, 1, false, 1},  Tile{128, 128, 256, 1, false, 1}};
constexpr std::array kMmaTiles{Tile{64, 32, 128, 3, true}, Tile{64, 64, 128, 3, true},
                               Tile{128, 32, 128, 2, false}, Tile{128, 64, 128, 2, true},
                               Tile{128, 128, 256, 1, true}};
constexpr std::array kPlainTiles{Tile{64, 16, 256, 2, true}, Tile{64, 64, 256, 1, true},
                                 Tile{128, 64, 256, 1, false}};

/// The largest tile that is split through global memory.
constexpr int kSplitTileRows = 64;

int stage_bytes(const Tile& tile) { return (tile.rows + tile.columns) * kStageBytes; }

}  // namespace

Tiling::Tiling(const Product& product, const GpuInfo& gpu)
    : engine_(product.engine),
      sum_bytes_(static_cast<int>(element_size(register_type(product.dtype)))),
      multiprocessors_(gpu.multiprocessors),
      shared_per_block_(gpu.shared_per_block),
      shared_per_multiprocessor_(gpu.shared_per_multiprocessor) {
  std::span<const Tile> all = kPlainTiles;
  if (engine_ == Engine::Mma) all = kMmaTiles;
  if (engine_ == Engine::Wgmma) all = kWgmmaTiles;
  std::ranges::copy_if(all, std::back_inserter(tiles_), [&](const Tile& tile) {
    return shared_bytes(tile, 2) <= shared_per_block_;
  });
  if (!product.can_stream) return;
  std::ranges::copy(kStreamingTiles, std::back_inserter(tiles_));
  for (Tile tile : kPatchTiles) {
    tile.patches = plan_patches(product, tile.rows, tile.columns, shared_per_block_);
    if (tile.patches && tile.columns % (4 * lane_columns(product.width)) == 0) {
      tiles_.push_back(tile);
    }
  }
}

Tiling::Stream Tiling::stream(const Tile& tile, const ProductSize& size) const {
  const int room = shared_per_block_ - kBarrierBytes;
  const int a_bytes = tile.rows * kStageBytes;
  const int64_t tiles = tile_count(tile, size);
  const int64_t across = ceil_div(size.n, tile.columns);
  const auto blocks = [&](bool b_stays) {
    return std::min(tiles, b_stays ? multiprocessors_ / across * across : multiprocessors_);
  };
  if (const auto& patches = tile.patches) {
    return {blocks(patches->b_stays), patches->b_stays, patches->stages, patches->shared_bytes};
  }
  // B can stay if a block always has the same columns, and that leaves A enough stages.
  const int64_t whole_b = size.k_tiles * tile.columns * kStageBytes;
  if (across <= kMostTilesAcrossB && whole_b + std::max(3 * a_bytes, 64 << 10) <= room) {
    const auto stages =
        static_cast<int>(std::min<int64_t>((room - whole_b) / a_bytes, kMostStages));
    return {blocks(true), true, stages,
            static_cast<int>(kBarrierBytes + whole_b) + stages * a_bytes};
  }
  const int stages = std::min(room / stage_bytes(tile), kMostStages);
  return {blocks(false), false, stages, kBarrierBytes + stages * stage_bytes(tile)};
}

/// Those of the busiest multiprocessor.
int64_t Tiling::streaming_cycles(const Tile& tile, const ProductSize& size) const {
  const int64_t area = int64_t{tile.rows} * tile.columns;
  const int64_t turns = ceil_div(tile_count(tile, size), multiprocessors_);
  if (const auto& patches = tile.patches) {
    // A narrow wgmma takes the time in which it reads its operands.
    const int64_t step = tile.rows / 64 * std::max(tile.columns / 2, 16 + tile.columns / 4);
    const int64_t products = std::max(patches->steps * step, patches->loaded_bytes / 40);
    const int64_t epilogue = 32 * area / tile.threads;
    return products + epilogue +
           (turns - 1) * std::max(products, (products + epilogue) / tile.teams);
  }
  const int64_t loads = stream(tile, size).b_stays ? tile.rows * kStageBytes : stage_bytes(tile);
  return turns * (size.k_tiles * std::max(area / 32, loads / 48) + area / 8 / tile.teams);
}

/// Streaming pays once a multiprocessor has several tiles, or with patches, about one.
std::vector<Choice> Tiling::promising_streams(const ProductSize& size, bool patches) const {
  const size_t most = patches ? 4 : 5;
  std::vector<std::pair<int64_t, int>> ranked;
  for (int variant = 0; variant < std::ssize(tiles_); ++variant) {
    const Tile& tile = tiles_[variant];
    if (tile.teams == 0 || tile.patches.has_value() != patches || size.k_tiles == 0) continue;
    const int64_t quarters = patches ? (tile.teams > 1 ? 4 : 2) : 3 * std::min(tile.teams, 2);
    if (4 * tile_count(tile, size) >= quarters * multiprocessors_) {
      ranked.emplace_back(streaming_cycles(tile, size), variant);
    }
  }
  std::ranges::sort(ranked);
  std::vector<Choice> choices;
  for (const auto& [cycles, variant] : ranked) {
    if (choices.size() < most && 2 * cycles <= 3 * ranked[0].first) choices.push_back({variant});
  }
  return choices;
}

int64_t Tiling::tiles_m(const Tile& tile, const ProductSize& size) {
  if (!tile.patches || size.m == 0) return ceil_div(size.m, tile.rows);
  return size.m / (size.height * size.width) * ceil_div(size.height, tile.patches->tile_height) *
         ceil_div(size.width, tile.patches->tile_width);
}

int64_t Tiling::tile_count(const Tile& tile, const ProductSize& size) const {
  return checked_mul(tiles_m(tile, size) * ceil_div(size.n, tile.columns), size.batch);
}

int Tiling::fixed_stages(const Tile& tile) const {
  if (engine_ == Engine::Plain) return 2;
  const int shared =
      std::clamp((shared_per_multiprocessor_ / 2 - kReservedBytes) / stage_bytes(tile), 3, 4);
  return std::min(shared, shared_per_block_ / stage_bytes(tile));
}

int Tiling::shared_bytes(const Tile& tile, int stages) const {
  const int results = tile.rows * (tile.columns + kTilePadding) * sum_bytes_;
  return std::max(stages * stage_bytes(tile), results) +
         (engine_ == Engine::Wgmma ? kBarrierBytes : 0);
}

int64_t Tiling::partial_elements() const {
  if (engine_ == Engine::Wgmma) return 0;
  return int64_t{2} * multiprocessors_ * kSplitTileRows * (kSplitTileRows + kTilePadding);
}

/// As deep as leaves room for `resident` blocks.
int Tiling::stages_for(const Tile& tile, int64_t k_tiles, int64_t resident) const {
  if (engine_ != Engine::Wgmma) return fixed_stages(tile);
  const int64_t room = shared_per_multiprocessor_ / resident - kReservedBytes - kBarrierBytes;
  const int64_t fitting = std::clamp<int64_t>(room / stage_bytes(tile), 2, kMostStages);
  return static_cast<int>(std::clamp<int64_t>(k_tiles, 1, fitting));
}

/// Calls `visit` with each sensible split of a tile, and the k tiles that one block then has.
template <class Visit>
void Tiling::for_each_split(int variant, const ProductSize& size, Visit visit) const {
  const Tile& tile = tiles_[variant];
  const int64_t blocks = tile_count(tile, size);
  if (tile.teams > 0) return;
  visit(1, size.k_tiles);
  if (engine_ != Engine::Wgmma && (tile.rows > kSplitTileRows || blocks > kArrivalCounters)) return;
  for (const int splits : {2, 3, 4, 6, kMostSplits}) {
    const int64_t each = ceil_div(size.k_tiles, splits);
    if (blocks * splits > int64_t{2} * multiprocessors_ || each < 2) return;
    if (each * (splits - 1) < size.k_tiles) visit(splits, each);
  }
}

// The numbers for wgmma are a least-squares fit to 12,000 timings of the benchmark's layers on an
// H100. The other engines differ in their rate of arithmetic and in the cost of a split.
double Tiling::estimated_cycles(const Choice& choice, const ProductSize& size) const {
  const Tile& tile = tiles_[choice.variant];
  const bool hopper = engine_ == Engine::Wgmma;
  const double area = tile.rows * tile.columns;
  const auto k_tiles = static_cast<double>(ceil_div(size.k_tiles, choice.splits));
  // Larger clusters do not divide the groups that multiprocessors come in.
  const int usable = hopper && choice.splits > 2 ? multiprocessors_ * 10 / 11 : multiprocessors_;
  const int64_t in_turn = ceil_div(tile_count(tile, size) * choice.splits, usable);
  const int resident =
      std::clamp(shared_per_multiprocessor_ / (shared_bytes(tile, choice.stages) + kReservedBytes),
                 1, tile.resident);
  const auto waves = static_cast<double>(ceil_div(in_turn, resident));

  double results_per_cycle = engine_ == Engine::Mma ? 18 : 4;
  if (hopper) results_per_cycle = 37;
  const double stage = std::max(area / results_per_cycle, stage_bytes(tile) / 67.0);
  double epilogue = area / choice.splits / 3;
  double wait = 2700;
  if (choice.splits > 1) {
    epilogue += hopper ? area / 8 : area * choice.splits / 6;
    wait += (hopper ? 1700 : 3000) + 70 * choice.splits;
  }
  // A multiprocessor's blocks share its arithmetic and its loads, and hide each other's waits.
  const double alone = wait + epilogue + k_tiles * std::max(stage, 70 + 510.0 / choice.stages);
  const double busy = static_cast<double>(in_turn) * (k_tiles * stage + epilogue);
  return std::max(waves * alone, busy + wait * (1 + 0.7 * (waves - 1) / resident));
}

Choice Tiling::best(const ProductSize& size, std::span<const int> variants) const {
  Choice best{variants[0]};
  double least = std::numeric_limits<double>::infinity();
  for (const int variant : variants) {
    const Tile& tile = tiles_[variant];
    for_each_split(variant, size, [&](int splits, int64_t k_tiles) {
      // Even a block that is alone leaves room for the next kernel's, which can then start early.
      const int64_t in_turn = ceil_div(tile_count(tile, size) * splits, multiprocessors_);
      const int64_t resident = std::min<int64_t>(std::max<int64_t>(in_turn, 2), tile.resident);
      const Choice choice{variant, splits, stages_for(tile, k_tiles, resident)};
      const double cycles = estimated_cycles(choice, size);
      if (cycles < least) best = choice;
      least = std::min(least, cycles);
    });
  }
  return best;
}

std::vector<Choice> Tiling::promising(const ProductSize& size) const {
  std::vector<std::pair<double, Choice>> ranked;
  for (int variant = 0; variant < std::ssize(tiles_); ++variant) {
    for_each_split(variant, size, [&](int splits, int64_t k_tiles) {
      for (int resident = 1; resident <= tiles_[variant].resident; ++resident) {
        const Choice choice{variant, splits, stages_for(tiles_[variant], k_tiles, resident)};
        if (resident == 1 || ranked.back().second != choice) {
          ranked.emplace_back(estimated_cycles(choice, size), choice);
        }
      }
    });
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  constexpr size_t kMostCandidates = 28;
  constexpr double kModelError = 1.35;
  std::vector<Choice> choices = promising_streams(size, /*patches=*/true);
  // Other streams beat patches only on small images, which leave much of a tile empty.
  const auto is_full = [&](const Choice& choice) {
    const Tile& tile = tiles_[choice.variant];
    return 4 * tiles_m(tile, size) * tile.rows <= 5 * size.m;
  };
  if (std::ranges::none_of(choices, is_full)) {
    std::ranges::copy(promising_streams(size, /*patches=*/false), std::back_inserter(choices));
  }
  for (const auto& [cycles, choice] : ranked) {
    if (choices.size() == kMostCandidates || cycles > kModelError * ranked[0].first) break;
    choices.push_back(choice);
  }
  return choices;
}

}  // namespace subito::cuda
