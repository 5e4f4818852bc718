#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ir/subgraph.h"
#include "passes/constant_values.h"
#include "passes/dequantized.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace subito::passes {

using namespace ir;

namespace {

/// What dynamic quantisation multiplies integer sums by: a number of the request, times a constant.
struct SumScale {
  Value product;
  size_t constant_side;

  Value dynamic() const { return without_aliases(product.operand(1 - constant_side)); }
  Value constant() const { return product.operand(constant_side); }

  static Value without_aliases(Value x) {
    while (is_alias(x)) x = x.operand(0);
    return x;
  }
};

/// A product with a constant matrix, the constant bias that is added to it, and its quantisation.
struct Projection {
  Value product;
  Value result;
  Value weights;  ///< [K, N].
  std::optional<SumScale> scale{};
  std::optional<Value> bias{};
  std::optional<Quantizer> quantizer{};  ///< If the result is quantised.
};

class SiblingMerger {
 public:
  explicit SiblingMerger(Graph& graph)
      : graph_(graph), constants_(graph), users_(graph.values().size()), is_output_(users_.size()) {
    for (const Value output : graph.outputs()) is_output_[output.id()] = true;
    for (const Value value : graph.values()) {
      for (const Value operand : value.operands()) users_[operand.id()].push_back(value);
    }
  }

  void run() {
    for (size_t id = 0; id < users_.size(); ++id) {
      std::vector<Projection> siblings = projections_of(graph_.values()[id]);
      if (siblings.size() < 2) continue;
      Dim start = 0;
      for (const Projection& sibling : siblings) {
        members_.emplace(sibling.result, Member{families_.size(), start});
        start += sibling.result.dim(-1);
      }
      families_.push_back({std::move(siblings)});
    }
    graph_.rewrite([&](Value value) { return slice_for(value); });
  }

 private:
  struct Family {
    std::vector<Projection> siblings;
    std::optional<Value> merged{};
  };
  struct Member {
    size_t family;
    Dim start;
  };

  /// The product is made when its first member comes up, since only then is its operand current.
  std::optional<Value> slice_for(Value value) {
    const auto found = members_.find(value);
    if (found == members_.end()) return std::nullopt;
    Family& family = families_[found->second.family];
    if (!family.merged) {
      family.merged =
          merge(*std::ranges::find(family.siblings, value, &Projection::result), family.siblings);
      if (family.siblings[0].quantizer) family.merged = quantize(*family.merged, family.siblings);
    }
    return slice(*family.merged, -1, found->second.start, value.dim(-1));
  }

  std::optional<Value> constant_over(Value value, const std::vector<int>& axes) {
    const std::optional<Value> kept = keep_axes(value, axes);
    return kept && constants_.contains(*kept) ? kept : std::nullopt;
  }

  /// Pointwise work or an output would need a step of its own after a slice, where after a product
  /// of its own it is an epilogue.
  bool suits_a_slice(Value value) const {
    const std::vector<Value>& users = users_[value.id()];
    const auto computes = [](Value user) { return user.as<Pointwise>() || user.as<Cast>(); };
    return !is_output_[value.id()] && std::ranges::none_of(users, computes);
  }

  void take_quantizer(Projection& projection) const {
    constexpr int kLongestChain = 8;
    Value last = projection.result;
    for (int links = 0; links < kLongestChain && !quantizes(last); ++links) {
      if (users_[last.id()].size() != 1 || is_output_[last.id()]) return;
      last = users_[last.id()][0];
    }
    const std::optional<Quantizer> quantizer = match_quantizer(last);
    if (!quantizer || quantizer->real != projection.result ||
        !std::isnormal(static_cast<float>(quantizer->factor)))
      return;
    projection.quantizer = quantizer;
    projection.result = last;
  }

  std::optional<Value> only_user(Value value) const {
    const std::vector<Value>& users = users_[value.id()];
    return users.size() == 1 && !is_output_[value.id()] ? std::optional(users[0]) : std::nullopt;
  }

  void take_scale(Projection& projection) {
    const std::optional<Value> real = only_user(projection.product);
    if (projection.product.dtype() != DType::Int32 || !real || !real->as<Cast>() ||
        *real->as<Cast>() != Cast{DType::Float32})
      return;
    const std::optional<Value> scaled = only_user(*real);
    if (!scaled || !is(*scaled, Fn::Mul) || scaled->dtype() != DType::Float32) return;
    const Value factor = scaled->operand(scaled->operand(0) == *real ? 1 : 0);
    const Value scale = is_alias(factor) ? factor.operand(0) : factor;
    if (!is(scale, Fn::Mul) || scale.dtype() != DType::Float32) return;
    // One number, or a row that is only repeated.
    const Shape row{factor.dim(-1)};
    if (product(scale.shape()) != 1 && (scale.shape() != row || !factor.as<View>() ||
                                        factor.as<View>()->axes.back() != View::Axis{row[0], 0}))
      return;
    const SumScale found{scale, constants_.contains(scale.operand(0)) ? 0U : 1U};
    if (!constants_.contains(found.constant()) || product(found.dynamic().shape()) != 1) return;
    projection.scale = found;
    projection.result = *scaled;
  }

