// Operators on boxes. MaxRoiPool works on [regions, C, rows, columns, samples down, samples
// across], with as many samples as the largest bin needs.
#include <algorithm>
#include <array>

#include "onnx/ops/families.h"
#include "onnx/ops/interpolation.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

constexpr int kRank = 6;
constexpr int kBinAxis = 2;
constexpr int kSampleAxis = 4;
constexpr int64_t kMostBins = 65536;
constexpr int64_t kMostSamples = 1024;

Shape bin_counts(const std::vector<int64_t>& counts) {
  const auto sensible = [](int64_t count) { return count > 0 && count <= kMostBins; };
  expect(counts.size() == 2 && std::ranges::all_of(counts, sensible),
         "the pooled height and width must be from 1 to {}, not {}", kMostBins, to_string(counts));
  return {counts[0], counts[1]};
}

Value feature_map(NodeImporter& node) {
  return expect_rank(expect_float(node.input(0), "the input"), 4, "the input");
}

Value region_table(NodeImporter& node, int64_t columns) {
  const Value table = expect_rank(expect_float(node.input(1), "rois"), 2, "rois");
  return expect_shape(cast(table, working_dtype(node.input(0).dtype())), {table.dim(0), columns},
                      "rois");
}

Value per_region(Value table, int64_t column) {
  return along_axis(pick(table, 1, column), 0, kRank);
}

// The lookup makes an index outside the batch fail the run.
Value checked_images(Value x, Value indices) {
  return take(iota(x.graph(), {x.dim(0)}, 0), indices, 0);
}

Value largest_count(Value down, Value across) {
  const std::vector<int> all = axis_range(0, kRank);
  return reshape(relu(maximum(reduce(Fn::Max, down, all), reduce(Fn::Max, across, all))), {});
}

Results roi_align(NodeImporter& node) {
  const Value x = feature_map(node);
  const Shape bins =
      bin_counts({node.integer("output_height", 1), node.integer("output_width", 1)});
  const int64_t ratio = std::max<int64_t>(node.integer("sampling_ratio", 0), 0);
  expect(ratio <= kMostSamples, "sampling_ratio must be at most {}, not {}", kMostSamples, ratio);
  const ir::RoiAlign op{
      .rows = static_cast<int>(bins[0].constant()),
      .columns = static_cast<int>(bins[1].constant()),
      .sampling_ratio = static_cast<int>(ratio),
      .scale = static_cast<float>(node.real("spatial_scale", 1)),
      .half_pixel =
          node.opset() >= 16 && choice<bool>(node, "coordinate_transformation_mode",
                                             {{"half_pixel", true}, {"output_half_pixel", false}}),
      .takes_max = choice<bool>(node, "mode", {{"avg", false}, {"max", true}})};
  const Value regions = region_table(node, 4);
  const Value indices = expect_shape(expect_integer(node.input(2), "batch_indices"),
                                     {regions.dim(0)}, "batch_indices");
  const Value pooled =
      node.graph().add(op, {move_axis(widen(x), 1, -1), regions, checked_images(x, indices)});
  return cast(move_axis(pooled, -1, 1), x.dtype());
}

