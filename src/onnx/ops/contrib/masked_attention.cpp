// The attention of one token that ONNX Runtime's generation tools put in a decoder.
#include "onnx/ops/attention.h"
#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

enum Input : size_t {
  kQuery,
  kKey,
  kValue,
  kMask,
  kAttentionBias,
  kPastKey,
  kPastValue,
  kPastLength,
  kBeams,
  kIndirection,
  kBias
};

/// The query, key or value, in heads. The keys of cross attention come in heads already.
Value projection(NodeImporter& node, Input which) {
  const bool is_packed = !node.has_input(kKey);
  const int64_t width = expect_divisible(node.assume().fix(node.input(kQuery).dim(-1)),
                                         is_packed ? 3 : 1, "features");
  Value x = expect_float(node.input(is_packed ? kQuery : which), "an input");
  if (x.rank() == 4) return x;
  const auto own_part = [&](Value all) {
    Shape shape = all.shape();
    shape.back() = 3 * Dim(width);
    return slice(expect_shape(all, shape, "the three projections"), -1,
                 static_cast<int64_t>(which) * width, width);
  };
  expect_rank(x, 3, "an input");
  if (is_packed) x = own_part(x);
  if (node.has_input(kBias))
    x = x + own_part(expect_rank(cast(node.input(kBias), x.dtype()), 1, "the bias"));
  return split_heads(x, node.attribute<int64_t>("num_heads"), "an input");
}

/// What each beam sees of a cache: at each earlier position, the row of the beam that it came from.
Value seen_by_beams(NodeImporter& node, Value cache, Value is_past) {
  if (!node.has_input(kIndirection)) return cache;
  const Value table = expect_rank(expect_integer(node.input(kIndirection), "cache_indirection"), 3,
                                  "cache_indirection");
  const Value own = count_along(node.graph(), cache.dim(0), 0, 4);
  const Value beams =
      expect_shape(reshape(table, {table.dim(0) * table.dim(1), 1, table.dim(2), 1}),
                   {cache.dim(0), 1, cache.dim(2), 1}, "cache_indirection");
  const Value rows = select(is_past, own / table.dim(1) * table.dim(1) + beams, own);
  return gather(cache, {ir::kIndexed, 1, 2, 3}, {rows}, cache.shape());
}

/// The last axis, cut or padded to the number of keys.
Value for_keys(Value x, const Dim& keys) {
  const Dim kept = min(x.dim(-1), keys);
  Shape after(x.rank(), 0);
  after.back() = keys - kept;
  return pad(slice(x, -1, 0, kept), Shape(x.rank(), 0), after);
}

Results decoder_masked_attention(NodeImporter& node) {
  if (node.flag("output_qk")) fail(ErrorCode::NotImplemented, "output_qk is not supported");
  const Value query = projection(node, kQuery);
  std::array fresh{projection(node, kKey), projection(node, kValue)};
  std::array present = fresh;
  std::array seen = fresh;
  std::optional<Value> length;
  if (node.has_input(kPastKey)) {
    expect(node.flag("past_present_share_buffer"), "a cache needs past_present_share_buffer");
    const Value given = expect_single(
        expect_integer(node.input(kPastLength), "past_sequence_length"), "past_sequence_length");
    const Dim capacity = expect_rank(node.input(kPastKey), 4, "past_key").dim(2);
    length = require((given >= 0) & (given < capacity), given,
                     "past_sequence_length is outside the cache");
    const Value positions = count_along(node.graph(), capacity, 2, 4);
    for (const size_t at : {0, 1}) {
      const Value token = expect_shape(fresh[at], {query.dim(0), query.dim(1), 1, fresh[at].dim(3)},
                                       "a new key or value");
      const Value past =
          expect_shape(expect_dtype(node.input(kPastKey + at), token.dtype(), "the cache"),
                       {token.dim(0), token.dim(1), capacity, token.dim(3)}, "the cache");
      present[at] = select(equal(positions, *length), token, past);
      // The rest of the buffer may hold anything, even NaNs.
      seen[at] =
          select(positions <= *length, seen_by_beams(node, present[at], positions < *length), 0);
    }
  }
  Attention attention(query, seen[0], seen[1], node.real("scale", 0));
  if (length) attention.allow_only(attention.key_positions() <= *length);
  if (node.has_input(kMask)) {
    const Value mask =
        for_keys(expect_rank(node.input(kMask), 2, "mask_index"), attention.key_count());
    attention.add_bias(select(equal(unsqueeze(unsqueeze(mask, 1), 1), 0),
                              node.real("mask_filter_value", -10000), 0.0));
  }
  if (node.has_input(kAttentionBias)) {
    attention.add_bias(for_keys(expect_rank(node.input(kAttentionBias), 4, "attention_bias"),
                                attention.key_count()));
  }
  return {merge_heads(attention.output()), present[0], present[1]};
}

constexpr Operator kOperators[] = {
    {"DecoderMaskedMultiHeadAttention", decoder_masked_attention, kMicrosoftDomain}};

}  // namespace

std::span<const Operator> contrib_masked_attention_operators() { return kOperators; }

}  // namespace subito::onnx
