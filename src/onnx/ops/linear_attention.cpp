// The layers of linear-time sequence models.
//
// LinearAttention is a recurrence over tokens, and a graph has no loops. So the sequence is cut
// into chunks. Within a chunk the recurrence is a few matrix products, which also give the chunk's
// effect on the state as an affine map. A parallel scan over those maps gives each chunk's first
// state.
#include <cmath>

#include "onnx/ops/attention.h"
#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

constexpr int64_t kChunk = 64;
/// The scan is laid out for this many chunks at least, so that few sessions need a second variant.
constexpr int64_t kScannedChunks = 256;
/// Forgets everything, as minus infinity does, but leaves differences of decays defined.
constexpr double kStrongestDecay = -100;

// Tensors here are [B, key heads, query heads of each or 1, chunks, rows, columns].
constexpr int kRank = 6;
constexpr int kChunkAxis = 3;

Value times(Value a, Value b) { return matmul(a, b, {.exact = true}); }
Value transposed(Value x) { return move_axis(x, -1, -2); }
Value rows(Value x) { return count_along(x.graph(), x.dim(-2), kRank - 2, kRank); }
Value columns(Value x) { return count_along(x.graph(), x.dim(-1), kRank - 1, kRank); }

// From [B, heads, T, D]. The zeros that fill the last chunk leave the state as it is.
Value into_chunks(Value x, const Dim& key_heads) {
  const Dim chunks = ceil_div(x.dim(2), kChunk);
  const Dim length = min(max(x.dim(2), 1), kChunk);
  const Value padded = pad(widen(x), {0, 0, 0, 0}, {0, 0, chunks * length - x.dim(2), 0});
  return reshape(padded,
                 {x.dim(0), key_heads, floor_div(x.dim(1), key_heads), chunks, length, x.dim(3)});
}

// Element (t, s) is `probes[t] . key[s]`, decayed from token s to token t. Zero for s > t.
Value affinities(Value probes, Value key, Value decay) {
  const Value fade = exp(minimum(unsqueeze(decay, -2) - unsqueeze(decay, -3), 0));
  const Value all =
      decay.dim(-1) == 1
          ? times(probes, transposed(key)) * squeeze(fade, -1)
          : squeeze(sum(unsqueeze(probes, -2) * unsqueeze(key, -3) * fade, {kRank}), -1);
  return select(columns(all) <= rows(all), all, 0);
}

// The inverse of a unit lower triangle, of which `x` holds the part below the diagonal. Each step
// doubles the diagonal blocks that are inverted, which is as stable as forward substitution.
Value invert_triangle(Value x) {
  const auto corners = [&](int64_t block) {
    const Value row = rows(x) / block;
    return select(equal(row & 1, 1) & equal(row - 1, columns(x) / block), x, 0);
  };
  Value inverse = cast(equal(rows(x), columns(x)), x.dtype()) - corners(1);
  for (int64_t block = 2; block < kChunk && !provably_at_most(x.dim(-1), block); block *= 2) {
    inverse = inverse - times(times(inverse, corners(block)), inverse);
  }
  return inverse;
}

// The state before each chunk and after the last, where a chunk makes `factor @ state + term` of
// it.
Value scan_states(Value first, Value factor, Value term) {
  ir::Graph& graph = first.graph();
  const Dim chunks = term.dim(kChunkAxis);
  Shape shape = factor.shape();
  shape[kChunkAxis] = 1;
  factor = ir::concat({full(graph, factor.dtype(), shape, 0), factor}, kChunkAxis);
  term = ir::concat({first, term}, kChunkAxis);
  for (int64_t span = 1; !provably_at_most(chunks + 1, span); span *= 2) {
    if (span > kScannedChunks && graph.assumptions().less(chunks, span)) break;
    const Dim done = min(chunks + 1, span);
    const auto part = [&](Value x, const Dim& start) {
      return slice(x, kChunkAxis, start, chunks + 1 - done);
    };
    const auto keep_done = [&](Value x, Value rest) {
      return ir::concat({slice(x, kChunkAxis, 0, done), rest}, kChunkAxis);
    };
    term = keep_done(term, times(part(factor, done), part(term, 0)) + part(term, done));
    factor = keep_done(factor, times(part(factor, done), part(factor, 0)));
  }
  return term;
}

struct Tokens {
  Value query;
  Value key;
  Value value;
  Value decay;  ///< Its logarithm, summed from the chunk's start.
  std::optional<Value> rate;
};

