#include <algorithm>

#include "base/dtype.h"
#include "passes/constant_values.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace subito::passes {

using namespace ir;

namespace {

constexpr int kChannels = 1;
constexpr int kFirstSpatial = 2;

std::optional<Value> absorb_pad(Value value) {
  const Value padded = value.operand(0);
  const auto* pad = padded.as<Pad>();
  Conv conv = *value.as<Conv>();
  if (!pad || conv.transposed) return std::nullopt;
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (axis >= kFirstSpatial) {
      conv.window[axis - kFirstSpatial].pad_before += pad->before[axis];
    } else if (pad->before[axis] != 0 || pad->after[axis] != 0) {
      return std::nullopt;
    }
  }
  return value.graph().add(std::move(conv), {padded.operand(0), value.operand(1)});
}

/// The operand of `sum` that is a convolution with no other user.
std::optional<size_t> convolved_side(Value sum) {
  for (const size_t side : {0, 1}) {
    if (sum.operand(side).as<Conv>() && sum.operand(side).uses() == 1) return side;
  }
  return std::nullopt;
}

/// The convolution that gives only the spatial box which `crop` shows.
std::optional<Value> crop_window(Value value, const View& crop) {
  Conv conv = *value.as<Conv>();
  for (int axis = 0; axis < value.rank(); ++axis) {
    const auto& [size, source, step] = crop.axes[axis];
    if (size != 1 && (source != axis || step != 1)) return std::nullopt;
    if (axis < kFirstSpatial) {
      if (size != value.dim(axis)) return std::nullopt;
      continue;
    }
    WindowAxis& window = conv.window[axis - kFirstSpatial];
    window.pad_before += crop.starts[axis] * (conv.transposed ? 1 : -window.stride);
    window.output = size;
  }
  return value.graph().add(std::move(conv), value.operands());
}

std::optional<Value> absorb_crop(Value value) {
  const View& crop = *value.as<View>();
  const Value x = value.operand(0);
  if (x.uses() != 1 || x.rank() != value.rank()) return std::nullopt;
  if (x.as<Conv>()) return crop_window(x, crop);
  const std::optional<size_t> side = is(x, Fn::Add) ? convolved_side(x) : std::nullopt;
  if (!side || !keep_axes(x.operand(1 - *side), {kChannels})) return std::nullopt;
  const std::optional<Value> conv = crop_window(x.operand(*side), crop);
  if (!conv) return std::nullopt;
  return value.graph().add(x.op(), {*conv, view(x.operand(1 - *side), crop)});
}

class ChannelFolder {
 public:
  explicit ChannelFolder(const Graph& graph) : constants_(graph) {}

  std::optional<Value> operator()(Value value) {
    const bool scales = is(value, Fn::Mul);
    if (!is_float(value.dtype()) || (!scales && !is(value, Fn::Add))) return std::nullopt;
    for (const size_t side : {0, 1}) {
      const std::optional<Layer> layer = match_layer(value.operand(side));
      if (!layer || layer->conv.dtype() != value.dtype()) continue;
      const std::optional<Value> factor = per_channel(value.operand(1 - side));
      if (!factor) continue;
      if (scales) return scaled(*layer, *factor);
      if (layer->bias) return biased(layer->conv, *layer->bias + *factor);
    }
    return std::nullopt;
  }

 private:
  struct Layer {
    Value conv;
    std::optional<Value> bias{};
  };

  std::optional<Value> per_channel(Value value) {
    const std::optional<Value> vector = keep_axes(value, {kChannels});
    if (!vector || !constants_.contains(*vector)) return std::nullopt;
    return cast(*vector, register_type(vector->dtype()));
  }

  std::optional<Layer> match_layer(Value value) {
    if (value.uses() != 1) return std::nullopt;
    if (value.as<Conv>()) return Layer{value};
    const std::optional<size_t> side = is(value, Fn::Add) ? convolved_side(value) : std::nullopt;
    const std::optional<Value> bias = side ? per_channel(value.operand(1 - *side)) : std::nullopt;
    if (!bias) return std::nullopt;
    return Layer{value.operand(*side), bias};
  }

  std::optional<Value> scaled(const Layer& layer, Value scale) {
    const Value weights = layer.conv.operand(1);
    if (!constants_.contains(weights) || layer.conv.as<Conv>()->exact) return std::nullopt;
    Graph& graph = weights.graph();
    const Value filters = reshaped(scale, {weights.dim(0), weights.dim(1)});
    const Value product = graph.add(Pointwise{Fn::Mul, weights.dtype()},
                                    {weights, spread(filters, {0, 1}, weights.shape())});
    const Value conv = graph.add(layer.conv.op(), {layer.conv.operand(0), product});
    return layer.bias ? biased(conv, *layer.bias * scale) : conv;
  }

  static Value biased(Value conv, Value bias) {
    return conv.graph().add(Pointwise{Fn::Add, conv.dtype()},
                            {conv, spread(bias, {kChannels}, conv.shape())});
  }

  ConstantValues constants_;
};

}  // namespace

std::optional<Value> absorb_into_window(Value value) {
  if (value.as<Conv>()) return absorb_pad(value);
  if (value.as<View>()) return absorb_crop(value);
  return std::nullopt;
}

void fold_batch_norms(Graph& graph) { graph.rewrite(ChannelFolder(graph)); }

}  // namespace subito::passes
