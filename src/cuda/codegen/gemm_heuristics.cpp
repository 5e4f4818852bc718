#include "cuda/codegen/gemm_heuristics.h"

#include <algorithm>
#include <cmath>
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
constexpr std::array kPersistentTiles{
    Tile{128, 32, 128, 1, true, 3},   Tile{128, 64, 128, 1, true, 3},
    Tile{64, 96, 128, 1, false, 3},   Tile{64, 128, 128, 1, false, 3},
    Tile{256, 64, 128, 1, false, 2},  Tile{128, 96, 128, 1, false, 2},
    Tile{128, 128, 128, 1, true, 2},  Tile{128, 160, 128, 1, false, 2},
    Tile{128, 192, 256, 1, true, 1},  Tile{128, 256, 256, 1, false, 1},
    Tile{256, 128, 256, 1, false, 1}, Tile{192, 192, 384, 1, false, 1},
    Tile{128, 32, 128, 2, false, 2},  Tile{64, 64, 128, 2, false, 2},
    Tile{128, 128, 128, 2, false, 1}};
constexpr std::array kPairedTiles{
    Tile{128, 128, 128, 1, false, 2, true}, Tile{64, 256, 128, 1, false, 2, true},
    Tile{128, 192, 256, 1, false, 1, true}, Tile{128, 256, 256, 1, false, 1, true},
    Tile{192, 192, 384, 1, false, 1, true}};
constexpr std::array kHaloTiles{Tile{256, 8, 128, 1, false, 3},  Tile{256, 16, 128, 1, true, 3},
                                Tile{64, 128, 128, 1, false, 3}, Tile{128, 32, 128, 1, true, 3},
                                Tile{256, 32, 128, 1, false, 3}, Tile{128, 64, 128, 1, true, 3},
                                Tile{256, 64, 128, 1, false, 2}, Tile{128, 96, 128, 1, false, 2},
                                Tile{128, 128, 128, 1, true, 2}, Tile{128, 32, 256, 1, false, 1},
                                Tile{128, 64, 256, 1, false, 1}, Tile{128, 128, 256, 1, false, 1},
                                Tile{128, 32, 128, 2, false, 2}, Tile{64, 64, 128, 2, false, 2},
                                Tile{128, 32, 256, 2, false, 1}, Tile{128, 64, 256, 2, false, 1},
                                Tile{128, 128, 128, 2, false, 1}};
constexpr std::array kMmaTiles{Tile{64, 32, 128, 3, true},    Tile{64, 64, 128, 3, true},
                               Tile{128, 32, 128, 2, false},  Tile{128, 64, 128, 2, true},
                               Tile{128, 128, 256, 1, false}, Tile{128, 128, 128, 2, true},
                               Tile{256, 64, 128, 2, false},  Tile{256, 128, 256, 1, false}};
constexpr std::array kPlainTiles{Tile{64, 16, 256, 2, true}, Tile{64, 64, 256, 2, true},
                                 Tile{128, 64, 128, 3, true}, Tile{128, 128, 256, 1, true},
                                 Tile{128, 128, 256, 2, false}};

/// The largest tile that is split through global memory.
constexpr int kSplitTileRows = 64;

constexpr double kNever = std::numeric_limits<double>::infinity();

int stage_bytes(const Tile& tile) { return (tile.rows + tile.columns) * kStageBytes; }

}  // namespace