Results max_roi_pool(NodeImporter& node) {
  const Value x = feature_map(node);
  const Shape counts = bin_counts(node.attribute<std::vector<int64_t>>("pooled_shape"));
  const Value table = region_table(node, 5);
  const Value scaled = table * node.real("spatial_scale", 1);
  const Value corners = select(scaled < 0, ceil(scaled - 0.5), floor(scaled + 0.5));

  std::array<Value, 2> first;
  std::array<Value, 2> length;
  for (int a = 0; a < 2; ++a) {
    const Value start = per_region(corners, 2 - a);
    const Value size = maximum(per_region(corners, 4 - a) - start + 1, 1) / counts[a];
    const Value bin = cast(count_along(node.graph(), counts[a], kBinAxis + a, kRank), size.dtype());
    const auto edge = [&](Value at) {
      return clamp(cast(start + at, DType::Int64), 0, x.dim(2 + a));
    };
    first[a] = edge(floor(bin * size));
    length[a] = edge(ceil((bin + 1) * size)) - first[a];
  }
  const Dim samples = node.read_back(largest_count(length[0], length[1]), {}).size;

  // A bin with fewer elements than that reads its last one again.
  std::array<Taps, 3> taps;
  taps[0] = {{along_axis(checked_images(x, cast(pick(table, 1, 0), DType::Int64)), 0, kRank)}};
  for (int a = 0; a < 2; ++a) {
    const Value step = count_along(node.graph(), samples, kSampleAxis + a, kRank);
    taps[1 + a] = {{first[a] + minimum(step, length[a] - 1)}};
  }
  const Value values =
      interpolate(x, {ir::kIndexed, 1, ir::kIndexed, ir::kIndexed}, taps,
                  {table.dim(0), x.dim(1), counts[0], counts[1], samples, samples});
  const Value largest = reduce(Fn::Max, values, {kSampleAxis, kSampleAxis + 1});
  const Value pooled = select((length[0] > 0) & (length[1] > 0), largest, 0);
  return cast(squeeze(squeeze(pooled, -1), -1), x.dtype());
}

// A row of (image, class, box) for each box that `Nms` kept.
Value list_selection(NodeImporter& node, Value kept) {
  const auto [count, saved] =
      node.read_back(reshape(sum(cast(kept >= 0, DType::Int64), {0, 1, 2}), {}), {kept});
  const Shape shape = saved[0].shape();
  const Value boxes = reshape(saved[0], {product(shape)});
  const Value column = iota(node.graph(), {count, 3}, 1);
  if (shape[0] * shape[1] == 1)
    return select(column < 2, 0, unsqueeze(slice(boxes, 0, 0, count), 1));
  const Value rows = select(boxes >= 0, scan(Fn::Add, cast(boxes >= 0, DType::Int64), 0) - 1, -1);
  const Value sources = unsqueeze(
      scatter(full(node.graph(), DType::Int64, {count}, 0), iota(node.graph(), boxes.shape(), 0),
              {rows}, {{ir::kIndexed}, ir::OutOfRange::Skip}),
      1);
  const Value group = sources / shape[2];
  return select(column < 1, group / shape[1],
                select(column < 2, pointwise(Fn::Rem, {group, shape[1]}), take(boxes, sources, 0)));
}

Results non_max_suppression(NodeImporter& node) {
  const Value scores = expect_rank(cast(node.input(1), DType::Float32), 3, "the scores");
  const Shape& shape = scores.shape();
  const Value boxes =
      expect_shape(cast(node.input(0), DType::Float32), {shape[0], shape[2], 4}, "the boxes");
  const auto setting = [&](size_t input, DType dtype, std::string_view what) {
    return is_given(node, input) ? cast(expect_single(node.input(input), what), dtype)
                                 : scalar(node.graph(), dtype, 0);
  };
  const Value limit = setting(2, DType::Int64, "max_output_boxes_per_class");
  std::vector operands{boxes, scores, setting(3, DType::Float32, "iou_threshold"), limit};
  if (is_given(node, 4)) operands.push_back(setting(4, DType::Float32, "score_threshold"));
  ir::Nms op{shape[2], node.flag("center_point_box")};
  if (const std::optional<double> most = splat_value(limit); most && *most < INT32_MAX) {
    op.count = min(op.count, static_cast<int64_t>(std::max(*most, 0.0)));
  }
  return list_selection(node, node.graph().add(op, operands));
}

constexpr Operator kOperators[] = {
    {"MaxRoiPool", max_roi_pool},
    {"NonMaxSuppression", non_max_suppression},
    {"RoiAlign", roi_align},
};

}  // namespace

std::span<const Operator> detection_operators() { return kOperators; }

}  // namespace subito::onnx
