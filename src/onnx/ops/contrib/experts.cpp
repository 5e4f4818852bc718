// Mixtures of experts.
//
// The tokens' choices are sorted by expert, into tiles of rows that each belong to one expert. A
// tile's weights are gathered by that run-time index, so packed experts stay packed, and the work
// follows the number of tokens and not of experts.
#include <cmath>

#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

constexpr auto kInside = ir::OutOfRange::Skip;
/// With fewer choices than this for each expert, a tile is one choice, and no matrix is made.
constexpr int64_t kChoicesForTiles = 2;

/// The positions of one layer's inputs.
struct Layer {
  size_t weights;
  size_t bias;
  size_t scales = 0;
  size_t zero_points = 0;
};

/// The chosen experts and their weights, each [tokens, k].
struct Routes {
  Value experts;
  Value weights;
};

Routes route(NodeImporter& node, Value logits, std::optional<Value> given_weights) {
  if (node.flag("use_sparse_mixer"))
    fail(ErrorCode::NotImplemented, "use_sparse_mixer is not supported");
  const int64_t count = node.integer("k", 1);
  expect(count >= 1 && count <= logits.dim(1).constant(), "k is {}, but there are {} experts",
         count, logits.dim(1).constant());
  const Value experts = sorted_positions(logits, 1, count, true);
  const Value all = given_weights
                        ? expect_shape(widen(*given_weights), logits.shape(), "router_weights")
                        : softmax(logits, 1);
  const Value weights = take_along(all, experts, 1, kInside);
  return {experts, node.flag("normalize_routing_weights") ? weights / sum(weights, {1}) : weights};
}

/// Where the choices, numbered token by token, lie in the tiles.
struct Tiling {
  Value experts;  ///< [tiles]
  Value choices;  ///< [tiles, rows]. A row that no choice fills has any.
  Value places;   ///< [choices]: each one's row among those of all tiles.
};

Tiling tile(Value chosen, int64_t experts) {
  ir::Graph& graph = chosen.graph();
  const Dim count = chosen.dim(0);
  if (graph.assumptions().less(count, kChoicesForTiles * experts)) {
    const Value each = iota(graph, {count}, 0);
    return {chosen, unsqueeze(each, 1), each};
  }
  // However the choices fall, these are enough, and at most half of their rows are empty.
  const Dim rows = ceil_div(count, experts);
  const Dim tiles = 2 * experts;
  const Value is_own = cast(equal(count_along(graph, experts, 0, 2), chosen), DType::Int64);
  const Value ranks = scan(Fn::Add, is_own, 1);
  const Value own_tiles = (squeeze(sum(is_own, {1}), 1) + (rows - 1)) / rows;
  const Value ends = scan(Fn::Add, own_tiles, 0);
  const Value places =
      take(ends - own_tiles, chosen, 0, kInside) * rows + squeeze(sum(ranks * is_own, {0}), 0) - 1;
  const Value passed = cast(ends <= count_along(graph, tiles, 0, 2), DType::Int64);
  const Value choices = scatter(full(graph, DType::Int64, {tiles * rows}, 0),
                                iota(graph, {count}, 0), {places}, {{ir::kIndexed}, kInside});
  return {minimum(squeeze(sum(passed, {1}), 1), experts - 1), reshape(choices, {tiles, rows}),
          places};
}

/// The codes along the last axis, which bytes hold from their low bits up.
Value unpack(Value bytes, int64_t bits) {
  const Value wide = cast(bytes, DType::Int32);
  if (bits == 8) return wide;
  const int64_t each = 8 / bits;
  const Value shifts = cast(iota(bytes.graph(), {each}, 0), DType::Int32) * bits;
  Shape shape = bytes.shape();
  shape.back() = shape.back() * each;
  return reshape(pointwise(Fn::ShiftRight, {unsqueeze(wide, -1), shifts}) & ((1 << bits) - 1),
                 shape);
}

