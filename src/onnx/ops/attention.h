// What the attention operators of every domain share. Heads are laid out as [B, H, S, D].
#pragma once

#include <optional>
#include <string_view>

#include "onnx/node_importer.h"

namespace subito::onnx {

/// [B, S, H * D] to [B, H, S, D].
Value split_heads(Value x, int64_t heads, std::string_view what);
Value merge_heads(Value x);

/// Turns pairs of x's first `2 * cos.dim(-1)` features. `cos` and `sin` are [B or 1, S, pairs].
Value rotate_pairs(Value x, Value cos, Value sin, bool interleaved);

/// Softmax attention, gathered piece by piece from a node's inputs and attributes.
class Attention {
 public:
  /// Each [B, H, S, T], in float32 or float64.
  struct Stages {
    Value scores;
    Value capped;
    Value biased;
    Value weights;
  };

  /// A `scale` of 0 is `1 / sqrt(D)`.
  Attention(Value query, Value key, Value value, double scale);

  /// Adds to the scores.
  void add_bias(Value bias);
  /// Hides a key from a query where `allowed` is false.
  void allow_only(Value allowed);
  /// Query `i` sees only keys up to `i + offset`.
  void make_causal(const Dim& offset) { op_.causal_offset = offset; }
  /// Each row has only so many of the keys, [B]. See `ir::Attention::has_lengths`.
  void set_lengths(Value lengths);
  /// Bounds the scores smoothly, if `limit` is positive.
  void cap_scores(double limit) { cap_ = limit; }
  /// Gives each head one more score, which takes weight from the keys and has no value.
  void add_sink(Value scores) { sink_ = scores; }

  /// The int64 positions 0, 1, ..., ready to broadcast against the scores.
  Value query_positions() const;
  Value key_positions() const;
  const Dim& query_count() const { return query_.dim(2); }
  const Dim& key_count() const { return key_.dim(2); }

  /// [B, H, S, E]. A query that sees no key gives zeros.
  Value output() const;
  Stages stages() const;

 private:
  Shape score_shape() const;
  Value row_lengths() const;
  Value for_each_query_head(Value x) const;

  Value query_;
  Value key_;
  Value value_;
  DType output_dtype_;
  ir::Attention op_;
  std::optional<Value> mask_;
  std::optional<Value> lengths_;
  std::optional<Value> sink_;
  double cap_ = 0;
};

/// `past` followed by `fresh` along the sequence.
Value extend_cache(Value past, Value fresh, std::string_view what);

}  // namespace subito::onnx
