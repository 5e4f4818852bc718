#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

float epsilon(const NodeImporter& node) { return node.real("epsilon", 1e-5F); }

Value float_input(NodeImporter& node, int min_rank) {
  return expect_min_rank(expect_float(node.input(0), "the input"), min_rank, "the input");
}

Value variance(Value x, Value center, const std::vector<int>& axes) {
  const Value deviation = x - center;
  return mean(deviation * deviation, axes);
}

// Scales and shifts each channel by the node's inputs 1 and 2.
Value channel_affine(NodeImporter& node, Value x) {
  return x * per_channel(cast(node.input(1), x.dtype()), x, "the scale") +
         per_channel(cast(node.input(2), x.dtype()), x, "the bias");
}

Results batch_normalization(NodeImporter& node) {
  const Value given = float_input(node, 1);
  const Value x = given.rank() == 1 ? unsqueeze(given, 1) : given;
  const DType dtype = working_dtype(x.dtype());
  // Before opset 9, `spatial = 0` gives each element of a sample statistics of its own.
  const bool spatial = node.flag("spatial", true);
  const auto parameter = [&](size_t input, std::string_view what) {
    const Value value = cast(expect_float(node.input(input), what), dtype);
    return spatial ? per_channel(value, x, what) : expect_shape(value, sizes_from(x, 1), what);
  };
  const auto normalized = [&](Value center, Value spread) {
    const Value factor = parameter(1, "the scale") / sqrt(spread + epsilon(node));
    const Value shift = parameter(2, "the bias") - center * factor;
    return reshape(cast(x * factor + shift, x.dtype()), given.shape());
  };
  const Value running_mean = parameter(3, "the mean");
  const Value running_variance = parameter(4, "the variance");
  const bool training = node.opset() >= 14 ? node.flag("training_mode") : node.has_output(1);
  if (!training) return normalized(running_mean, running_variance);

  const std::vector<int> axes = joined({0}, axis_range(2, spatial ? x.rank() : 2));
  const Value batch_mean = mean(widen(x), axes);
  const Value batch_variance = variance(widen(x), batch_mean, axes);
  const double momentum = node.real("momentum", 0.9F);
  const auto statistic = [&](Value value) {
    return reshape(cast(value, node.input(3).dtype()), node.input(3).shape());
  };
  return {normalized(batch_mean, batch_variance),
          statistic(running_mean * momentum + batch_mean * (1 - momentum)),
          statistic(running_variance * momentum + batch_variance * (1 - momentum)),
          statistic(batch_mean), statistic(batch_variance)};
}

Results instance_normalization(NodeImporter& node) {
  const Value x = float_input(node, 3);
  return channel_affine(node, normalize(x, axis_range(2, x.rank()), epsilon(node)));
}

Results group_normalization(NodeImporter& node) {
  const Value x = float_input(node, 2);
  const auto groups = node.attribute<int64_t>("num_groups");
  const int64_t channels = expect_divisible(node.assume().fix(x.dim(1)), groups, "channels");
  const Value grouped = reshape(x, joined({x.dim(0), groups, channels}, sizes_from(x, 2)));
  const Value y = normalize(grouped, axis_range(2, grouped.rank()), epsilon(node));
  // Before opset 21 the scale and the bias have an element for each group.
  if (node.opset() < 21) return reshape(channel_affine(node, y), x.shape());
  return channel_affine(node, reshape(y, x.shape()));
}

std::vector<int> trailing_axes(const NodeImporter& node, Value x) {
  return axis_range(ir::normalize_axis(node.integer("axis", -1), x.rank()), x.rank());
}

// ONNX Runtime also takes the parameters of several axes as one flat vector.
Value layer_parameter(NodeImporter& node, size_t input, Value y, const std::vector<int>& axes) {
  Value value = cast(expect_float(node.input(input), "the scale and the bias"), y.dtype());
  const Shape layer = sizes_from(y, axes.front());
  if (value.rank() == 1 && layer.size() > 1 && value.dim(0) == product(layer)) {
    value = reshape(value, layer);
  }
  return broadcast_to(value, y.shape());
}

Value stashed(const NodeImporter& node, Value statistic) {
  return cast(statistic, dtype_argument(node, "stash_type", DType::Float32));
}

Results layer_normalization(NodeImporter& node) {
  const Value x = float_input(node, 1);
  const std::vector<int> axes = trailing_axes(node, x);
  Value y = cast(normalize(x, axes, epsilon(node)), node.input(1).dtype());
  y = y * layer_parameter(node, 1, y, axes);
  if (node.has_input(2)) y = y + layer_parameter(node, 2, y, axes);
  if (node.output_count() == 1) return y;

  const Value center = mean(widen(x), axes);
  return {y, stashed(node, center),
          stashed(node, 1 / sqrt(variance(widen(x), center, axes) + epsilon(node)))};
}

Results rms_normalization(NodeImporter& node) {
  const Value x = float_input(node, 1);
  const std::vector<int> axes = trailing_axes(node, x);
  Value y = cast(normalize(x, axes, epsilon(node), false), node.input(1).dtype());
  y = y * layer_parameter(node, 1, y, axes);
  if (node.output_count() == 1) return y;
  return {y, stashed(node, 1 / sqrt(mean(widen(x) * widen(x), axes) + epsilon(node)))};
}

Results lp_normalization(NodeImporter& node) {
  const Value x = widen(float_input(node, 1));
  const std::vector axes{ir::normalize_axis(node.integer("axis", -1), x.rank())};
  const int64_t p = node.integer("p", 2);
  expect(p == 1 || p == 2, "p must be 1 or 2, not {}", p);
  const Value norm = p == 1 ? sum(abs(x), axes) : sqrt(sum(x * x, axes));
  return cast(select(equal(norm, 0), 0, x / norm), node.input(0).dtype());
}

Results mean_variance_normalization(NodeImporter& node) {
  const Value x = widen(float_input(node, 1));
  const auto axes = axis_set(node.attribute("axes", std::vector<int64_t>{0, 2, 3}), x.rank());
  const Value center = mean(x, axes);
  return cast((x - center) / (sqrt(variance(x, center, axes)) + 1e-9), node.input(0).dtype());
}

Results local_response_normalization(NodeImporter& node) {
  const Value x = widen(float_input(node, 2));
  const auto size = node.attribute<int64_t>("size");
  expect(size > 0, "size must be positive, not {}", size);
  const Dim before = min(x.dim(1), (size - 1) / 2);
  const Dim after = min(x.dim(1), size / 2);
  const Value channels =
      node.graph().add(ir::Index{{x.dim(1), before + 1 + after}, -before, {1, 1}});
  const Value neighbours = take(x, channels, 1, ir::OutOfRange::Skip);
  const Value energy = squeeze(sum(neighbours * neighbours, {2}), 2);
  const double alpha = node.real("alpha", 1e-4F) / static_cast<double>(size);
  const Value y = x / pow(node.real("bias", 1) + alpha * energy, node.real("beta", 0.75F));
  return cast(y, node.input(0).dtype());
}

constexpr Operator kOperators[] = {
    {"BatchNormalization", batch_normalization},
    {"GroupNormalization", group_normalization},
    {"InstanceNormalization", instance_normalization},
    {"LayerNormalization", layer_normalization},
    {"LpNormalization", lp_normalization},
    {"LRN", local_response_normalization},
    {"MeanVarianceNormalization", mean_variance_normalization},
    {"RMSNormalization", rms_normalization},
    {"SimplifiedLayerNormalization", rms_normalization},
};

}  // namespace

std::span<const Operator> normalization_operators() { return kOperators; }

}  // namespace subito::onnx
