#include <bit>

#include "base/dtype.h"
#include "passes/passes.h"
#include "passes/patterns.h"

namespace subito::passes {

using namespace ir;

namespace {

Value under_casts(Value value) {
  while (value.as<Cast>() && value.as<Cast>()->mode == Cast::Mode::Convert &&
         element_size(value.dtype()) > element_size(value.operand(0).dtype())) {
    value = value.operand(0);
  }
  return value;
}

/// The constant matrix, if the value repeats each of its elements for a block along `axis`.
std::optional<Value> per_block(Value value, int axis) {
  value = under_casts(value);
  if (!value.as<Reshape>() || !value.operand(0).as<View>()) return std::nullopt;
  const Value copies = value.operand(0);
  const Value given = copies.operand(0);
  if (!given.as<Constant>() || given.rank() != 2 || copies.rank() != 3) return std::nullopt;
  View expected = whole_view(given);
  expected.axes.insert(expected.axes.begin() + axis + 1, {.size = copies.dim(axis + 1)});
  const bool fits = *copies.as<View>() == expected && given.dim(1 - axis) == value.dim(1 - axis);
  return fits ? std::optional(given) : std::nullopt;
}

/// Matrices whose blocks run along `axis`.
struct Blocks {
  int axis = 0;
  Value values;
  Value scales;
  std::optional<Value> zero_points{};
};

/// `(values - zero points) * scales`, perhaps rounded to a narrower float.
std::optional<Blocks> match_blocks(Value real, int axis) {
  if (real.as<Cast>() && real.as<Cast>()->mode == Cast::Mode::Convert) real = real.operand(0);
  if (!is(real, Fn::Mul) || real.dtype() != DType::Float32) return std::nullopt;
  const std::optional<Value> scales = per_block(real.operand(1), axis);
  if (!scales || !in_float32_family(scales->dtype())) return std::nullopt;
  const Value steps = real.operand(0);
  const bool is_shifted = is(steps, Fn::Sub);
  Blocks blocks{axis, under_casts(is_shifted ? steps.operand(0) : steps), *scales};
  const DType dtype = blocks.values.dtype();
  if (!blocks.values.as<Constant>() || !is_integer(dtype) || bit_width(dtype) > 8) {
    return std::nullopt;
  }
  if (!is_shifted) return blocks;
  blocks.zero_points = per_block(steps.operand(1), axis);
  const bool fits = blocks.zero_points && blocks.zero_points->dtype() == dtype &&
                    blocks.zero_points->shape() == scales->shape();
  return fits ? std::optional(blocks) : std::nullopt;
}

/// The weights under a product's second operand, which may transpose and repeat them.
std::optional<Blocks> match_weights(Value b) {
  const auto* view = b.as<View>();
  const Value real = view ? b.operand(0) : b;
  if (real.rank() != 2) return std::nullopt;
  if (!view) return match_blocks(real, 0);
  for (const int axis : {0, 1}) {
    View expected = whole_view(real);
    if (axis == 1) std::swap(expected.axes[0], expected.axes[1]);
    for (int batch = b.rank() - 2; batch-- > 0;) {
      expected.axes.insert(expected.axes.begin(), {.size = b.dim(batch)});
    }
    if (*view == expected) return match_blocks(real, axis);
  }
  return std::nullopt;
}

/// Each row's fields in bytes, the first in the low bits.
Value pack_bits(Value fields, int bits) {
  const int per_byte = 8 / bits;
  const Dim bytes = floor_div(fields.dim(1), per_byte);
  Value packed = slice(fields, 1, 0, bytes, per_byte);
  for (int i = 1; i < per_byte; ++i) {
    packed = packed | pointwise(Fn::ShiftLeft, {slice(fields, 1, i, bytes, per_byte), i * bits});
  }
  return packed;
}

std::optional<Value> recognize(Value value) {
  if (!value.as<MatMul>() || !in_float32_family(value.dtype())) return std::nullopt;
  const std::optional<Blocks> blocks = match_weights(value.operand(1));
  if (!blocks || product(blocks->values.shape()) == 0) return std::nullopt;
  const int64_t block_size =
      blocks->values.dim(blocks->axis).constant() / blocks->scales.dim(blocks->axis).constant();
  if (block_size < 16 || !std::has_single_bit(static_cast<uint64_t>(block_size))) {
    return std::nullopt;
  }
  const int bits = bit_width(blocks->values.dtype());
  const int lift = is_signed(blocks->values.dtype()) ? 1 << (bits - 1) : 0;
  const auto by_column = [&](Value x) { return blocks->axis == 1 ? x : swap_last_axes(x); };
  const auto lifted = [&](Value x) {
    return cast(cast(by_column(x), DType::Int32) + lift, DType::UInt8);
  };
  const Value scales = by_column(blocks->scales);
  std::optional<Value> zero_points;
  if (blocks->zero_points) {
    zero_points = lifted(*blocks->zero_points);
  } else if (lift == 0) {
    zero_points = full(value.graph(), DType::UInt8, scales.shape(), 0);
  }
  return quantized_matmul(value.operand(0), pack_bits(lifted(blocks->values), bits), scales,
                          zero_points, {bits, block_size});
}

}  // namespace

void recognize_quantized_matmuls(Graph& graph) { graph.rewrite(recognize); }

}  // namespace subito::passes
