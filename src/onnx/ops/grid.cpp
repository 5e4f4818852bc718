#include "onnx/ops/families.h"
#include "onnx/ops/interpolation.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

enum class Mode { Linear, Nearest, Cubic };
enum class Padding { Zeros, Border, Reflection };

/// Farther outside than any axis is long, and still finite.
constexpr double kFarAway = 0x1p50;

Taps taps_around(const NodeImporter& node, Value position) {
  const Mode mode = choice<Mode>(node, "mode",
                                 {{"linear", Mode::Linear},
                                  {"bilinear", Mode::Linear},
                                  {"nearest", Mode::Nearest},
                                  {"cubic", Mode::Cubic},
                                  {"bicubic", Mode::Cubic}});
  if (mode == Mode::Nearest) return {{cast(round(position), DType::Int64)}};
  return mode == Mode::Linear ? linear_taps(split_position(position))
                              : cubic_taps(split_position(position), -0.75);
}

Value bring_inside(const NodeImporter& node, Value index, const Dim& size) {
  const auto padding = choice<Padding>(node, "padding_mode",
                                       {{"zeros", Padding::Zeros},
                                        {"border", Padding::Border},
                                        {"reflection", Padding::Reflection}});
  if (padding == Padding::Zeros) return index;
  if (padding == Padding::Border) return clamp(index, 0, size - 1);
  // The mirrors stand on the outer elements' centres, or on their far edges.
  const int64_t beyond = node.flag("align_corners") ? 0 : 1;
  const Dim period = 2 * (size - 1 + beyond);
  const Value phase = pointwise(Fn::Mod, {index, period});
  return minimum(phase, (period - beyond) - phase);
}

Results grid_sample(NodeImporter& node) {
  const Value x = expect_min_rank(node.input(0), 3, "the input");
  const int rank = x.rank() - 2;
  const Value given = expect_rank(expect_float(node.input(1), "the grid"), x.rank(), "the grid");
  const Shape output(given.shape().begin() + 1, given.shape().end() - 1);
  const DType dtype = given.dtype() == DType::Float64 ? DType::Float64 : working_dtype(x.dtype());
  const Value grid =
      expect_shape(cast(given, dtype), joined({x.dim(0)}, joined(output, {rank})), "the grid");

  std::vector<Taps> axes;
  for (int a = 0; a < rank; ++a) {
    const Dim& size = x.dim(2 + a);
    const Value across = unsqueeze(pick(grid, -1, rank - 1 - a), 1) + 1;
    const Value position =
        node.flag("align_corners") ? across * 0.5 * (size - 1) : (across * size - 1) * 0.5;
    Taps& taps = axes.emplace_back(taps_around(node, clamp(position, -kFarAway, kFarAway)));
    for (Tap& tap : taps) tap.index = bring_inside(node, tap.index, size);
  }
  return cast(interpolate(x, joined({0, 1}, std::vector(rank, ir::kIndexed)), axes,
                          joined({x.dim(0), x.dim(1)}, output)),
              x.dtype());
}

Results affine_grid(NodeImporter& node) {
  const Shape sizes = node.dims(node.input(1));
  check_sizes(node, "size", sizes);
  expect(sizes.size() == 4 || sizes.size() == 5, "size must have 4 or 5 values, not {}",
         sizes.size());
  const int rank = static_cast<int>(sizes.size()) - 2;
  const Value given = expect_float(node.input(0), "theta");
  const Value theta = reshape(expect_shape(widen(given), {sizes[0], rank, rank + 1}, "theta"),
                              joined({sizes[0]}, joined(Shape(rank, 1), {rank, rank + 1})));
  Value grid = pick(theta, -1, rank);
  for (int a = 0; a < rank; ++a) {
    const Dim& size = sizes[2 + a];
    const Value steps = 2 * count_along(node.graph(), size, 1 + a, rank + 2) + (1 - size);
    const Dim extent = node.flag("align_corners") ? max(size - 1, 1) : size;
    grid = grid + pick(theta, -1, rank - 1 - a) * (cast(steps, theta.dtype()) / extent);
  }
  return cast(grid, given.dtype());
}

constexpr Operator kOperators[] = {
    {"AffineGrid", affine_grid},
    {"GridSample", grid_sample},
};

}  // namespace

std::span<const Operator> grid_operators() { return kOperators; }

}  // namespace subito::onnx
