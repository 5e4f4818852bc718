// The rewrites of a graph. Each acts on proven facts only, so none adds a guard.
#pragma once

#include <cstdint>
#include <optional>

#include "passes/pipeline.h"

namespace subito::passes {

using ir::Value;  // Hides the public `subito::Value`.

void merge_common_subexpressions(ir::Graph& graph);

/// Applies the local rules below, and merges common subexpressions, until little is left to gain.
/// Returns whether nothing is.
bool simplify(ir::Graph& graph);
/// Shortens chains of views, reshapes, gathers and scatters.
std::optional<Value> simplify_movement(Value value);
/// Arithmetic and comparisons on sizes and iotas become an `Index` or a constant.
std::optional<Value> fold_indices(Value value);
/// Identities that keep every value, infinities, NaN and the sign of zero included.
std::optional<Value> simplify_arithmetic(Value value);
/// A `Pad` before a convolution and a crop after it become part of its window.
std::optional<Value> absorb_into_window(Value value);

/// Computes, in one call of `evaluate`, what depends only on constants and has at most
/// `most_elements`. Broadcasts are not expanded, and a view of a constant is not copied.
void fold_constants(ir::Graph& graph, const ir::Evaluator& evaluate,
                    int64_t most_elements = INT64_MAX);
/// The same for all sizes, but the results that are not small are `Deferred`. No pass may follow.
void defer_constants(ir::Graph& graph, const ir::Evaluator& evaluate);
/// Scales, masks and indices are folded early, for the passes to see. Weights wait for the last
/// folding, which then reads each of them once, whatever was done to it on the way.
inline constexpr int64_t kSmallConstant = 4096;

/// A product with constant weights that are dequantised in blocks along its inner axis becomes a
/// `QuantizedMatMul`. It looks for what the import of DequantizeLinear gives, so it goes first.
void recognize_quantized_matmuls(ir::Graph& graph);

/// Quantisation moves back through pooling, concatenation and views, and cancels against a
/// dequantisation that it meets. Dequantisation moves forward through a lookup.
void move_quantization(ir::Graph& graph);

/// Quantises to int8 or to uint8, whichever the back end prefers or needs no zero point.
void choose_signs(ir::Graph& graph, const ir::ByteSupport& support);

/// A MatMul or Conv of bytes less their zero points multiplies the bytes, and corrects the sums.
/// With `of_floats`, so does one of dequantised bytes. Each gets a remark that says what became of
/// it.
void multiply_bytes(ir::Graph& graph, const ir::ByteSupport& support, bool of_floats);

/// Constant scales and shifts of a convolution's channels go into its weights and one bias.
void fold_batch_norms(ir::Graph& graph);
/// Products of one matrix with several constant ones become one product and slices of it.
void merge_sibling_matmuls(ir::Graph& graph);

/// Two slices of one value that are joined for a pointwise op, as in a rotary embedding, are chosen
/// between instead, which needs no buffer.
void select_between_halves(ir::Graph& graph);

void recognize_gelu(ir::Graph& graph);
/// Layer norm, RMS norm and group norm.
void recognize_norms(ir::Graph& graph);
/// With `may_round`, also where its weights pass through Q and DQ.
void recognize_attention(ir::Graph& graph, bool may_round);
/// Turns each `Attention` that `Settings::has_attention` refuses into products and a softmax.
void decompose_attention(ir::Graph& graph, const Settings& settings);

/// A `Gather` or `Pad` needs its data in memory, so it reads an input before a cast and not after.
void look_up_before_casting(ir::Graph& graph);

/// A long `Reduce` or `Norm` with few results first folds parts of its axis, in parallel.
void split_reductions(ir::Graph& graph);

/// Marks as exact the products of positions, angles, coordinates and spectra.
void keep_digits(ir::Graph& graph);
/// Makes float32 products and convolutions, and the values between them that can bear it, `narrow`.
/// Embedding tables follow if `constants_fold`, since they are then converted only once.
void lower_precision(ir::Graph& graph, DType narrow, bool constants_fold);

}  // namespace subito::passes