Tokens read_tokens(NodeImporter& node) {
  const auto [gated, delta] = choice<std::pair<bool, bool>>(node, "update_rule",
                                                            {{"gated_delta", {true, true}},
                                                             {"linear", {false, false}},
                                                             {"gated", {true, false}},
                                                             {"delta", {false, true}}});
  expect(node.has_input(4) == gated, "decay must be given for the gated rules, and only for them");
  expect(node.has_input(5) == delta, "beta must be given for the delta rules, and only for them");
  const auto heads = node.attribute<int64_t>("kv_num_heads");
  const auto query_heads = node.attribute<int64_t>("q_num_heads");
  expect_divisible(query_heads, heads, "query heads");
  const Value query =
      split_heads(expect_float(node.input(0), "the query"), query_heads, "the query");

  expect(query.dim(1) != 0 && query.dim(3) != 0, "the query has no features");

  const auto read = [&](size_t input, const Dim& width, std::string_view what) {
    const Value x = expect_shape(cast(node.input(input), query.dtype()),
                                 {query.dim(0), query.dim(2), width}, what);
    const Dim full_width = width == 1 ? heads : width;
    return into_chunks(split_heads(broadcast_to(x, {x.dim(0), x.dim(1), full_width}), heads, what),
                       heads);
  };
  const auto width_of = [&](size_t input) {
    return Dim(node.assume().fix(node.input(input).dim(-1)));
  };
  const Dim key_width = heads * query.dim(3);
  Tokens tokens{into_chunks(query, heads), read(1, key_width, "the key"),
                read(2, width_of(2), "the value")};
  if (gated) {
    const Value decay = read(4, width_of(4) == heads ? heads : key_width, "decay");
    tokens.decay = scan(Fn::Add, maximum(decay, kStrongestDecay), -2);
  } else {
    tokens.decay = full(node.graph(), tokens.key.dtype(), slice(tokens.key, -1, 0, 1).shape(), 0);
  }
  if (delta) tokens.rate = read(5, width_of(5) == 1 ? 1 : heads, "beta");
  return tokens;
}

Results linear_attention(NodeImporter& node) {
  const auto [query, key, value, decay, rate] = read_tokens(node);
  const Shape state_shape{key.dim(0), key.dim(1), key.dim(-1), value.dim(-1)};
  const Value past = node.has_input(3) ? expect_shape(node.input(3), state_shape, "past_state")
                                       : full(node.graph(), node.input(0).dtype(), state_shape, 0);

  // Each token writes `fresh - recall @ state`, where `state` is the one before its chunk.
  Value fresh = value;
  std::optional<Value> recall;
  if (rate) {
    const Value solver = invert_triangle(*rate * affinities(key, key, decay));
    fresh = times(solver, *rate * value);
    recall = times(solver, *rate * key * exp(decay));
  }
  const Value total_decay = slice(decay, -2, decay.dim(-2) - 1, 1);
  const Value writer = transposed(key * exp(total_decay - decay));
  const Value feature = count_along(node.graph(), key.dim(-1), kRank - 1, kRank);
  Value factor = select(equal(feature, transposed(feature)), exp(total_decay), 0);
  if (recall) factor = factor - times(writer, *recall);

  const Dim chunks = key.dim(kChunkAxis);
  const Value first = unsqueeze(unsqueeze(cast(past, key.dtype()), 2), 2);
  const Value states = scan_states(first, factor, times(writer, fresh));
  const Value before = slice(states, kChunkAxis, 0, chunks);
  const Value written = recall ? fresh - times(*recall, before) : fresh;
  const Value y = times(query * exp(decay), before) + times(affinities(query, key, decay), written);

  const double given_scale = node.real("scale", 0);
  const double scale =
      given_scale != 0 ? given_scale : 1 / std::sqrt(static_cast<double>(key.dim(-1).constant()));
  const Value heads =
      reshape(y * scale, {y.dim(0), y.dim(1) * y.dim(2), chunks * y.dim(-2), y.dim(-1)});
  return {cast(merge_heads(slice(heads, 2, 0, node.input(0).dim(1))), node.input(0).dtype()),
          cast(reshape(slice(states, kChunkAxis, chunks, 1), state_shape), past.dtype())};
}

Results causal_conv_with_state(NodeImporter& node) {
  const Value given = expect_rank(expect_float(node.input(0), "the input"), 3, "the input");
  const int64_t channels = node.assume().fix(given.dim(1));
  const int64_t taps = node.assume().fix(node.input(1).dim(-1));
  expect(channels > 0 && taps > 0, "the weights must not be empty");
  const Value x = expect_shape(given, {given.dim(0), channels, given.dim(2)}, "the input");
  const Value weights = expect_shape(expect_dtype(node.input(1), x.dtype(), "the weights"),
                                     {channels, 1, taps}, "the weights");
  const Shape state{x.dim(0), channels, taps - 1};
  const Value past = node.has_input(3) ? expect_shape(node.input(3), state, "past_state")
                                       : full(node.graph(), x.dtype(), state, 0);
  const Value history = ir::concat({expect_dtype(past, x.dtype(), "past_state"), x}, 2);

  Value y = node.graph().add(ir::Conv{{{.taps = taps, .output = x.dim(2)}}},
                             {history, unsqueeze(weights, 1)});
  y = add_vector(node, y, 1, 2);
  if (choice<bool>(node, "activation", {{"none", false}, {"silu", true}, {"swish", true}})) {
    y = y * sigmoid(y);
  }
  return {y, slice(history, 2, x.dim(2), taps - 1)};
}

constexpr Operator kOperators[] = {
    {"CausalConvWithState", causal_conv_with_state},
    {"LinearAttention", linear_attention},
};

}  // namespace

std::span<const Operator> linear_attention_operators() { return kOperators; }

}  // namespace subito::onnx
