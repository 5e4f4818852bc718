// Resize and Upsample. Sample positions are fractions of integers, so sizes stay symbolic, and a
// position that lies on or halfway between elements is never lost to rounding.
#include <algorithm>
#include <cmath>

#include "onnx/ops/families.h"
#include "onnx/ops/interpolation.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

enum class Mode { Nearest, Linear, Cubic };
enum class Rounding { HalfDown, HalfUp, Floor, Ceil };
enum class Transform {
  HalfPixel,
  HalfPixelSymmetric,
  PytorchHalfPixel,
  TfHalfPixel,
  AlignCorners,
  Asymmetric,
  Crop,
};

struct Ratio {
  Dim numerator = 1;
  Dim denominator = 1;
};

struct ResizedAxis {
  int axis = 0;
  Dim input;
  Dim output;
  Ratio scale{};
  /// With `Transform::Crop`: the region's start and end, as a float64 vector.
  Value region{};
  /// A float32 scale that comes with the request. `scale` is then only near it.
  std::optional<Value> given_scale{};
};

/// The position in the input of each output element along one axis.
struct Sources {
  Value numerator;
  Dim denominator;
};

// Sizes.

// The simplest continued fraction that rounds to `scale`: 7/10 for 0.7f.
Ratio as_ratio(float scale) {
  constexpr int64_t kUnit = int64_t{1} << 44;
  auto rest = std::pair(static_cast<int64_t>(double{scale} * kUnit), kUnit);
  std::pair<int64_t, int64_t> before{0, 1};
  std::pair<int64_t, int64_t> best{1, 0};
  do {
    const int64_t term = rest.first / rest.second;
    rest = {rest.second, rest.first % rest.second};
    before =
        std::exchange(best, {term * best.first + before.first, term * best.second + before.second});
  } while (rest.second != 0 && static_cast<float>(static_cast<double>(best.first) /
                                                  static_cast<double>(best.second)) != scale);
  return {best.first, best.second};
}

void apply_scale(ir::Assumptions& assume, ResizedAxis& axis, float scale) {
  if (!(scale >= 0x1p-20F && scale <= 0x1p18F)) {
    fail(ErrorCode::InvalidArgument, "a scale must be from 2^-20 to 2^18, not {}", scale);
  }
  axis.scale = as_ratio(scale);
  const auto& [p, q] = axis.scale;
  // The size is the floor of a float32 product. That is the ratio's, except that a scale which was
  // rounded far enough down can fall just short of a whole number: 90 * 1.3f is below 117.
  const bool falls_short =
      scale * static_cast<double>(q.constant()) < static_cast<double>(p.constant()) * (1 - 0x1p-25);
  if (falls_short && assume.equal(mod(axis.input, q), 0)) {
    axis.output = static_cast<int64_t>(static_cast<float>(assume.fix(axis.input)) * scale);
  } else {
    axis.output = floor_div(axis.input * p, q);
  }
}

void apply_size(ir::Assumptions& assume, ResizedAxis& axis, const Dim& size) {
  if (!assume.at_most(0, size) || !assume.at_most(min(size, 1), axis.input)) {
    fail(ErrorCode::InvalidArgument, "axis {} cannot be resized from {} to {}", axis.axis,
         assume.example(axis.input), assume.example(size));
  }
  axis.output = size;
  const std::optional<Dim> factor = axis.input == 0 ? std::nullopt : exact_div(size, axis.input);
  axis.scale = factor ? Ratio{*factor, 1} : Ratio{size, axis.input};
}

// Gives all the axes the smallest or the largest of their scales.
void keep_aspect_ratio(NodeImporter& node, std::vector<ResizedAxis>& axes) {
  const int sign = choice<int>(node, "keep_aspect_ratio_policy",
                               {{"stretch", 0}, {"not_larger", -1}, {"not_smaller", 1}});
  if (sign == 0 || axes.empty()) return;
  Ratio common = axes.front().scale;
  for (const ResizedAxis& axis : axes) {
    const auto& [p, q] = axis.scale;
    const Dim lead = p * common.denominator - common.numerator * q;
    if (node.assume().less(0, lead * sign)) common = axis.scale;
  }
  for (ResizedAxis& axis : axes) {
    axis.scale = common;
    axis.output = floor_div(2 * axis.input * common.numerator + common.denominator,
                            2 * max(common.denominator, 1));
  }
}

