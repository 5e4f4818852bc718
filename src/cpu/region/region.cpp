// The order in which a region's tiles are run: alone, or as an epilogue.
#include "cpu/region/region.h"

#include <algorithm>

#include "cpu/compilation.h"
#include "cpu/region/tile_runner.h"

namespace subito::cpu {
namespace {

class RegionLaunch final : public Launch {
 public:
  using Setup = RegionCode;

  RegionLaunch(const RegionCode& code, Symbols symbols, int threads)
      : layout_(code, symbols, RegionLayout::Use::Alone, threads) {
    worker_.reserve(layout_.scratch_bytes());
    for (const RegionLayout::Axis& axis : layout_.axes) {
      int64_t& tiles = axis.reduced ? sweep_ : groups_;
      tiles = checked_mul(tiles, axis.tiles());
    }
    // An element takes a cycle to reach and to put away, however little is done to it.
    cycles_ = (1 + 0.25 * static_cast<double>(code.ops.size())) *
              static_cast<double>(layout_.rows().tile * layout_.columns().tile) *
              static_cast<double>(std::max<int64_t>(sweep_, 1)) * static_cast<double>(groups_);
    const int64_t tasks = layout_.scatters ? 1 : int64_t{8} * threads;
    groups_per_task_ = std::max<int64_t>(ceil_div(groups_, tasks), 1);
  }

  void run(const Workspace& workspace) const override {
    workspace.for_each(ceil_div(groups_, groups_per_task_), cycles_,
                       [&](int64_t task, std::byte* scratch) {
                         TileRunner runner(layout_, workspace, scratch);
                         const int64_t end = std::min((task + 1) * groups_per_task_, groups_);
                         for (int64_t group = task * groups_per_task_; group < end; ++group)
                           run_group(runner, group);
                       });
  }

 private:
  /// How many terms a level of a long fold takes before it is carried into the next.
  static constexpr int64_t kFoldRadix = 64;

  /// Moves to the tile with this index among those along the reduced axes, or along the others.
  void move(TileRunner& runner, bool reduced, int64_t index) const {
    const size_t rank = layout_.axes.size();
    for (size_t a = rank; a-- > 0;) {
      const RegionLayout::Axis& axis = layout_.axes[a];
      if (axis.reduced != reduced) continue;
      const int64_t tiles = std::max<int64_t>(axis.tiles(), 1);
      runner.origin[a] = index % tiles * axis.tile;
      index /= tiles;
      const int64_t extent = std::min(axis.tile, axis.size - runner.origin[a]);
      if (a + 1 == rank) runner.columns = extent;
      if (a + 2 == rank) runner.rows = extent;
    }
  }

  void run_group(TileRunner& runner, int64_t group) const {
    const RegionCode& code = layout_.code;
    move(runner, false, group);
    move(runner, true, 0);
    if (layout_.single_pass) return runner.run(code.single_pass);
    for (const RegionCode::Pass& pass : code.fold_passes) sweep_folds(runner, pass);
    runner.run(code.folded_stores);
    for (int64_t tile = 0; tile < sweep_ && !code.other_stores.empty(); ++tile) {
      move(runner, true, tile);
      runner.run(code.other_stores);
    }
  }

  void sweep_folds(TileRunner& runner, const RegionCode::Pass& pass) const {
    const int64_t terms_per_tile = layout_.columns().reduced ? 1 : layout_.rows().tile;
    runner.begin_folds(pass);
    for (int64_t tile = 0; tile < sweep_; ++tile) {
      move(runner, true, tile);
      runner.run(pass);
      int64_t period = ceil_div(kFoldRadix, terms_per_tile);
      for (int level = 0; level + 1 < TileOp::kFoldLevels && (tile + 1) % period == 0; ++level) {
        runner.carry_folds(pass, level);
        period *= kFoldRadix;
      }
    }
    runner.end_folds(pass);
  }

  RegionLayout layout_;
  int64_t groups_ = 1;  ///< Tiles along the axes that are not reduced. They are independent.
  int64_t sweep_ = 1;   ///< Tiles along the reduced axes.
  int64_t groups_per_task_ = 1;
  double cycles_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> compile_region(const ir::Step& step, Compilation& compilation) {
  return std::make_unique<KernelOf<RegionLaunch>>(step.region, compilation.buffers());
}

Epilogue::Epilogue(const RegionCode& code, Symbols symbols, ScratchLayout& worker)
    : layout_(code, symbols, RegionLayout::Use::Epilogue, 1),
      scratch_(worker.reserve(layout_.scratch_bytes())),
      chain_(Chain::match(code, symbols)) {}

void Epilogue::run(const Workspace& workspace, std::byte* worker_scratch, const Part& part) const {
  if (chain_ && part.values.column_pitch == sizeof(float) && chain_->suits(part.rows, part.columns))
    return chain_->run(workspace, part);
  TileRunner runner(layout_, workspace, worker_scratch + scratch_);
  runner.row_step = part.row_step;
  const size_t row_axis = layout_.axes.size() - 2;
  const int64_t width = std::min(part.columns, kTileElements);
  for (int64_t row = 0; row < part.rows; row += runner.rows) {
    int64_t index = part.first_row + row * part.row_step;
    for (size_t a = row_axis; a > 0; --a) {
      runner.origin[a] = index % layout_.axes[a].size;
      index /= layout_.axes[a].size;
    }
    runner.origin[0] = index;
    const int64_t rest_of_axis =
        ceil_div(layout_.rows().size - runner.origin[row_axis], part.row_step);
    runner.rows = std::min({part.rows - row, rest_of_axis, kTileElements / width});
    for (int64_t column = 0; column < part.columns; column += width) {
      runner.origin[row_axis + 1] = part.first_column + column;
      runner.columns = std::min(width, part.columns - column);
      runner.anchor = part.values.from(row, column);
      runner.run(layout_.code.single_pass);
    }
  }
}

}  // namespace subito::cpu