GemmHeuristics::GemmHeuristics(const Gemm& gemm, const GpuInfo& gpu)
    : unit_(gemm.unit),
      has_weights_(gemm.can_persist),
      has_async_copies_(gpu.has_async_copies()),
      has_ldmatrix_(gpu.has_ldmatrix()),
      sum_bytes_(static_cast<int>(element_size(gemm.sum_dtype()))),
      element_bytes_(static_cast<int>(element_size(gemm.dtype))),
      rates_(gpu.rates),
      multiprocessors_(gpu.multiprocessors),
      shared_per_block_(gpu.shared_per_block),
      shared_per_multiprocessor_(gpu.shared_per_multiprocessor) {
  std::span<const Tile> all = kPlainTiles;
  if (unit_ == MathUnit::Mma) all = kMmaTiles;
  if (unit_ == MathUnit::Wgmma) all = kWgmmaTiles;
  std::ranges::copy_if(all, std::back_inserter(tiles_), [&](const Tile& tile) {
    // A thread's sums must fit its registers beside its operands.
    const bool spills =
        unit_ == MathUnit::Plain && tile.rows * tile.columns * sum_bytes_ > 256 * tile.threads;
    return !spills && shared_bytes(tile, {.stages = 2}) <= shared_per_block_;
  });
  if (!gemm.can_persist) return;
  std::ranges::copy(kPersistentTiles, std::back_inserter(tiles_));
  if (gemm.axes.empty()) std::ranges::copy(kPairedTiles, std::back_inserter(tiles_));
  for (Tile tile : kHaloTiles) {
    tile.halo = plan_halo(gemm, tile.rows, tile.columns, room_for(tile));
    if (tile.halo && tile.columns % (4 * lane_columns(gemm.width)) == 0) {
      tiles_.push_back(tile);
    }
  }
}

int GemmHeuristics::room_for(const Tile& tile) const {
  return std::min(shared_per_block_, shared_per_multiprocessor_ / tile.resident - kReservedBytes);
}

GemmHeuristics::Stream GemmHeuristics::stream(const Tile& tile, const GemmSize& size) const {
  const int room = room_for(tile) - kBarrierBytes;
  const int a_bytes = tile.rows * kStageBytes;
  const int64_t tiles = tile_count(tile, size);
  const int64_t across = ceil_div(size.n, tile.columns);
  const auto blocks = [&](bool b_stays) {
    const int64_t unit = b_stays ? across : (tile.paired ? 2 : 1);
    return std::min(tiles, multiprocessors_ / unit * unit);
  };
  if (const auto& halo = tile.halo) {
    return {blocks(halo->b_stays), halo->b_stays, halo->stages, halo->shared_bytes};
  }
  // B can stay if a block always has the same columns, and that leaves A enough stages.
  const int64_t whole_b = size.k_tiles * tile.columns * kStageBytes;
  if (!tile.paired && across <= kMostTilesAcrossB &&
      whole_b + std::max(3 * a_bytes, (64 << 10) / tile.resident) <= room) {
    const auto stages =
        static_cast<int>(std::min<int64_t>((room - whole_b) / a_bytes, kMostStages));
    return {blocks(true), true, stages,
            static_cast<int>(kBarrierBytes + whole_b) + stages * a_bytes};
  }
  const int stages = std::min(room / stage_bytes(tile), kMostStages);
  return {blocks(false), false, stages, kBarrierBytes + stages * stage_bytes(tile)};
}

/// Those of the busiest multiprocessor.
double GemmHeuristics::persistent_cycles(const Tile& tile, const GemmSize& size) const {
  // For 32 bytes of k. A narrow wgmma takes the time in which it reads its operands.
  const double step = tile.rows * std::max(0.45 * tile.columns, 13 + 0.25 * tile.columns) / 64;
  double products = 600;
  if (const auto& halo = tile.halo) {
    products += std::max(static_cast<double>(halo->steps) * step,
                         static_cast<double>(halo->loaded_bytes) / 44);
  } else {
    const int columns = stream(tile, size).b_stays ? 0 : tile.columns / (tile.paired ? 2 : 1);
    const int loads = (tile.rows + columns) * kStageBytes;
    products +=
        static_cast<double>(size.k_tiles) * std::max(4 * step, 1.0 * loads / rates_.l2_bytes);
  }
  const double epilogue = 3.5 * tile.rows * tile.columns / std::sqrt(tile.threads);
  // A consumer's epilogue runs beside the others' GEMMs, and slows them.
  const double turn =
      std::max(products + 0.8 * epilogue / tile.consumers, (products + epilogue) / tile.consumers);
  const auto turns = static_cast<double>(ceil_div(tile_count(tile, size), multiprocessors_));
  // A block that leaves room for the next kernel's hides that one's start.
  const double wait = tile.resident > 1 ? 2100 : 3100;
  return wait + products + epilogue + (turns - 1) * turn;
}