class Experts {
 public:
  /// `bits` is 0 for weights that are floats.
  Experts(NodeImporter& node, int64_t count, Value chosen, int64_t bits)
      : node_(node), count_(count), chosen_(chosen), bits_(bits) {}

  /// From [tiles, rows, inputs] to [tiles, rows, outputs].
  Value apply(const Layer& layer, Value x) {
    const Value weights = bits_ == 0 ? own(layer.weights, "the weights") : dequantized(layer);
    expect_shape(expect_rank(weights, 3, "the weights"), {x.dim(0), weights.dim(1), x.dim(2)},
                 "the chosen experts' weights");
    const Value y = x.dim(1) == 1 ? move_axis(sum(widen(x) * widen(weights), {2}), 1, 2)
                                  : widen(matmul(x, move_axis(cast(weights, x.dtype()), 1, 2)));
    if (!node_.has_input(layer.bias)) return y;
    return y +
           unsqueeze(expect_shape(widen(own(layer.bias, "a bias")), {y.dim(0), y.dim(2)}, "a bias"),
                     1);
  }

 private:
  /// Each tile's part of an input that has one for each expert.
  Value own(size_t input, std::string_view what) {
    const Value all = expect_min_rank(node_.input(input), 2, what);
    Shape shape;
    for (const Dim& size : all.shape()) shape.emplace_back(node_.assume().fix(size));
    shape[0] = count_;
    return take(expect_shape(all, shape, what), chosen_, 0, kInside);
  }

  Value dequantized(const Layer& layer) {
    const auto codes_of = [&](size_t input, std::string_view what) {
      return unpack(expect_dtype(own(input, what), DType::UInt8, what), bits_);
    };
    const Value codes = expect_rank(codes_of(layer.weights, "the weights"), 3, "the weights");
    const Value given = widen(expect_float(own(layer.scales, "the scales"), "the scales"));
    const Value scales =
        expect_rank(given.rank() == 2 ? unsqueeze(given, 2) : given, 3, "the scales");
    const Shape each{codes.dim(0), codes.dim(1), scales.dim(2)};
    const int64_t block =
        expect_divisible(codes.dim(2).constant(), scales.dim(2).constant(), "inputs of an expert");
    Value zero = scalar(node_.graph(), DType::Int32, 1 << (bits_ - 1));
    if (node_.has_input(layer.zero_points)) {
      const Value all = codes_of(layer.zero_points, "the zero points");
      const int64_t wanted = given.dim(-1).constant();
      expect(all.rank() == given.rank() && all.dim(-1).constant() >= wanted,
             "the zero points do not match the scales");
      zero = unsqueeze(
          reshape(expect_shape(slice(all, -1, 0, wanted), given.shape(), "the zero points"),
                  scales.shape()),
          3);
    }
    const Value steps = cast(reshape(codes, joined(each, {block})) - zero, scales.dtype());
    return reshape(steps * unsqueeze(expect_shape(scales, each, "the scales"), 3), codes.shape());
  }

  NodeImporter& node_;
  int64_t count_;
  Value chosen_;
  int64_t bits_;
};

Value swiglu(const NodeImporter& node, Value gate, Value linear) {
  const double limit = node.real("swiglu_limit", INFINITY);
  const Value capped = minimum(gate, limit);
  return capped * sigmoid(capped * node.real("activation_alpha", 1)) *
         (clamp(linear, -limit, limit) + node.real("activation_beta", 0));
}