  std::optional<Projection> match(Value product) {
    const int columns = product.rank() - 1;
    const std::optional<Value> weights = constant_over(product.operand(1), {columns - 1, columns});
    if (!weights) return std::nullopt;
    Projection projection{product, product, *weights};
    take_scale(projection);
    const Value term = projection.result;
    if (const std::optional<Value> sum = only_user(term);
        sum && is(*sum, Fn::Add) && sum->dtype() == term.dtype()) {
      projection.bias = constant_over(sum->operand(sum->operand(0) == term ? 1 : 0), {columns});
      if (projection.bias) projection.result = *sum;
    }
    take_quantizer(projection);
    if (!suits_a_slice(projection.result)) return std::nullopt;
    return projection;
  }

  static bool are_alike(const Projection& a, const Projection& b) {
    return a.result.dtype() == b.result.dtype() && a.scale.has_value() == b.scale.has_value() &&
           (!a.scale || a.scale->dynamic() == b.scale->dynamic());
  }

  std::vector<Projection> projections_of(Value x) {
    std::vector<Projection> projections;
    if (users_[x.id()].size() < 2) return projections;
    for (const Value user : users_[x.id()]) {
      if (!user.as<MatMul>() || user.operand(1) == x) continue;
      if (!projections.empty() && user.op() != projections[0].product.op()) continue;
      const std::optional<Projection> projection = match(user);
      if (projection && (projections.empty() || are_alike(*projection, projections[0]))) {
        projections.push_back(*projection);
      }
    }
    return projections;
  }

  Value quantize(Value merged, const std::vector<Projection>& siblings) {
    const auto by_column = [&](auto field) {
      std::vector<Value> parts;
      parts.reserve(siblings.size());
      for (const Projection& sibling : siblings) {
        parts.push_back(full(graph_, DType::Float32, {sibling.weights.dim(1)},
                             static_cast<double>((*sibling.quantizer).*field)));
      }
      return concat(parts, 0);
    };
    Value steps = cast(merged, DType::Float32) * by_column(&Quantizer::factor);
    if (std::ranges::any_of(siblings,
                            [](const Projection& it) { return it.quantizer->zero_point != 0; })) {
      steps = round(steps) + by_column(&Quantizer::zero_point);
    }
    return cast(steps, siblings[0].result.dtype(), Cast::Mode::Round);
  }

  Value merge(const Projection& due, const std::vector<Projection>& siblings) {
    const Value first = due.product;
    const Value x = first.operand(0);
    const DType dtype = due.scale ? DType::Float32 : x.dtype();
    std::vector<Value> scales;
    const int columns = x.rank() - 1;
    std::vector<Value> weights;
    std::vector<Value> biases;
    for (const Projection& sibling : siblings) {
      weights.push_back(sibling.weights);
      biases.push_back(sibling.bias ? *sibling.bias
                                    : full(graph_, dtype, {sibling.result.dim(-1)}, -0.0));
      if (sibling.scale) {
        const Value constant = sibling.scale->constant();
        scales.push_back(broadcast_to(reshape(constant, {ir::product(constant.shape())}),
                                      {sibling.result.dim(-1)}));
      }
    }
    const Value matrix = concat(weights, 1);
    Shape shape = first.operand(1).shape();
    shape.back() = matrix.dim(1);
    Value product = graph_.add(first.op(), {x, spread(matrix, {columns - 1, columns}, shape)});
    if (due.scale)
      product = cast(product, dtype) * (reshape(due.scale->dynamic(), {}) * concat(scales, 0));
    if (std::ranges::none_of(siblings, [](const Projection& p) { return p.bias.has_value(); })) {
      return product;
    }
    return graph_.add(Pointwise{Fn::Add, dtype},
                      {product, spread(concat(biases, 0), {columns}, product.shape())});
  }

  Graph& graph_;
  ConstantValues constants_;
  std::vector<std::vector<Value>> users_;
  std::vector<bool> is_output_;
  std::vector<Family> families_;
  std::unordered_map<Value, Member> members_;
};

}  // namespace

void merge_sibling_matmuls(Graph& graph) { SiblingMerger(graph).run(); }

}  // namespace subito::passes