int64_t GemmHeuristics::tiles_m(const Tile& tile, const GemmSize& size) {
  if (!tile.halo || size.m == 0) return round_up(ceil_div(size.m, tile.rows), tile.paired ? 2 : 1);
  return size.m / (size.height * size.width) * ceil_div(size.height, tile.halo->tile_height) *
         ceil_div(size.width, tile.halo->tile_width);
}

int64_t GemmHeuristics::tile_count(const Tile& tile, const GemmSize& size) const {
  return checked_mul(tiles_m(tile, size) * ceil_div(size.n, tile.columns), size.batch);
}

// Row by row, the tiles that run together would read all of a wide B, and again for the next rows.
int64_t GemmHeuristics::band_height(const Tile& tile, const GemmSize& size) const {
  constexpr int64_t kBand = 16;
  constexpr int64_t kMostAcross = 24;
  const bool is_wide = !tile.halo && ceil_div(size.n, tile.columns) > kMostAcross;
  return std::min(is_wide ? kBand : (tile.paired ? 2 : 1), tiles_m(tile, size));
}

int GemmHeuristics::fixed_stages(const Tile& tile) const {
  if (unit_ == MathUnit::Plain || !has_async_copies_) return 2;
  const int shared =
      std::clamp((shared_per_multiprocessor_ / 2 - kReservedBytes) / stage_bytes(tile), 3, 4);
  return std::min(shared, shared_per_block_ / stage_bytes(tile));
}

int GemmHeuristics::result_slabs(const Tile& tile) const {
  const int results = tile.rows * (tile.columns + kTilePadding) * sum_bytes_;
  const bool is_too_large = results > std::max(fixed_stages(tile), 2) * stage_bytes(tile);
  return unit_ != MathUnit::Wgmma && tile.rows > kSplitTileRows && is_too_large ? 2 : 1;
}

int GemmHeuristics::shared_bytes(const Tile& tile, const Choice& choice) const {
  const int stages = choice.stages;
  const auto rows = static_cast<int>(
      round_up(tile.rows / result_slabs(tile), unit_ == MathUnit::Wgmma ? choice.split_k : 1));
  const int results = rows * (tile.columns + kTilePadding) * sum_bytes_;
  return std::max(stages * stage_bytes(tile), results) +
         (unit_ == MathUnit::Wgmma ? kBarrierBytes : 0);
}

int64_t GemmHeuristics::partial_elements() const {
  if (unit_ == MathUnit::Wgmma) return 0;
  return int64_t{2} * multiprocessors_ * kSplitTileRows * (kSplitTileRows + kTilePadding);
}

/// As deep as leaves room for `resident` blocks.
int GemmHeuristics::stages_for(const Tile& tile, int64_t k_tiles, int64_t resident) const {
  if (unit_ != MathUnit::Wgmma) return fixed_stages(tile);
  const int64_t room = shared_per_multiprocessor_ / resident - kReservedBytes - kBarrierBytes;
  const int64_t fitting = std::clamp<int64_t>(room / stage_bytes(tile), 2, kMostStages);
  return static_cast<int>(std::clamp<int64_t>(k_tiles, 1, fitting));
}

/// Calls `visit` with each sensible split of a tile, and the k tiles that one block then has.
template <class Visit>
void GemmHeuristics::for_each_split(int variant, const GemmSize& size, Visit visit) const {
  const Tile& tile = tiles_[variant];
  const int64_t blocks = tile_count(tile, size);
  visit(1, size.k_tiles);
  if (unit_ != MathUnit::Wgmma && (tile.rows > kSplitTileRows || blocks > kArrivalCounters)) return;
  for (const int split_k : {2, 3, 4, 6, kMostSplitK}) {
    const int64_t each = ceil_div(size.k_tiles, split_k);
    if (blocks * split_k > int64_t{2} * multiprocessors_ || each < 2) return;
    if (each * (split_k - 1) < size.k_tiles) visit(split_k, each);
  }
}

