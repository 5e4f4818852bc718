// GroupQueryAttention. Lengths are [B, 1, 1, 1] and stay on the device, so a step of decoding is
// the same program whatever the cache holds.
#include "ir/subgraph.h"
#include "onnx/ops/contrib/attention.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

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

// How many keys each row has had, with the new ones. It is 0 in a run that fails.
Value key_lengths(NodeImporter& node, const Heads& heads, const Dim& total) {
  const Dim& queries = heads.query.dim(2);
  const Dim room = node.has_input(3) ? expect_rank(node.input(3), 4, "the past").dim(2) : 0;
  const Dim most = node.flag("sliding_window_cache") ? total : min(total, room + heads.key.dim(2));
  const Value lengths =
      cast(reshape(expect_integer(node.input(5), "seqlens_k"), {heads.query.dim(0), 1, 1, 1}),
           DType::Int64) +
      1;
  const Value is_prompt = equal(size_value(node.graph(), queries), total);
  const Value fits = (lengths > 0) & (lengths <= most) & (is_prompt | (lengths >= queries));
  return require(fits, lengths, "seqlens_k lies outside the KV cache or total_sequence_length");
}

// A first prompt is padded on the right, so its rows may be shorter than the query.
Value tokens_before(Value x, Value lengths) { return relu(lengths - x.dim(2)); }

// The per-head norm and the rotation, for a query or a key.
Value encode_position(NodeImporter& node, Value x, size_t norm_input, Value lengths) {
  if (node.has_input(norm_input)) {
    x = normalize(x, {3}, node.real("qk_norm_epsilon", 1e-6F), false) *
        expect_shape(cast(node.input(norm_input), x.dtype()), {x.dim(3)}, "a norm's weight");
  }
  if (!node.flag("do_rotary")) return x;
  const Value positions = node.has_input(9) ? expect_rank(node.input(9), 2, "position_ids")
                                            : reshape(tokens_before(x, lengths), {x.dim(0), 1}) +
                                                  iota(node.graph(), {x.dim(2)}, 0);
  return rotate_at(x, positions, node.input(7), node.input(8), node.input(7).dim(-1),
                   node.flag("rotary_interleaved"));
}

std::optional<Value> past_of(NodeImporter& node, size_t input, Value fresh) {
  if (!node.has_input(input)) return std::nullopt;
  Shape shape = fresh.shape();
  shape[2] = expect_rank(node.input(input), 4, "the past").dim(2);
  return expect_shape(expect_dtype(node.input(input), fresh.dtype(), "the past"), shape,
                      "the past");
}

// The first `count` tokens of each row from `first` on, and zeros up to `size`.
Value some_tokens(Value x, const ir::Operand& first, Value count, const Dim& size) {
  std::vector<int> follows = axis_range(0, x.rank());
  follows[2] = ir::kIndexed;
  Shape shape = x.shape();
  shape[2] = size;
  const Value position = count_along(x.graph(), size, 2, x.rank());
  return gather(x, follows, {select(position < count, position + first, -1)}, shape,
                ir::OutOfRange::Skip);
}

// A cache of `size` tokens, in which the new ones follow each row's earlier ones directly.
Value write_cache(std::optional<Value> past, Value fresh, Value lengths, const Dim& size) {
  ir::Graph& graph = fresh.graph();
  Shape result = fresh.shape();
  result[2] = size;
  Value source = past.value_or(fresh);
  while (ir::is_alias(source)) source = source.operand(0);
  // A rotated key is made as two halves. Written as those, it needs no buffer of its own.
  const auto tokens = [](Value x) { return std::span(x.shape()).first(std::min(x.rank(), 3)); };
  if (fresh.as<ir::Reshape>() && fresh.operand(0).rank() == 5 &&
      std::ranges::equal(tokens(fresh), tokens(fresh.operand(0)))) {
    fresh = fresh.operand(0);
    lengths = unsqueeze(lengths, -1);
  }
  const auto holding = [&](const Dim& count) {
    Shape shape = fresh.shape();
    shape[2] = count;
    return shape;
  };
  const Value earlier = tokens_before(fresh, lengths);
  const Value kept = past ? some_tokens(reshape(*past, holding(past->dim(2))), 0, earlier, size)
                          : full(graph, fresh.dtype(), holding(size), 0);
  ir::Scatter how{.follows = axis_range(0, fresh.rank()),
                  .out_of_range = ir::OutOfRange::Skip,
                  .clears_cache = past && source.as<ir::Input>()};
  how.follows[2] = ir::kIndexed;
  const Value position = earlier + count_along(graph, fresh.dim(2), 2, fresh.rank());
  return reshape(scatter(kept, fresh, {select(lengths > 0, position, -1)}, how), result);
}

