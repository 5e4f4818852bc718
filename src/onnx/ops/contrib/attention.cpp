// ONNX Runtime's attention operators.
#include "onnx/ops/attention.h"
#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"
#include "onnx/ops/quantization.h"

namespace subito::onnx {
namespace {

/// Each [B, H, S, D].
struct Heads {
  Value query;
  Value key;
  Value value;
};

void refuse_if(bool used, std::string_view feature) {
  if (used) fail(ErrorCode::NotImplemented, "{} is not supported", feature);
}

int64_t head_count(const NodeImporter& node, std::string_view name = "num_heads") {
  const auto count = node.attribute<int64_t>(name);
  expect(count > 0, "{} must be positive, not {}", name, count);
  return count;
}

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
  const Value used = extend_cache(slice(past, 2, 0, *filled), fresh, "the past");
  return {used, ir::concat({used, slice(past, 2, end, past.dim(2) - end)}, 2)};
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
  refuse_if(node.has_input(9), "cache_indirection");
  const Heads heads = multi_head_inputs(node);
  Cache keys{heads.key, heads.key};
  Cache values{heads.value, heads.value};
  if (node.has_input(6) || node.has_input(7)) {
    const std::optional<Dim> filled =
        node.has_input(8) ? std::optional(dim_input(node, 8, "past_sequence_length"))
                          : std::nullopt;
    keys = append(node.input(6), heads.key, filled);
    values = append(node.input(7), heads.value, filled);
  }
  const Attention attention = masked_attention(node, {heads.query, keys.used, values.used},
                                               keys.used.dim(2) - heads.key.dim(2),
                                               node.optional_input(4), node.optional_input(5));
  const Value y = merge_heads(attention.output());
  if (!node.has_output(3)) return {y, keys.present, values.present};
  return {y, keys.present, values.present, cast(attention.stages().biased, y.dtype())};
}

// `positions` is [B or 1, S], and the tables have a row for each position.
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

Heads grouped_inputs(NodeImporter& node) {
  const int64_t heads = head_count(node);
  const int64_t key_heads = head_count(node, "kv_num_heads");
  if (node.has_input(1)) {
    return {split_heads(node.input(0), heads, "the query"),
            split_heads(node.input(1), key_heads, "the key"),
            split_heads(node.input(2), key_heads, "the value")};
  }
  const Value all =
      split_heads(node.input(0), (Dim(key_heads) * 2 + heads).constant(), "the query");
  return {slice(all, 1, 0, heads), slice(all, 1, heads, key_heads),
          slice(all, 1, heads + key_heads, key_heads)};
}

// The per-head norm and the rotation, for a query or a key that follows `earlier` tokens.
Value encode_position(NodeImporter& node, Value x, size_t norm_input, Value earlier) {
  if (node.has_input(norm_input)) {
    x = normalize(x, {3}, node.real("qk_norm_epsilon", 1e-6F), false) *
        expect_shape(cast(node.input(norm_input), x.dtype()), {x.dim(3)}, "a norm's weight");
  }
  if (!node.flag("do_rotary")) return x;
  const Value positions = node.has_input(9)
                              ? expect_rank(node.input(9), 2, "position_ids")
                              : reshape(earlier, {x.dim(0), 1}) + iota(node.graph(), {x.dim(2)}, 0);
  return rotate_at(x, positions, node.input(7), node.input(8), node.input(7).dim(-1),
                   node.flag("rotary_interleaved"));
}

// Each row of the batch keeps its `earlier` tokens, and the new ones follow them directly.
Value write_cache(NodeImporter& node, size_t input, Value fresh, Value earlier, const Dim& total) {
  const std::vector follows{0, 1, ir::kIndexed, 3};
  Shape shape = fresh.shape();
  std::optional<Value> past = node.optional_input(input);
  if (past) {
    shape[2] = expect_rank(*past, 4, "the past").dim(2);
    past = expect_shape(expect_dtype(*past, fresh.dtype(), "the past"), shape, "the past");
  }
  shape[2] = past ? max(shape[2], total) : total;
  const Value position = count_along(node.graph(), shape[2], 2, 4);
  const Value added = gather(fresh, follows, {position - earlier}, shape, ir::OutOfRange::Skip);
  if (!past) return added;
  return select(position < earlier, gather(*past, follows, {position}, shape, ir::OutOfRange::Skip),
                added);
}

void restrict_groups(NodeImporter& node, Attention& attention, Value earlier, Value lengths) {
  const Value key = attention.key_positions();
  const Value position = attention.query_positions() + earlier;
  if (node.has_input(10)) attention.add_bias(node.input(10));
  if (node.flag("causal", true)) {
    attention.allow_only(key <= minimum(position, lengths - 1));
    // The mask implies this, but only this lets a kernel skip the keys that no query sees.
    attention.make_causal(attention.key_count() - attention.query_count());
  } else {
    attention.allow_only(key < lengths);
  }
  const int64_t window = node.integer("local_window_size", -1);
  if (window >= 0) attention.allow_only(position - key < window);
}

// How many keys each row has, with the new ones, as [B, 1, 1, 1].
Value key_lengths(NodeImporter& node, const Heads& heads, const Dim& total) {
  const Dim& queries = heads.query.dim(2);
  const Dim room = node.has_input(3) ? expect_rank(node.input(3), 4, "the past").dim(2) : 0;
  const Value lengths =
      cast(reshape(expect_integer(node.input(5), "seqlens_k"), {heads.query.dim(0), 1, 1, 1}),
           DType::Int64) +
      1;
  const Value is_prompt = equal(size_value(node.graph(), queries), total);
  const Value fits = (lengths > 0) & (lengths <= min(total, room + heads.key.dim(2))) &
                     (is_prompt | (lengths >= queries));
  return require(fits, lengths, "seqlens_k lies outside the KV cache or total_sequence_length");
}

Results group_query_attention(NodeImporter& node) {
  refuse_if(node.has_input(12) || node.has_input(13), "a quantised cache");
  refuse_if(node.flag("sliding_window_cache"), "sliding_window_cache");
  const Heads heads = grouped_inputs(node);
  const Dim total = dim_input(node, 6, "total_sequence_length");
  if (!node.assume().at_most(heads.query.dim(2), total)) {
    fail(ErrorCode::InvalidArgument, "total_sequence_length is {}, but the query {} is longer",
         node.assume().example(total), describe_shape(node.input(0)));
  }
  const Value lengths = key_lengths(node, heads, total);
  // A first prompt is padded on the right, so its rows may be shorter than the query.
  const auto before = [&](Value x) { return relu(lengths - x.dim(2)); };
  const Value query = encode_position(node, heads.query, 14, before(heads.query));
  const Value key = encode_position(node, heads.key, 15, before(heads.key));
  const Value keys = write_cache(node, 3, key, before(key), total);
  const Value values = write_cache(node, 4, heads.value, before(key), total);

  Attention attention(query, slice(keys, 2, 0, total), slice(values, 2, 0, total),
                      node.real("scale", 0));
  attention.cap_scores(node.real("softcap", 0));
  restrict_groups(node, attention, before(query), lengths);
  if (node.has_input(11)) {
    attention.add_sink(per_channel(node.input(11), query, "head_sink"));
  } else if (node.integer("smooth_softmax", -1) == 1) {
    attention.add_sink(scalar(node.graph(), query.dtype(), 0));
  }
  const Value y = merge_heads(attention.output());
  if (!node.has_output(3)) return {y, keys, values};
  const Attention::Stages stages = attention.stages();
  return {y, keys, values,
          cast(node.integer("qk_output", 0) == 2 ? stages.weights : stages.capped, y.dtype())};
}

constexpr Operator kOperators[] = {
    {"Attention", attention, kMicrosoftDomain},
    {"GroupQueryAttention", group_query_attention, kMicrosoftDomain},
    {"MultiHeadAttention", multi_head_attention, kMicrosoftDomain},
    {"QAttention", quantized_attention, kMicrosoftDomain},
    {"RotaryEmbedding", rotary_embedding, kMicrosoftDomain},
};

}  // namespace

std::span<const Operator> contrib_attention_operators() { return kOperators; }

}  // namespace subito::onnx