double GemmHeuristics::math_cycles(const Tile& tile) const {
  const double area = tile.rows * tile.columns;
  if (unit_ == MathUnit::Wgmma) return area / 33;
  // Shared memory moves one row of a stage in a cycle. Each is written, and read by several warps.
  const int warps = tile.threads / 32;
  const int across = unit_ == MathUnit::Plain ? 1 : (tile.columns >= 64 ? 2 : 1);
  // Without ldmatrix, two lanes each read a fragment's row.
  const int reads = unit_ == MathUnit::Mma && !has_ldmatrix_ ? 2 : 1;
  const int rows_moved =
      tile.rows * (1 + reads * across) + tile.columns * (1 + reads * warps / across);
  // Tensor cores take as long for a byte of any type.
  if (unit_ == MathUnit::Mma)
    return std::max<double>(area * kStageBytes / 2 / rates_.mma, rows_moved) + 0.15 * rows_moved;
  return area * kStageBytes / element_bytes_ / rates_.fma + 2.0 * rows_moved;
}

// The numbers for wgmma, here and in `persistent_cycles`, are a least-squares fit to timings on an
// H100 of the layers in bench/, as SUBITO_DUMP=tuning prints them. The other units' rates are
// those of the card's description.
double GemmHeuristics::estimated_cycles(const Choice& choice, const GemmSize& size) const {
  const Tile& tile = tiles_[choice.variant];
  const bool hopper = unit_ == MathUnit::Wgmma;
  const double area = tile.rows * tile.columns;
  const auto k_tiles = static_cast<double>(ceil_div(size.k_tiles, choice.split_k));
  // Larger clusters do not divide the groups that multiprocessors come in.
  constexpr std::array<int, kMostSplitK + 1> kUsablePercent{0, 100, 100, 89, 91, 0, 82, 0, 91};
  const int usable =
      std::max(multiprocessors_ * (hopper ? kUsablePercent[choice.split_k] : 100) / 100, 1);
  const int64_t blocks = std::max<int64_t>(tile_count(tile, size) * choice.split_k, 1);
  const int64_t in_turn = ceil_div(blocks, usable);
  const int resident = std::clamp(
      shared_per_multiprocessor_ / (shared_bytes(tile, choice) + kReservedBytes), 1, tile.resident);
  const auto waves = static_cast<double>(ceil_div(in_turn, resident));

  // Loads are slower the more multiprocessors draw on the L2 cache.
  const double crowd =
      static_cast<double>(blocks) / static_cast<double>(in_turn) / multiprocessors_;
  const double bytes_per_cycle = rates_.l2_bytes / std::max(crowd, 0.75);
  const double stage = std::max(math_cycles(tile), stage_bytes(tile) / bytes_per_cycle);
  double epilogue = area / choice.split_k / 3;
  double wait = hopper ? 3300 : 2700;
  if (choice.split_k > 1) {
    epilogue += hopper ? area * (10 + choice.split_k) / 80 : area * choice.split_k / 6;
    // The term in the area is fitted to whole models at a small batch, untuned.
    wait += (hopper ? 1000 + area / 8 : 3000) + 70 * choice.split_k;
  }
  // A multiprocessor's blocks share its arithmetic and its loads, and hide each other's waits.
  const double alone = wait + epilogue + k_tiles * std::max(stage, 70 + 510.0 / choice.stages);
  const double busy = static_cast<double>(in_turn) * (k_tiles * stage + epilogue);
  return std::max(waves * alone, busy + wait * (1 + 0.6 * (waves - 1) / resident));
}

/// A kernel that fills the multiprocessors keeps the next from fetching its weights early. They are
/// likely as large as this one's, and in a whole model they come from memory.
double GemmHeuristics::crowding_cycles(const GemmSize& size) const {
  const double bytes =
      static_cast<double>(size.n) * static_cast<double>(size.k_tiles) * kStageBytes;
  return has_weights_ ? std::min(bytes / 1500, 2000.0) : 0;
}

