// Operators on boxes.
#include <algorithm>

#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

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

// The lookup makes an index outside the batch fail the run.
Value checked_images(Value x, Value indices) {
  return take(iota(x.graph(), {x.dim(0)}, 0), indices, 0);
}

Value pool_regions(Value x, const ir::RoiAlign& op, Value regions, Value images) {
  const Value pooled =
      x.graph().add(op, {move_axis(widen(x), 1, -1), regions, checked_images(x, images)});
  return cast(move_axis(pooled, -1, 1), x.dtype());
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
  return pool_regions(x, op, regions, indices);
}

Results max_roi_pool(NodeImporter& node) {
  const Value x = feature_map(node);
  const Shape bins = bin_counts(node.attribute<std::vector<int64_t>>("pooled_shape"));
  const Value table = region_table(node, 5);
  const ir::RoiAlign op{.rows = static_cast<int>(bins[0].constant()),
                        .columns = static_cast<int>(bins[1].constant()),
                        .scale = static_cast<float>(node.real("spatial_scale", 1)),
                        .takes_max = true,
                        .of_pixels = true};
  return pool_regions(x, op, slice(table, 1, 1, 4), cast(pick(table, 1, 0), DType::Int64));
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
