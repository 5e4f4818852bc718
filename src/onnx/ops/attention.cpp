#include "onnx/ops/attention.h"

#include <array>
#include <cmath>

#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {

Value split_heads(Value x, int64_t heads, std::string_view what) {
  const int64_t width = x.graph().assumptions().fix(expect_rank(x, 3, what).dim(2));
  const int64_t size = expect_divisible(width, heads, "features");
  return move_axis(reshape(expect_shape(x, {x.dim(0), x.dim(1), width}, what),
                           {x.dim(0), x.dim(1), heads, size}),
                   2, 1);
}

Value merge_heads(Value x) {
  return reshape(move_axis(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Value rotate_pairs(Value x, Value cos, Value sin, bool interleaved) {
  ir::Assumptions& assume = x.graph().assumptions();
  const int64_t pairs = assume.fix(cos.dim(-1));
  const int64_t size = assume.fix(x.dim(3));
  expect(pairs <= size / 2, "a head of size {} has no {} pairs to rotate", size, pairs);
  const Shape outer{x.dim(0), x.dim(1), x.dim(2)};
  const int part_axis = interleaved ? 4 : 3;
  const auto per_pair = [&](Value table) {
    return unsqueeze(broadcast_to(unsqueeze(table, 1), joined(outer, {pairs})), part_axis);
  };
  const Value parts = reshape(slice(x, 3, 0, 2 * pairs),
                              joined(outer, interleaved ? Shape{pairs, 2} : Shape{2, pairs}));
  const Value sign = cast(2 * count_along(x.graph(), 2, part_axis, 5) - 1, x.dtype());
  const Value turned = parts * per_pair(cos) + flip(parts, part_axis) * (per_pair(sin) * sign);
  const Value rotated = reshape(cast(turned, x.dtype()), joined(outer, {2 * pairs}));
  if (2 * pairs == size) return rotated;
  return ir::concat({rotated, slice(x, 3, 2 * pairs, size - 2 * pairs)}, 3);
}

Value extend_cache(Value past, Value fresh, std::string_view what) {
  Shape shape = fresh.shape();
  shape[2] = expect_rank(expect_dtype(past, fresh.dtype(), what), 4, what).dim(2);
  return ir::concat({expect_shape(past, shape, what), fresh}, 2);
}

Attention::Attention(Value query, Value key, Value value, double scale)
    : output_dtype_(query.dtype()) {
  ir::Assumptions& assume = query.graph().assumptions();
  expect_rank(expect_float(query, "the query"), 4, "the query");
  expect_rank(expect_dtype(key, query.dtype(), "the key"), 4, "the key");
  expect_rank(expect_float(value, "the value"), 4, "the value");
  const int64_t heads = assume.fix(query.dim(1));
  const int64_t key_heads = assume.fix(key.dim(1));
  const int64_t size = assume.fix(query.dim(3));
  expect(expect_divisible(heads, key_heads, "query heads") > 0, "the query has no heads");

  const Dim& batch = query.dim(0);
  const DType dtype = value.dtype() == query.dtype() ? query.dtype() : working_dtype(query.dtype());
  query_ = expect_shape(cast(query, dtype), {batch, heads, query.dim(2), size}, "the query");
  key_ = expect_shape(cast(key, dtype), {batch, key_heads, key.dim(2), size}, "the key");
  value_ = expect_shape(cast(value, dtype),
                        {batch, key_heads, key.dim(2), assume.fix(value.dim(3))}, "the value");
  op_.scale = scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(size));
}

void Attention::add_bias(Value bias) {
  if (bias.dtype() != query_.dtype()) bias = cast(bias, working_dtype(query_.dtype()));
  mask_ = mask_ ? *mask_ + bias : bias;
}

void Attention::allow_only(Value allowed) {
  const Value kept = mask_ ? *mask_ : scalar(allowed.graph(), query_.dtype(), 0);
  mask_ = select(allowed, kept, -kInfinity);
  op_.replaces_up_to = -kInfinity;
}

void Attention::set_lengths(Value lengths) {
  lengths_ = cast(clamp(cast(lengths, DType::Int64), 0, INT32_MAX), DType::Int32);
  op_.has_lengths = true;
}

Value Attention::row_lengths() const {
  return along_axis(minimum(cast(*lengths_, DType::Int64), key_count()), 0, 4);
}

Value Attention::query_positions() const {
  return count_along(query_.graph(), query_.dim(2), 2, 4);
}

Value Attention::key_positions() const { return count_along(key_.graph(), key_count(), 3, 4); }

Shape Attention::score_shape() const {
  return {query_.dim(0), query_.dim(1), query_.dim(2), key_count()};
}

Value Attention::for_each_query_head(Value x) const {
  const Dim sharers = floor_div(query_.dim(1), x.dim(1));
  return reshape(
      broadcast_to(unsqueeze(widen(x), 2), {x.dim(0), x.dim(1), sharers, x.dim(2), x.dim(3)}),
      {x.dim(0), query_.dim(1), x.dim(2), x.dim(3)});
}

Attention::Stages Attention::stages() const {
  Stages stages;
  stages.scores = matmul(widen(query_), move_axis(for_each_query_head(key_), 2, 3)) * op_.scale;
  stages.capped = cap_ > 0 ? tanh(stages.scores / cap_) * cap_ : stages.scores;
  Value biased = mask_ ? stages.capped + broadcast_to(*mask_, score_shape()) : stages.capped;
  if (op_.replaces_up_to) biased = select(*mask_ <= *op_.replaces_up_to, -kInfinity, biased);
  if (lengths_) biased = select(key_positions() < row_lengths(), biased, -kInfinity);
  if (op_.causal_offset) {
    Value offset = size_value(biased.graph(), *op_.causal_offset);
    if (lengths_) offset = maximum(row_lengths() - query_count(), offset);
    biased = select(key_positions() <= query_positions() + offset, biased, -kInfinity);
  }
  stages.biased = biased;

  Value peak = reduce(Fn::Max, biased, {3});
  if (sink_) peak = maximum(peak, cast(*sink_, peak.dtype()));
  const Value shares = exp(biased - peak);
  Value total = sum(shares, {3});
  if (sink_) total = total + exp(cast(*sink_, peak.dtype()) - peak);
  stages.weights = select(equal(peak, -kInfinity), 0, shares / total);
  return stages;
}

Value Attention::output() const {
  if (cap_ > 0 || sink_) {
    const Value used =
        lengths_ ? select(count_along(value_.graph(), key_count(), 2, 4) < row_lengths(), value_, 0)
                 : value_;
    return cast(matmul(stages().weights, for_each_query_head(used)), output_dtype_);
  }
  ir::Attention op = op_;
  op.zero_if_all_masked = true;
  std::vector<Value> operands{query_, key_, value_};
  if (mask_) operands.push_back(broadcast_to(*mask_, score_shape()));
  if (lengths_) operands.push_back(*lengths_);
  return cast(query_.graph().add(op, operands), output_dtype_);
}

namespace {

// From opset 24, a mask that is shorter than the keys hides the rest of them.
void apply_mask(NodeImporter& node, Attention& attention, Value mask) {
  const Dim keys = attention.key_count();
  if (node.opset() >= 24 && mask.rank() > 0 && node.assume().less(mask.dim(-1), keys)) {
    attention.allow_only(attention.key_positions() < mask.dim(-1));
    mask = take(mask, iota(node.graph(), {keys}, 0), -1, ir::OutOfRange::Skip);
  }
  if (mask.dtype() == DType::Bool) {
    attention.allow_only(mask);
  } else {
    attention.add_bias(mask);
  }
}

// Causality, the sliding window and padding: all that follows from where a query stands.
void apply_positions(NodeImporter& node, Attention& attention, Value query, const Dim& past) {
  const Value key = attention.key_positions();
  Value position = attention.query_positions() + past;
  if (node.has_input(6)) {
    const Value lengths = expect_shape(expect_integer(node.input(6), "nonpad_kv_seqlen"),
                                       {query.dim(0)}, "nonpad_kv_seqlen");
    position = attention.query_positions() + along_axis(lengths, 0, 4) - query.dim(2);
    attention.set_lengths(lengths);
    if (node.flag("is_causal")) attention.make_causal(-query.dim(2));
  } else if (node.flag("is_causal")) {
    attention.make_causal(past);
  }
  const int64_t left = node.integer("left_window_size", -1);
  const int64_t right = node.integer("right_window_size", -1);
  expect(left >= -1 && right >= -1, "a window size must be -1 or more");
  if (left >= 0) attention.allow_only(position - key <= left);
  if (right >= 0) attention.allow_only(key - position <= right);
}

Results attention(NodeImporter& node) {
  const bool merged = node.input(0).rank() == 3;
  const auto heads = [&](size_t input, std::string_view count, std::string_view what) {
    return merged ? split_heads(node.input(input), node.attribute<int64_t>(count), what)
                  : expect_rank(node.input(input), 4, what);
  };
  const Value query = heads(0, "q_num_heads", "the query");
  Value key = heads(1, "kv_num_heads", "the key");
  Value value = heads(2, "kv_num_heads", "the value");
  Dim past = 0;
  if (node.has_input(4) || node.has_input(5)) {
    expect(!node.has_input(6), "nonpad_kv_seqlen cannot be used with past_key and past_value");
    key = extend_cache(node.input(4), key, "past_key");
    value = extend_cache(node.input(5), value, "past_value");
    past = node.input(4).dim(2);
  }

  Attention attention(query, key, value, node.real("scale", 0));
  attention.cap_scores(node.real("softcap", 0));
  if (node.has_input(3)) apply_mask(node, attention, node.input(3));
  apply_positions(node, attention, query, past);
  const Value y = merged ? merge_heads(attention.output()) : attention.output();
  if (!node.has_output(3)) return {y, key, value};

  const int64_t mode = node.integer("qk_matmul_output_mode", 0);
  expect(mode >= 0 && mode <= 3, "qk_matmul_output_mode must be from 0 to 3, not {}", mode);
  const auto [scores, capped, biased, weights] = attention.stages();
  return {y, key, value, cast(std::array{scores, capped, biased, weights}[mode], y.dtype())};
}

Results rotary_embedding(NodeImporter& node) {
  const Value given = expect_float(node.input(0), "the input");
  const bool merged = given.rank() == 3;
  const Value x = merged ? split_heads(given, node.attribute<int64_t>("num_heads"), "the input")
                         : expect_rank(given, 4, "the input");
  const int64_t rotated = node.integer("rotary_embedding_dim", 0);
  const Dim pairs = floor_div(rotated != 0 ? rotated : x.dim(3), 2);
  const auto table = [&](size_t input, std::string_view what) {
    Value rows = expect_dtype(node.input(input), x.dtype(), what);
    if (node.has_input(3)) rows = take(rows, expect_integer(node.input(3), "position_ids"), 0);
    return expect_shape(rows, {expect_rank(rows, 3, what).dim(0), x.dim(2), pairs}, what);
  };
  const Value y =
      rotate_pairs(x, table(1, "cos_cache"), table(2, "sin_cache"), node.flag("interleaved"));
  return merged ? merge_heads(y) : y;
}

Results tensor_scatter(NodeImporter& node) {
  const Value cache = node.input(0);
  const int axis = ir::normalize_axis(node.integer("axis", -2), cache.rank());
  expect(axis != 0, "axis must not be the batch axis");
  Shape shape = cache.shape();
  shape[axis] = expect_rank(node.input(1), cache.rank(), "the update").dim(axis);
  const Value update =
      expect_shape(expect_dtype(node.input(1), cache.dtype(), "the update"), shape, "the update");
  if (!node.assume().at_most(shape[axis], cache.dim(axis))) {
    fail(ErrorCode::InvalidArgument, "the update {} is longer than the cache {}",
         describe_shape(update), describe_shape(cache));
  }

  Value position = count_along(node.graph(), shape[axis], axis, cache.rank());
  if (node.has_input(2)) {
    const Value starts = expect_integer(node.input(2), "write_indices");
    position =
        position + along_axis(expect_shape(starts, {shape[0]}, "write_indices"), 0, cache.rank());
  }
  if (choice<bool>(node, "mode", {{"linear", false}, {"circular", true}})) {
    position = pointwise(Fn::Mod, {position, cache.dim(axis)});
  }
  std::vector<int> follows = axis_range(0, cache.rank());
  follows[axis] = ir::kIndexed;
  return scatter(cache, update, {position}, {follows});
}

constexpr Operator kOperators[] = {
    {"Attention", attention},
    {"RotaryEmbedding", rotary_embedding},
    {"TensorScatter", tensor_scatter},
};

}  // namespace

std::span<const Operator> attention_operators() { return kOperators; }

}  // namespace subito::onnx