std::pair<double, Choice> GemmHeuristics::best_of(int variant, const GemmSize& size) const {
  const Tile& tile = tiles_[variant];
  std::pair<double, Choice> best{kNever, {variant}};
  if (tile.consumers > 0) {
    if (size.k_tiles > 0) best.first = persistent_cycles(tile, size) + crowding_cycles(size);
    return best;
  }
  for_each_split(variant, size, [&](int split_k, int64_t k_tiles) {
    // Even a block that is alone leaves room for the next kernel's, which can then start early.
    const int64_t in_turn = ceil_div(tile_count(tile, size) * split_k, multiprocessors_);
    const int64_t resident = std::min<int64_t>(std::max<int64_t>(in_turn, 2), tile.resident);
    const Choice choice{variant, split_k, stages_for(tile, k_tiles, resident)};
    const double cycles =
        estimated_cycles(choice, size) + (in_turn > 1 ? crowding_cycles(size) : 0);
    if (cycles < best.first) best = {cycles, choice};
  });
  return best;
}

Choice GemmHeuristics::best(const GemmSize& size, std::span<const int> variants) const {
  std::pair<double, Choice> best = best_of(variants[0], size);
  for (const int variant : variants.subspan(1)) {
    if (const auto other = best_of(variant, size); other.first < best.first) best = other;
  }
  return best.second;
}

// Each variant costs a compilation at load. So they are added by what they gain, while they do.
std::vector<int> GemmHeuristics::cover(std::span<const GemmSize> sizes, bool may_be_empty) const {
  constexpr size_t kMostVariants = 4;
  constexpr double kLeastGain = 0.35;  // The sum over the sizes of the logarithm of the speed-up.
  struct Option {
    int variant;
    std::vector<double> cycles;  // By size.
  };
  std::vector<Option> options;
  for (int variant = 0; variant < std::ssize(tiles_); ++variant) {
    if (!tiles_[variant].generic) continue;
    Option& option = options.emplace_back(variant);
    for (const GemmSize& size : sizes) option.cycles.push_back(best_of(variant, size).first);
  }
  const Option& first = *std::ranges::min_element(options, {}, [&](const Option& option) {
    return may_be_empty && tiles_[option.variant].consumers > 0 ? kNever : option.cycles[0];
  });
  std::vector<int> chosen{first.variant};
  std::vector<double> least = first.cycles;
  const auto gain = [&](const Option& option) {
    double sum = 0;
    for (size_t i = 0; i < least.size(); ++i) {
      if (option.cycles[i] < least[i]) sum += std::log(least[i] / option.cycles[i]);
    }
    return sum;
  };
  while (chosen.size() < kMostVariants) {
    const Option& next = *std::ranges::max_element(options, {}, gain);
    if (gain(next) < kLeastGain) break;
    chosen.push_back(next.variant);
    for (size_t i = 0; i < least.size(); ++i) least[i] = std::min(least[i], next.cycles[i]);
  }
  return chosen;
}

std::vector<Choice> GemmHeuristics::promising(const GemmSize& size) const {
  std::vector<std::pair<double, Choice>> ranked;
  for (int variant = 0; variant < std::ssize(tiles_); ++variant) {
    if (tiles_[variant].consumers > 0) {
      if (size.k_tiles > 0)
        ranked.emplace_back(persistent_cycles(tiles_[variant], size), Choice{variant});
      continue;
    }
    for_each_split(variant, size, [&](int split_k, int64_t k_tiles) {
      for (int resident = 1; resident <= tiles_[variant].resident; ++resident) {
        const Choice choice{variant, split_k, stages_for(tiles_[variant], k_tiles, resident)};
        if (resident == 1 || ranked.back().second != choice) {
          ranked.emplace_back(estimated_cycles(choice, size), choice);
        }
      }
    });
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  constexpr size_t kMostCandidates = 28;
  constexpr int kMostPersistent = 12;
  constexpr double kModelError = 1.3;
  std::vector<Choice> choices;
  int streams = 0;
  for (const auto& [cycles, choice] : ranked) {
    if (choices.size() == kMostCandidates || cycles > kModelError * ranked[0].first) break;
    if (tiles_[choice.variant].consumers == 0 || ++streams <= kMostPersistent)
      choices.push_back(choice);
  }
  return choices;
}

}  // namespace subito::cuda
