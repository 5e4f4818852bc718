// Operators on boxes. The pools over regions work on [regions, C, rows, columns, samples down,
// samples across], with as many samples as the largest bin needs and a mask for the others.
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
Tap image_of_region(Value x, Value indices) {
  return {along_axis(take(iota(x.graph(), {x.dim(0)}, 0), indices, 0), 0, kRank)};
}

Value sample_regions(Value x, const Tap& image, const std::array<Taps, 2>& axes, const Shape& bins,
                     const Dim& samples) {
  const std::array<Taps, 3> taps{Taps{image}, axes[0], axes[1]};
  return interpolate(x, {ir::kIndexed, 1, ir::kIndexed, ir::kIndexed}, taps,
                     {image.index.dim(0), x.dim(1), bins[0], bins[1], samples, samples});
}

Value largest_count(Value down, Value across) {
  const std::vector<int> all = axis_range(0, kRank);
  return reshape(relu(maximum(reduce(Fn::Max, down, all), reduce(Fn::Max, across, all))), {});
}

Value drop_sample_axes(Value pooled, DType dtype) {
  return cast(squeeze(squeeze(pooled, -1), -1), dtype);
}

struct AlignedBins {
  Value start;
  Value size;
  Value samples;  ///< In each bin, as a float.
};

AlignedBins aligned_bins(NodeImporter& node, int axis, const Dim& count) {
  const bool half_pixel =
      node.opset() >= 16 && choice<bool>(node, "coordinate_transformation_mode",
                                         {{"half_pixel", true}, {"output_half_pixel", false}});
  const Value corners =
      region_table(node, 4) * node.real("spatial_scale", 1) - (half_pixel ? 0.5 : 0.0);
  const Value start = per_region(corners, 1 - axis);
  const Value extent = per_region(corners, 3 - axis) - start;
  const Value size = (half_pixel ? extent : maximum(extent, 1)) / count;
  const int64_t ratio = node.integer("sampling_ratio", 0);
  return {start, size, ratio > 0 ? integer_scalar(node.graph(), size.dtype(), ratio) : ceil(size)};
}

// A sample more than one element outside the image is zero; a nearer one reads the edge.
Taps aligned_taps(Value position, const Dim& size) {
  const Value near = (position >= -1) & (position <= size);
  Taps taps = linear_taps(split_position(clamp(position, 0, size - 1)));
  for (Tap& tap : taps) tap.index = select(near, tap.index, -1);
  return taps;
}

Results roi_align(NodeImporter& node) {
  const Value x = feature_map(node);
  const Shape counts =
      bin_counts({node.integer("output_height", 1), node.integer("output_width", 1)});
  const std::array bins{aligned_bins(node, 0, counts[0]), aligned_bins(node, 1, counts[1])};
  Dim samples = node.integer("sampling_ratio", 0);
  if (samples.constant() <= 0) {
    const auto count = [&](int a) { return cast(bins[a].samples, DType::Int64); };
    samples = node.read_back(largest_count(count(0), count(1)), {}).size;
  }

  std::array<Taps, 2> taps;
  Value used = scalar(node.graph(), DType::Bool, 1);
  for (int a = 0; a < 2; ++a) {
    const auto& [start, size, count] = bins[a];
    const Value bin = cast(count_along(node.graph(), counts[a], kBinAxis + a, kRank), size.dtype());
    const Value step =
        cast(count_along(node.graph(), samples, kSampleAxis + a, kRank), size.dtype());
    taps[a] = aligned_taps(start + bin * size + (step + 0.5) * size / count, x.dim(2 + a));
    used = used & (step < count);
  }
  const Value indices = expect_shape(expect_integer(node.input(2), "batch_indices"),
                                     {node.input(1).dim(0)}, "batch_indices");
  const Tap image = image_of_region(x, indices);
  const std::vector sample_axes{kSampleAxis, kSampleAxis + 1};
  const Value count = relu(bins[0].samples) * relu(bins[1].samples);
  if (choice<bool>(node, "mode", {{"avg", true}, {"max", false}})) {
    const Value values = select(used, sample_regions(x, image, taps, counts, samples), 0);
    return drop_sample_axes(sum(values, sample_axes) / maximum(count, 1), x.dtype());
  }
  // ONNX defines the maximum over the weighted corners, and not over their sums.
  const auto corner = [&](int down, int across) {
    return sample_regions(x, image, {Taps{taps[0][down]}, Taps{taps[1][across]}}, counts, samples);
  };
  const Value values =
      maximum(maximum(corner(0, 0), corner(0, 1)), maximum(corner(1, 0), corner(1, 1)));
  const Value pooled = reduce(Fn::Max, select(used, values, -kInfinity), sample_axes);
  return drop_sample_axes(select(count > 0, pooled, 0), x.dtype());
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
  std::array<Taps, 2> taps;
  for (int a = 0; a < 2; ++a) {
    const Value step = count_along(node.graph(), samples, kSampleAxis + a, kRank);
    taps[a] = {{first[a] + minimum(step, length[a] - 1)}};
  }
  const Tap image = image_of_region(x, cast(pick(table, 1, 0), DType::Int64));
  const Value values = sample_regions(x, image, taps, counts, samples);
  const Value pooled = reduce(Fn::Max, values, {kSampleAxis, kSampleAxis + 1});
  return drop_sample_axes(select((length[0] > 0) & (length[1] > 0), pooled, 0), x.dtype());
}

