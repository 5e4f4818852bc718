// Which tile, split and pipeline depth a GEMM should take: the cost model.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "cuda/codegen/conv_halo.h"

namespace subito::cuda {

struct Tile {
  int rows;
  int columns;
  int threads;   ///< Those that multiply.
  int resident;  ///< How many blocks the compiler must leave registers for on a multiprocessor.
  bool generic;  ///< Whether it may be compiled at load, or only for tuning.
  /// If not 0, blocks stream through many tiles, with this many consumers of `threads` taking
  /// turns.
  int consumers = 0;
  bool paired = false;             ///< Whether two such blocks multicast their B to each other.
  std::optional<HaloTile> halo{};  ///< If those consumers load their input once for all taps.
};

struct GemmSize {
  int64_t m;
  int64_t n;
  int64_t k_tiles;
  int64_t batch;
  int64_t height = 1;  ///< A convolution's windows along its last two axes.
  int64_t width = 1;
};

/// A `Choice`'s variant is an index into `tiles`.
class GemmHeuristics {
 public:
  GemmHeuristics(const Gemm& gemm, const GpuInfo& gpu);

  std::span<const Tile> tiles() const { return tiles_; }
  /// The choice with the least estimated time, among `variants`.
  Choice best(const GemmSize& size, std::span<const int> variants) const;
  /// A few generic variants of which one is nearly the best at each size. The first is the best at
  /// the first size, and if `may_be_empty`, it also serves a GEMM with no k.
  std::vector<int> cover(std::span<const GemmSize> sizes, bool may_be_empty) const;
  /// The choices worth timing.
  std::vector<Choice> promising(const GemmSize& size) const;

  static int64_t tiles_m(const Tile& tile, const GemmSize& size);
  int64_t tile_count(const Tile& tile, const GemmSize& size) const;
  /// How many rows of tiles go through the columns together.
  int64_t band_height(const Tile& tile, const GemmSize& size) const;
  /// For the units whose depth is fixed when they are compiled.
  int fixed_stages(const Tile& tile) const;
  int shared_bytes(const Tile& tile, const Choice& choice) const;
  /// In how many slabs of rows a tile's results go through shared memory.
  int result_slabs(const Tile& tile) const;
  /// How a persistent tile is launched.
  struct Stream {
    int64_t blocks;
    bool b_stays;
    int stages;
    int shared_bytes;
  };
  Stream stream(const Tile& tile, const GemmSize& size) const;
  /// The elements of scratch that any choice's splits may need.
  int64_t partial_elements() const;

 private:
  /// The shared memory of a persistent block.
  int room_for(const Tile& tile) const;
  template <class Visit>
  void for_each_split(int variant, const GemmSize& size, Visit visit) const;
  int stages_for(const Tile& tile, int64_t k_tiles, int64_t resident) const;
  /// A variant's best choice, and its cycles: infinite if it cannot run.
  std::pair<double, Choice> best_of(int variant, const GemmSize& size) const;
  double crowding_cycles(const GemmSize& size) const;
  double persistent_cycles(const Tile& tile, const GemmSize& size) const;
  /// What a stage takes of a multiprocessor, apart from its loads.
  double math_cycles(const Tile& tile) const;
  double estimated_cycles(const Choice& choice, const GemmSize& size) const;

  MathUnit unit_;
  bool has_weights_;
  bool has_async_copies_;
  bool has_ldmatrix_;
  int sum_bytes_;
  int element_bytes_;
  GpuRates rates_;
  int multiprocessors_;
  int shared_per_block_;
  int shared_per_multiprocessor_;
  std::vector<Tile> tiles_;
};

}  // namespace subito::cuda