/// `third` is the result of the layer fc3, if the node has it.
Value activate(NodeImporter& node, Value x, std::optional<Value> third) {
  enum class Kind { Relu, Gelu, Silu, Identity, Swiglu };
  const auto kind = choice<Kind>(node, "activation_type",
                                 {{"relu", Kind::Relu},
                                  {"gelu", Kind::Gelu},
                                  {"silu", Kind::Silu},
                                  {"identity", Kind::Identity},
                                  {"swiglu", Kind::Swiglu}});
  if (kind != Kind::Swiglu) {
    const Value y = kind == Kind::Relu   ? relu(x)
                    : kind == Kind::Gelu ? pointwise(Fn::GeluTanh, {x})
                    : kind == Kind::Silu ? x * sigmoid(x)
                                         : x;
    return third ? y * expect_shape(*third, y.shape(), "the result of fc3") : y;
  }
  if (third) return swiglu(node, x, expect_shape(*third, x.shape(), "the result of fc3"));
  const int64_t half = expect_divisible(x.dim(2).constant(), 2, "outputs of fc1");
  if (node.integer("swiglu_fusion", 0) == 2)
    return swiglu(node, slice(x, 2, 0, half), slice(x, 2, half, half));
  return swiglu(node, slice(x, 2, 0, half, 2), slice(x, 2, 1, half, 2));
}

Value mix(NodeImporter& node, const std::array<Layer, 3>& layers, int64_t bits,
          std::optional<Value> router_weights) {
  const Value input = expect_min_rank(expect_float(node.input(0), "the input"), 2, "the input");
  const int64_t width = node.assume().fix(input.dim(-1));
  const Value x = reshape(input, {product(sizes_between(input, 0, input.rank() - 1)), width});
  const int64_t count = node.assume().fix(expect_rank(node.input(1), 2, "router_probs").dim(1));
  const Value logits = expect_shape(widen(expect_float(node.input(1), "router_probs")),
                                    {x.dim(0), count}, "router_probs");
  const Routes routes = route(node, logits, router_weights);
  const Dim each = routes.experts.dim(1);
  const Tiling tiling = tile(reshape(routes.experts, {x.dim(0) * each}), count);

  Experts experts(node, count, tiling.experts, bits);
  const Value rows = take(x, tiling.choices / each, 0, kInside);
  std::optional<Value> third;
  if (node.has_input(layers[2].weights)) third = experts.apply(layers[2], rows);
  const Value hidden = activate(node, experts.apply(layers[0], rows), third);
  const Value y = experts.apply(layers[1], cast(hidden, x.dtype()));
  const Value flat =
      reshape(expect_shape(y, rows.shape(), "the result of fc2"), {y.dim(0) * y.dim(1), width});
  const Value by_token = take(flat, reshape(tiling.places, routes.experts.shape()), 0, kInside);
  return cast(
      reshape(sum(by_token * cast(unsqueeze(routes.weights, 2), y.dtype()), {1}), input.shape()),
      x.dtype());
}

Results moe(NodeImporter& node) { return mix(node, {{{2, 3}, {4, 5}, {6, 7}}}, 0, std::nullopt); }

Results quantized_moe(NodeImporter& node) {
  if (const std::string type = node.text("quant_type", "int"); type != "int") {
    fail(ErrorCode::NotImplemented, "the quant_type {:?} is not supported", type);
  }
  const int64_t bits = node.integer("expert_weight_bits", 4);
  expect(bits == 2 || bits == 4 || bits == 8, "expert_weight_bits is {}, but must be 2, 4 or 8",
         bits);
  // Without the attribute, ONNX Runtime's CPU provider reads rows, and its CUDA provider reads
  // CUTLASS's layout. Only the first takes float32.
  const int64_t prepacked = node.integer("weights_prepacked", -1);
  if (prepacked == 1 || (prepacked != 0 && node.input(0).dtype() != DType::Float32)) {
    fail(ErrorCode::NotImplemented,
         "its experts {} in CUTLASS's packed layout, which is not supported. Build the model with "
         "qmoe_weights_prepacked=0, or if they are in rows, give the node weights_prepacked=0",
         prepacked == 1 ? "are" : "may be");
  }
  return mix(node, {{{2, 4, 3, 11}, {5, 7, 6, 12}, {8, 10, 9, 13}}}, bits, node.optional_input(14));
}

constexpr Operator kOperators[] = {
    {"MoE", moe, kMicrosoftDomain},
    {"QMoE", quantized_moe, kMicrosoftDomain},
};

}  // namespace

std::span<const Operator> contrib_expert_operators() { return kOperators; }

}  // namespace subito::onnx