// Low corner, then high corner. Which of the two axes comes first does not change an overlap.
Value box_corners(const NodeImporter& node, Value boxes) {
  const Value a = slice(boxes, 2, 0, 2);
  const Value b = slice(boxes, 2, 2, 2);
  if (node.flag("center_point_box")) return ir::concat({a - b / 2, a + b / 2}, 2);
  return ir::concat({minimum(a, b), maximum(a, b)}, 2);
}

// A row of (image, class, box) for each element of `kept` that is true. `order` names the boxes.
Value list_selection(NodeImporter& node, Value kept, Value order) {
  const auto [count, saved] =
      node.read_back(reshape(sum(cast(kept, DType::Int64), {0, 1, 2}), {}), {kept, order});
  const Shape shape = saved[0].shape();
  const Shape flat{product(shape)};
  const Value flags = reshape(saved[0], flat);
  const Value rows = select(flags, scan(Fn::Add, cast(flags, DType::Int64), 0) - 1, -1);
  const Value sources =
      unsqueeze(scatter(full(node.graph(), DType::Int64, {count}, 0), iota(node.graph(), flat, 0),
                        {rows}, {{ir::kIndexed}, ir::OutOfRange::Skip}),
                1);
  const Value group = sources / shape[2];
  return ir::concat({group / shape[1], pointwise(Fn::Rem, {group, shape[1]}),
                     take(reshape(saved[1], {product(saved[1].shape())}), sources, 0)},
                    1);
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

  const Value order = sorted_positions(scores, 2, shape[2], true);
  const Value sorted = gather(box_corners(node, boxes), {0, ir::kIndexed, 3}, {unsqueeze(order, 3)},
                              joined(shape, {4}));
  const Value eligible = is_given(node, 4) ? take_along(scores, order, 2) >
                                                 setting(4, DType::Float32, "score_threshold")
                                           : full(node.graph(), DType::Bool, shape, 1);
  const Shape groups{shape[0] * shape[1], shape[2]};
  const Value kept =
      node.graph().add(ir::Nms{}, {reshape(sorted, joined(groups, {4})), reshape(eligible, groups),
                                   setting(3, DType::Float32, "iou_threshold"),
                                   setting(2, DType::Int64, "max_output_boxes_per_class")});
  return list_selection(node, reshape(kept, shape), order);
}

constexpr Operator kOperators[] = {
    {"MaxRoiPool", max_roi_pool},
    {"NonMaxSuppression", non_max_suppression},
    {"RoiAlign", roi_align},
};

}  // namespace

std::span<const Operator> detection_operators() { return kOperators; }

}  // namespace subito::onnx
