// ONNX Runtime's attention operators.
#include "onnx/ops/contrib/attention.h"

#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"
#include "onnx/ops/quantization.h"

namespace subito::onnx {
namespace {

// Which keys a query may see, from any of the forms of a padding mask.
Value unpadded_keys(const Attention& attention, Value mask, const Dim& batch, const Dim& past) {
  ir::Assumptions& assume = mask.graph().assumptions();
  const Value key = attention.key_positions();
  const auto per_row = [&](const Dim& start) {
    return along_axis(slice(mask, 0, start, batch), 0, 4);
  };
  switch (mask.rank()) {
    case 1:
      if (assume.equal(mask.dim(0), batch) || assume.equal(mask.dim(0), 3 * batch + 2)) {
        return key < per_row(0);
      }
      mask = expect_shape(mask, {2 * batch}, "a mask of ends and starts");
      return (key < per_row(0)) & (key >= per_row(batch));
    case 2: return unsqueeze(unsqueeze(mask, 1), 1) > 0;
    case 3: return unsqueeze(mask, 1) > 0;
    default:
      expect_rank(mask, 4, "the mask");
      return take(take(mask, iota(mask.graph(), {attention.key_count()}, 0), 3),
                  iota(mask.graph(), {attention.query_count()}, 0) + past, 2) > 0;
  }
}

// A padded key is not hidden, but given a very low score.
Attention masked_attention(NodeImporter& node, const Heads& heads, const Dim& past,
                           std::optional<Value> mask, std::optional<Value> bias) {
  Attention attention(heads.query, heads.key, heads.value, node.real("scale", 0));
  if (mask) {
    attention.add_bias(select(
        unpadded_keys(attention, expect_integer(*mask, "the mask"), heads.query.dim(0), past), 0.0,
        node.real("mask_filter_value", -10000)));
  }
  if (bias) attention.add_bias(*bias);
  if (!node.flag("unidirectional")) return attention;
  const Dim last = attention.query_count() - 1;
  if (node.assume().at_most(attention.key_count(), past + last + 1)) {
    attention.make_causal(past);
  } else {
    // ONNX Runtime hides nothing from the last query, and a step of decoding relies on that.
    const Value query = attention.query_positions();
    attention.allow_only((attention.key_positions() <= query + past) | equal(query, last));
  }
  return attention;
}

struct Cache {
  Value used;     ///< The past followed by the new tokens.
  Value present;  ///< The same, followed by whatever else a shared buffer holds.
};

// With a `filled` length, `past` is a buffer of fixed size that the new tokens are written into.
Cache append(Value past, Value fresh, const std::optional<Dim>& filled) {
  if (!filled) {
    const Value all = extend_cache(past, fresh, "the past");
    return {all, all};
  }
  ir::Assumptions& assume = past.graph().assumptions();
  const Dim end = *filled + fresh.dim(2);
  if (!assume.at_most(0, *filled) || !assume.at_most(end, past.dim(2))) {
    fail(ErrorCode::InvalidArgument, "tokens {} to {} do not lie in the cache {}",
         assume.example(*filled), assume.example(end), describe_shape(past));
  }
  Shape shape = fresh.shape();
  shape[2] = expect_rank(expect_dtype(past, fresh.dtype(), "the past"), 4, "the past").dim(2);
  const Value present = scatter(expect_shape(past, shape, "the past"), fresh,
                                {count_along(past.graph(), fresh.dim(2), 2, 4) + *filled},
                                {{0, 1, ir::kIndexed, 3}, ir::OutOfRange::Skip});
  return {slice(present, 2, 0, end), present};
}

// In a beam search the cache is not reordered. `sources`, [batch, beams, capacity], tells which
// beam holds each of a beam's `filled` earlier tokens.
Value follow_beams(Value cache, Value sources, const Dim& filled) {
  ir::Graph& graph = cache.graph();
  const Dim beams =
      expect_rank(expect_integer(sources, "cache_indirection"), 3, "cache_indirection").dim(1);
  if (!graph.assumptions().equal(sources.dim(0) * beams, cache.dim(0)) ||
      !graph.assumptions().at_most(filled, sources.dim(2))) {
    fail(ErrorCode::InvalidArgument, "cache_indirection {} does not fit the cache {}",
         describe_shape(sources), describe_shape(cache));
  }
  const Value row = count_along(graph, cache.dim(0), 0, 4);
  const Value token = count_along(graph, cache.dim(2), 2, 4);
  const Value beam = cast(gather(reshape(sources, {cache.dim(0), sources.dim(2)}),
                                 {0, ir::kIndexed}, {select(token < filled, token, -1)},
                                 {cache.dim(0), 1, cache.dim(2), 1}, ir::OutOfRange::Skip),
                          DType::Int64);
  const Value checked =
      require((beam >= 0) & (beam < beams), beam, "cache_indirection names no beam");
  return gather(cache, {ir::kIndexed, 1, 2, 3},
                {select(token < filled, row / beams * beams + checked, row)}, cache.shape());
}

Heads split_projection(NodeImporter& node, Value projection) {
  const int64_t width = node.assume().fix(expect_rank(projection, 3, "the projected input").dim(2));
  auto sizes = node.attribute("qkv_hidden_sizes", std::vector<int64_t>{});
  if (sizes.empty()) sizes.assign(3, expect_divisible(width, 3, "columns of the weights"));
  check_length("qkv_hidden_sizes", sizes.size(), 3);
  expect(
      sizes[0] > 0 && sizes[1] > 0 && sizes[2] > 0 && Dim(sizes[0]) + sizes[1] + sizes[2] == width,
      "qkv_hidden_sizes {} must add up to the weights' {} columns", to_string(sizes), width);
  const auto part = [&](int64_t start, int64_t size) {
    return split_heads(slice(projection, 2, start, size), head_count(node), "the projected input");
  };
  return {part(0, sizes[0]), part(sizes[0], sizes[1]), part(sizes[0] + sizes[1], sizes[2])};
}

struct SelfAttentionInputs {
  std::optional<Value> mask;
  std::optional<Value> past;  ///< Keys and values, stacked.
  std::optional<Value> bias{};
  std::optional<Dim> filled{};
};

Results self_attention(NodeImporter& node, Value projection, const SelfAttentionInputs& inputs) {
  refuse_if(node.flag("do_rotary"), "do_rotary");
  const Heads heads = split_projection(node, add_vector(node, projection, -1, 2));
  const Dim length = heads.key.dim(2);
  Cache keys{heads.key, heads.key};
  Cache values{heads.value, heads.value};
  if (inputs.past) {
    const Value past = expect_shape(expect_rank(*inputs.past, 5, "the past"),
                                    joined({2}, sizes_from(*inputs.past, 1)), "the past");
    keys = append(pick(past, 0, 0), heads.key, inputs.filled);
    values = append(pick(past, 0, 1), heads.value, inputs.filled);
  }
  const Value y = merge_heads(masked_attention(node, {heads.query, keys.used, values.used},
                                               keys.used.dim(2) - length, inputs.mask, inputs.bias)
                                  .output());
  if (!node.has_output(1)) return y;
  return {y, ir::concat({unsqueeze(keys.present, 0), unsqueeze(values.present, 0)}, 0)};
}

Results attention(NodeImporter& node) {
  SelfAttentionInputs inputs{node.optional_input(3), node.optional_input(4),
                             node.optional_input(5)};
  if (node.flag("past_present_share_buffer") && inputs.past) {
    inputs.filled = dim_input(node, 6, "past_sequence_length");
  }
  return self_attention(node, matmul(node.input(0), node.input(1)), inputs);
}

Results quantized_attention(NodeImporter& node) {
  refuse_if(node.flag("past_present_share_buffer"), "past_present_share_buffer");
  const Value sums =
      integer_matmul(node.input(0), node.optional_input(6), node.input(1), node.optional_input(7));
  const Value scale = cast(expect_single(node.input(3), "input_scale"), DType::Float32) *
                      cast(spread_parameter(node.input(4), sums, -1), DType::Float32);
  return self_attention(node, cast(cast(sums, DType::Float32) * scale, node.input(3).dtype()),
                        {node.optional_input(5), node.optional_input(8)});
}

// Keys and values that come with four axes were projected, and biased, by an earlier step.
Heads multi_head_inputs(NodeImporter& node) {
  const auto unpack = [&](size_t input, int64_t count, int64_t part) {
    const Value packed = expect_rank(node.input(input), 5, "a packed input");
    const Shape shape{packed.dim(0), packed.dim(1), head_count(node), count, packed.dim(4)};
    return move_axis(pick(expect_shape(packed, shape, "a packed input"), 3, part), 2, 1);
  };
  const auto split = [&](size_t input, std::string_view what) {
    const Value x = node.input(input);
    return x.rank() == 4 ? x : split_heads(x, head_count(node), what);
  };
  Heads heads;
  if (!node.has_input(1)) {
    heads = {unpack(0, 3, 0), unpack(0, 3, 1), unpack(0, 3, 2)};
  } else if (!node.has_input(2)) {
    heads = {split(0, "the query"), unpack(1, 2, 0), unpack(1, 2, 1)};
  } else {
    heads = {split(0, "the query"), split(1, "the key"), split(2, "the value")};
  }
  if (!node.has_input(3)) return heads;

  const auto width = [](Value x) { return x.dim(1) * x.dim(3); };
  const Dim values_start = width(heads.query) + width(heads.key);
  const Value bias = expect_shape(cast(node.input(3), heads.query.dtype()),
                                  {values_start + width(heads.value)}, "the bias");
  const auto biased = [&](Value x, const Dim& start) {
    return x + reshape(slice(bias, 0, start, width(x)), {x.dim(1), 1, x.dim(3)});
  };
  if (node.has_input(1) && node.input(1).rank() == 4) {
    return {biased(heads.query, 0), heads.key, heads.value};
  }
  return {biased(heads.query, 0), biased(heads.key, width(heads.query)),
          biased(heads.value, values_start)};
}

Results multi_head_attention(NodeImporter& node) {
  const Heads heads = multi_head_inputs(node);
  Cache keys{heads.key, heads.key};
  Cache values{heads.value, heads.value};
  if (node.has_input(6) || node.has_input(7)) {
    const std::optional<Dim> filled =
        node.has_input(8) ? std::optional(dim_input(node, 8, "past_sequence_length"))
                          : std::nullopt;
    keys = append(node.input(6), heads.key, filled);
    values = append(node.input(7), heads.value, filled);
    if (node.has_input(9) && filled) {
      keys.used = follow_beams(keys.used, node.input(9), *filled);
      values.used = follow_beams(values.used, node.input(9), *filled);
    }
  }
  const Attention attention = masked_attention(node, {heads.query, keys.used, values.used},
                                               keys.used.dim(2) - heads.key.dim(2),
                                               node.optional_input(4), node.optional_input(5));
  const Value y = merge_heads(attention.output());
  if (!node.has_output(3)) return {y, keys.present, values.present};
  return {y, keys.present, values.present, cast(attention.stages().biased, y.dtype())};
}

Results rotary_embedding(NodeImporter& node) {
  refuse_if(node.flag("is_packed_batching"), "is_packed_batching");
  const Value given = expect_float(node.input(0), "the input");
  const int64_t rotated = node.integer("rotary_embedding_dim", 0);
  expect(rotated >= 0, "rotary_embedding_dim must not be negative");
  const Dim pairs = rotated > 0 ? rotated / 2 : node.assume().fix(node.input(2).dim(-1));
  const bool merged = given.rank() != 4;
  int64_t heads = node.integer("num_heads", 0);
  if (merged && heads == 0) {
    heads = expect_divisible(node.assume().fix(given.dim(-1)), (2 * pairs).constant(), "features");
  }
  const Value x = merged ? split_heads(given, heads, "the input") : given;

  Value positions = expect_integer(node.input(1), "position_ids");
  if (positions.rank() < 2) {
    positions = cast(expect_single(node.input(1), "position_ids"), DType::Int64) +
                iota(node.graph(), {1, x.dim(2)}, 1);
  }
  const Value y = rotate_at(x, expect_rank(positions, 2, "position_ids"), node.input(2),
                            node.input(3), pairs, node.flag("interleaved"));
  return merged ? merge_heads(y) : y;
}

constexpr Operator kOperators[] = {
    {"Attention", attention, kMicrosoftDomain},
    {"GroupQueryAttention", group_query_attention, kMicrosoftDomain},
    {"MultiHeadAttention", multi_head_attention, kMicrosoftDomain},
    {"QAttention", quantized_attention, kMicrosoftDomain},
    {"RotaryEmbedding", rotary_embedding, kMicrosoftDomain},
};

}  // namespace

void refuse_if(bool used, std::string_view feature) {
  if (used) fail(ErrorCode::NotImplemented, "{} is not supported", feature);
}

int64_t head_count(const NodeImporter& node, std::string_view name) {
  const auto count = node.attribute<int64_t>(name);
  expect(count > 0, "{} must be positive, not {}", name, count);
  return count;
}

Value rotate_at(Value x, Value positions, Value cos, Value sin, const Dim& pairs,
                bool interleaved) {
  const auto rows = [&](Value table) {
    if (!x.graph().assumptions().at_most(pairs, expect_rank(table, 2, "a rotary cache").dim(1))) {
      fail(ErrorCode::InvalidArgument, "the rotary cache {} is too narrow", describe_shape(table));
    }
    return take(slice(cast(table, x.dtype()), 1, 0, pairs), positions, 0);
  };
  return rotate_pairs(x, rows(cos), rows(sin), interleaved);
}

std::span<const Operator> contrib_attention_operators() { return kOperators; }

}  // namespace subito::onnx