std::vector<ResizedAxis> named_axes(const NodeImporter& node, Value x) {
  std::vector<int> axes = distinct_axes(node.attribute("axes", std::vector<int64_t>{}), x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  std::vector<ResizedAxis> result;
  for (const int axis : axes) result.push_back({axis, x.dim(axis), x.dim(axis)});
  return result;
}

// Scales that come with the request. The graph computes the sizes, so each is no new variant.
void apply_given_scales(NodeImporter& node, std::vector<ResizedAxis>& axes, Value given) {
  constexpr int64_t kUnit = int64_t{1} << 24;
  const auto count = std::ssize(axes);
  const Value scales = cast(expect_shape(given, {count}, "scales"), DType::Float32);
  Shape inputs;
  for (const ResizedAxis& axis : axes) inputs.push_back(axis.input);
  const Value checked = require((scales >= 0x1p-20) & (scales <= 0x1p18), scales,
                                "a scale must be from 2^-20 to 2^18");
  const Value outputs = floor(cast(size_vector(node.graph(), inputs), DType::Float32) * checked);
  const Value wanted = cast(ir::concat({outputs, round(checked * kUnit)}, 0), DType::Int64);
  const Shape found = node.dims(node.read_back(pick(wanted, 0, 0), {wanted}).kept[0]);
  for (int64_t i = 0; i < count; ++i) {
    axes[i].output = found[i];
    axes[i].scale = {found[count + i], kUnit};
    axes[i].given_scale = pick(scales, 0, i);
  }
}

/// Nothing, and the axes are sized, if the scales come with the request.
std::optional<std::vector<double>> read_scales(NodeImporter& node, std::vector<ResizedAxis>& axes) {
  if (node.has_attribute("scales")) {
    const auto scales = node.attribute<std::vector<float>>("scales");
    return std::vector<double>(scales.begin(), scales.end());
  }
  const Value given = node.input(node.opset() < 11 ? 1 : 2);
  if (const std::optional<Tensor> known = node.if_constant(given)) return to_doubles(*known);
  apply_given_scales(node, axes, given);
  return std::nullopt;
}

std::vector<ResizedAxis> sized_axes(NodeImporter& node, Value x) {
  std::vector<ResizedAxis> axes = named_axes(node, x);
  if (node.opset() >= 11) {
    expect(is_given(node, 2) != is_given(node, 3), "exactly one of scales and sizes must be given");
  }
  if (is_given(node, 3)) {
    const Shape sizes = node.dims(expect_shape(node.input(3), {std::ssize(axes)}, "sizes"));
    for (size_t i = 0; i < axes.size(); ++i) apply_size(node.assume(), axes[i], sizes[i]);
    keep_aspect_ratio(node, axes);
    return axes;
  }
  const std::optional<std::vector<double>> scales = read_scales(node, axes);
  if (!scales) return axes;
  expect(scales->size() == axes.size(), "there are {} scales for {} axes", scales->size(),
         axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    apply_scale(node.assume(), axes[i], static_cast<float>((*scales)[i]));
  }
  return axes;
}

// The axes that change. The batch and the channels seldom do, so they are worth a guard.
std::vector<ResizedAxis> resized_axes(NodeImporter& node, Value x, Transform transform) {
  std::vector<ResizedAxis> axes = sized_axes(node, x);
  const auto count = std::ssize(axes);
  std::vector<ResizedAxis> changed;
  for (int64_t i = 0; i < count; ++i) {
    ResizedAxis& axis = axes[i];
    const auto& [p, q] = axis.scale;
    bool same = axis.axis < 2 && x.rank() > 2 ? node.assume().equal(p, q) : p == q;
    if (transform == Transform::Crop) {
      const Value roi = expect_shape(expect_float(node.input(1), "roi"), {2 * count}, "roi");
      axis.region = cast(slice(roi, 0, i, 2, count), DType::Float64);
      const std::optional<Tensor> known = node.if_constant(axis.region);
      same = same && known && to_doubles(*known) == std::vector{0.0, 1.0};
    }
    if (!same) changed.push_back(axis);
  }
  return changed;
}

// Positions.

// Positions that follow from data are rounded to a fine grid.
Sources on_grid(Value position) {
  constexpr int64_t kGrid = int64_t{1} << 30;
  return {cast(round(cast(position, DType::Float64) * kGrid), DType::Int64), kGrid};
}

// In float32, as ONNX Runtime has them.
Sources scaled_sources(const ResizedAxis& axis, Transform transform, int rank) {
  const Value scale = *axis.given_scale;
  ir::Graph& graph = scale.graph();
  const Value step = cast(count_along(graph, axis.output, axis.axis, rank), DType::Float32);
  const Value centre = (step + 0.5) / scale;
  switch (transform) {
    case Transform::Asymmetric: return on_grid(step / scale);
    case Transform::TfHalfPixel: return on_grid(select(equal(scale, 1), step, centre));
    case Transform::PytorchHalfPixel:
      return on_grid(select(size_value(graph, axis.output) > 1, centre - 0.5, 0));
    case Transform::HalfPixelSymmetric:
      return on_grid((1 - axis.output / (scale * axis.input)) * axis.input / 2 + centre - 0.5);
    default: return on_grid(centre - 0.5);
  }
}

Sources crop_sources(const ResizedAxis& axis, int rank) {
  ir::Graph& graph = axis.region.graph();
  const Value start = pick(axis.region, 0, 0);
  const Value end = pick(axis.region, 0, 1);
  const Value step = cast(count_along(graph, axis.output, axis.axis, rank), DType::Float64);
  const Value along = select(size_value(graph, axis.output) > 1, step / (axis.output - 1), 0.5);
  return on_grid((start + along * (end - start)) * (axis.input - 1));
}

Sources find_sources(Value x, const ResizedAxis& axis, Transform transform) {
  if (axis.given_scale && transform != Transform::AlignCorners && transform != Transform::Crop) {
    return scaled_sources(axis, transform, x.rank());
  }
  const auto line = [&](const Dim& start, const Dim& step, const Dim& denominator) {
    ir::Index index{Shape(x.rank(), 1), start, Shape(x.rank(), 0)};
    index.shape[axis.axis] = axis.output;
    index.steps[axis.axis] = step;
    return Sources{x.graph().add(index), denominator};
  };
  const auto& [p, q] = axis.scale;
  switch (transform) {
    case Transform::HalfPixel: return line(q - p, 2 * q, 2 * p);
    case Transform::HalfPixelSymmetric:
      return line(q - p + axis.input * p - axis.output * q, 2 * q, 2 * p);
    case Transform::PytorchHalfPixel: return line((q - p) * min(axis.output - 1, 1), 2 * q, 2 * p);
    // An axis that keeps its scale is not shifted, even if only the request shows that it does.
    case Transform::TfHalfPixel: return line(q * min(max(p - q, q - p), 1), 2 * q, 2 * p);
    case Transform::AlignCorners: return line(0, axis.input - 1, max(axis.output - 1, 1));
    case Transform::Asymmetric: return line(0, q, p);
    case Transform::Crop: break;
  }
  return crop_sources(axis, x.rank());
}

// Division truncates, so the position, which is above -1, is first made positive.
Position split(const Sources& sources, DType dtype) {
  const auto& [numerator, denominator] = sources;
  const Value whole = (numerator + denominator) / denominator - 1;
  return {whole, cast(numerator - whole * denominator, dtype) / denominator};
}

Rounding nearest_rounding(NodeImporter& node, const ResizedAxis& axis) {
  if (node.opset() < 11) {
    const bool shrinks = node.assume().less(axis.scale.numerator, axis.scale.denominator);
    return shrinks ? Rounding::Ceil : Rounding::Floor;
  }
  return choice<Rounding>(node, "nearest_mode",
                          {{"round_prefer_floor", Rounding::HalfDown},
                           {"round_prefer_ceil", Rounding::HalfUp},
                           {"floor", Rounding::Floor},
                           {"ceil", Rounding::Ceil}});
}

// Right for positions that are not negative, and at most 0 for the others.
Value nearest_index(const Sources& sources, Rounding rounding) {
  const auto& [numerator, denominator] = sources;
  switch (rounding) {
    case Rounding::HalfDown: return (numerator + floor_div(denominator - 1, 2)) / denominator;
    case Rounding::HalfUp: return (numerator + floor_div(denominator, 2)) / denominator;
    case Rounding::Ceil: return (numerator + (denominator - 1)) / denominator;
    case Rounding::Floor: break;
  }
  return numerator / denominator;
}

// Filters.

double cubic_coefficient(const NodeImporter& node) { return node.real("cubic_coeff_a", -0.75F); }

Value inside(Value index, const ResizedAxis& axis) { return (index >= 0) & (index < axis.input); }

Taps axis_taps(NodeImporter& node, Mode mode, const ResizedAxis& axis, const Sources& sources) {
  Taps taps;
  if (mode == Mode::Nearest) {
    taps = {{nearest_index(sources, nearest_rounding(node, axis))}};
  } else {
    const Position position = split(sources, working_dtype(node.input(0).dtype()));
    taps = mode == Mode::Linear ? linear_taps(position)
                                : cubic_taps(position, cubic_coefficient(node));
  }
  // With fewer taps, leaving out the one outside is the same as repeating the edge.
  if (mode == Mode::Cubic && node.flag("exclude_outside")) {
    for (Tap& tap : taps) tap.weight = select(inside(tap.index, axis), *tap.weight, 0);
    const Value total = *taps[0].weight + *taps[1].weight + *taps[2].weight + *taps[3].weight;
    for (Tap& tap : taps) tap.weight = *tap.weight / total;
  }
  for (Tap& tap : taps) tap.index = clamp(tap.index, 0, axis.input - 1);
  return taps;
}

// One pass over x, for several axes at once.
Value resample(NodeImporter& node, Value x, Mode mode, Transform transform,
               std::span<const ResizedAxis> axes) {
  std::vector<int> follows = axis_range(0, x.rank());
  Shape shape = x.shape();
  std::vector<Taps> taps;
  for (const ResizedAxis& axis : axes) {
    follows[axis.axis] = ir::kIndexed;
    shape[axis.axis] = axis.output;
    taps.push_back(axis_taps(node, mode, axis, find_sources(x, axis, transform)));
  }
  return interpolate(x, follows, taps, shape);
}

// The filter widens as the axis shrinks, so its taps lie along an axis of their own.
Value resample_antialiased(NodeImporter& node, Value x, Mode mode, Transform transform,
                           const ResizedAxis& axis) {
  const DType dtype = working_dtype(x.dtype());
  const Dim p = max(axis.scale.numerator, 1);
  const Dim q = max(axis.scale.denominator, p);
  const Dim radius = ceil_div(q * (mode == Mode::Linear ? 1 : 2), p);
  const Position position = split(find_sources(x, axis, transform), dtype);
  const Value offset = node.graph().add(ir::Index{{2 * radius}, 1 - radius, {1}});
  const Value index = reshape(position.whole, {axis.output, 1}) + offset;
  const Value distance =
      abs(cast(offset, dtype) - reshape(position.fraction, {axis.output, 1})) * p / q;

  Value weight =
      mode == Mode::Linear ? relu(1 - distance) : cubic_weight(distance, cubic_coefficient(node));
  if (node.flag("exclude_outside")) weight = select(inside(index, axis), weight, 0);
  weight = weight / sum(weight, {1});
  weight = reshape(weight, joined(weight.shape(), Shape(x.rank() - 1 - axis.axis, 1)));
  const Value samples = take(x, clamp(index, 0, axis.input - 1), axis.axis, ir::OutOfRange::Skip);
  return squeeze(sum(cast(samples, dtype) * weight, {axis.axis + 1}), axis.axis + 1);
}

// Integers are rounded, and saturate where a cubic overshoots.
Value narrow(Value y, DType dtype) {
  if (y.dtype() == dtype || !is_integer(dtype)) return cast(y, dtype);
  const double range = std::ldexp(1, bit_width(dtype) - (is_signed(dtype) ? 1 : 0));
  return cast(clamp(round(y), is_signed(dtype) ? -range : 0, range - 1), dtype);
}

Transform read_transform(const NodeImporter& node) {
  if (node.opset() < 11) return Transform::Asymmetric;
  return choice<Transform>(node, "coordinate_transformation_mode",
                           {{"half_pixel", Transform::HalfPixel},
                            {"half_pixel_symmetric", Transform::HalfPixelSymmetric},
                            {"pytorch_half_pixel", Transform::PytorchHalfPixel},
                            {"tf_half_pixel_for_nn", Transform::TfHalfPixel},
                            {"align_corners", Transform::AlignCorners},
                            {"asymmetric", Transform::Asymmetric},
                            {"tf_crop_and_resize", Transform::Crop}});
}

Results resize(NodeImporter& node) {
  const Value x = node.input(0);
  const Mode mode = choice<Mode>(node, "mode",
                                 {{"nearest", Mode::Nearest},
                                  {"linear", Mode::Linear},
                                  {"bilinear", Mode::Linear},
                                  {"cubic", Mode::Cubic}});
  const Transform transform = read_transform(node);
  std::vector<ResizedAxis> axes = resized_axes(node, x, transform);
  std::ranges::sort(axes, {}, &ResizedAxis::axis);

  Value y = x;
  if (mode != Mode::Nearest && node.flag("antialias")) {
    for (const ResizedAxis& axis : axes) y = resample_antialiased(node, y, mode, transform, axis);
  } else {
    // A pass takes as many axes as keep it within eight gathers.
    const size_t at_once = mode == Mode::Nearest ? axes.size() : mode == Mode::Linear ? 3 : 1;
    for (std::span<const ResizedAxis> rest = axes; !rest.empty();) {
      const size_t count = std::min(at_once, rest.size());
      y = resample(node, y, mode, transform, rest.first(count));
      rest = rest.subspan(count);
    }
  }
  if (transform == Transform::Crop) {
    for (const ResizedAxis& axis : axes) {
      const auto [position, unit] = crop_sources(axis, x.rank());
      y = select((position >= 0) & (position <= (axis.input - 1) * unit), y,
                 node.real("extrapolation_value", 0));
    }
  }
  return narrow(y, x.dtype());
}

constexpr Operator kOperators[] = {
    {"Resize", resize},
    {"Upsample", resize},
};

}  // namespace

std::span<const Operator> resize_operators() { return kOperators; }

}  // namespace subito::onnx