struct Cache {
  Value seen;  ///< What attention reads.
  Value present;
  Value lengths;  ///< Of `seen`.
};

Cache update_cache(NodeImporter& node, size_t input, Value fresh, Value lengths, const Dim& total) {
  const std::optional<Value> past = past_of(node, input, fresh);
  if (!node.flag("sliding_window_cache")) {
    const Value all = write_cache(past, fresh, lengths, past ? max(past->dim(2), total) : total);
    return {all, all, lengths};
  }
  // The cache keeps the latest tokens that fit, from its start.
  const int64_t window = node.integer("local_window_size", -1);
  expect(past && window > 0, "sliding_window_cache needs a past and a positive local_window_size");
  const Dim& capacity = past->dim(2);
  if (!node.assume().at_most(window, capacity)) {
    fail(ErrorCode::InvalidArgument, "the cache {} is shorter than local_window_size, {}",
         describe_shape(*past), window);
  }
  const Value held = minimum(lengths, capacity + fresh.dim(2));
  const Value all = write_cache(past, fresh, held, capacity + fresh.dim(2));
  const Value count = select(lengths > 0, held, capacity);
  const Value latest = some_tokens(all, relu(held - capacity), count, capacity);
  return {all, select(lengths > 0, latest, *past), held};
}

}  // namespace

Results group_query_attention(NodeImporter& node) {
  refuse_if(node.has_input(12) || node.has_input(13), "a quantised cache");
  const bool slides = node.flag("sliding_window_cache");
  refuse_if(slides && (node.has_input(10) || node.has_output(3)),
            "sliding_window_cache with a bias or the scores as an output");
  const Heads heads = grouped_inputs(node);
  const Dim total = dim_input(node, 6, "total_sequence_length");
  if (!node.assume().at_most(heads.query.dim(2), total)) {
    fail(ErrorCode::InvalidArgument, "total_sequence_length is {}, but the query {} is longer",
         node.assume().example(total), describe_shape(node.input(0)));
  }
  const Value lengths = key_lengths(node, heads, total);
  const Value query = encode_position(node, heads.query, 14, lengths);
  const Cache keys =
      update_cache(node, 3, encode_position(node, heads.key, 15, lengths), lengths, total);
  const Cache values = update_cache(node, 4, heads.value, lengths, total);

  const int64_t window = node.integer("local_window_size", -1);
  const double cap = node.real("softcap", 0);
  const bool has_sink = node.has_input(11) || node.integer("smooth_softmax", -1) == 1;
  // Scores and masks that are stored should be no wider than they must. Otherwise the whole cache
  // is the better operand, since its size does not change with each token.
  const bool stores_scores =
      window >= 0 || cap > 0 || has_sink || node.has_input(10) || node.has_output(3);
  const auto used = [&](const Cache& cache) {
    return stores_scores && !slides ? slice(cache.seen, 2, 0, total) : cache.seen;
  };
  Attention attention(query, used(keys), used(values), node.real("scale", 0));
  attention.set_lengths(reshape(keys.lengths, {query.dim(0)}));
  attention.cap_scores(cap);
  if (node.flag("causal", true)) attention.make_causal(0);
  if (node.has_input(10)) attention.add_bias(node.input(10));
  if (window >= 0) {
    const Value position = attention.query_positions() + tokens_before(query, keys.lengths);
    attention.allow_only(position - attention.key_positions() < window);
  }
  if (has_sink) {
    attention.add_sink(node.has_input(11) ? per_channel(node.input(11), query, "head_sink")
                                          : scalar(node.graph(), query.dtype(), 0));
  }
  const Value y = merge_heads(attention.output());
  if (!node.has_output(3)) return {y, keys.present, values.present};
  const Attention::Stages stages = attention.stages();
  return {y, keys.present, values.present,
          cast(node.integer("qk_output", 0) == 2 ? stages.weights : stages.capped, y.dtype())};
}

}  // namespace subito::onnx
