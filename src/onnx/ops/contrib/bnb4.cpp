// Weights in bitsandbytes' 4-bit formats, whose codes index a table of 16 numbers.
#include "base/checked.h"
#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

/// FP4, and the NF4 of the QLoRA paper.
constexpr double kLevels[2][16] = {
    {0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25, -0.0, -1.0 / 192, -2.0 / 3, -1,
     -1.0 / 3, -0.5, -1.0 / 6, -0.25},
    {-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
     -0.18477343022823334, -0.09105003625154495, 0, 0.07958029955625534, 0.16093020141124725,
     0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
     0.7229568362236023, 1}};

Results matmul_bnb4(NodeImporter& node) {
  const auto depth = node.attribute<int64_t>("K");
  const auto width = node.attribute<int64_t>("N");
  const auto block = node.attribute<int64_t>("block_size");
  const auto format = node.attribute<int64_t>("quant_type");
  expect(depth > 0 && width > 0 && block > 0, "K, N and block_size must be positive");
  expect(format == 0 || format == 1, "quant_type is {}, but must be 0 (FP4) or 1 (NF4)", format);
  const int64_t count = checked_mul(depth, width);
  const int64_t blocks = ceil_div(count, block);
  const auto vector = [&](Value x, int64_t size, std::string_view what) {
    return expect_shape(reshape(x, {product(x.shape())}), {size}, what);
  };
  const Value a = expect_min_rank(expect_float(node.input(0), "A"), 1, "A");
  // This is always 0. Since it depends on the data, the weights are not unpacked at load.
  const Value zero =
      minimum(cast(is_nan(reshape(sum(a, axis_range(0, a.rank())), {})), DType::Int32), 0);
  const Value packed =
      vector(expect_dtype(node.input(1), DType::UInt8, "B"), ceil_div(count, 2), "B");
  const Value bytes = cast(take(unsqueeze(packed, 0), zero, 0, ir::OutOfRange::Skip), DType::Int32);
  const Value scales = vector(cast(node.input(2), a.dtype()), blocks, "absmax");

  // The first of two codes is in the high half of their byte.
  const Value is_first = equal(count_along(node.graph(), 2, 1, 2), 0);
  const Value pairs = unsqueeze(bytes, 1);
  const Value codes =
      slice(reshape(select(is_first, pointwise(Fn::ShiftRight, {pairs, 4}), pairs & 15),
                    {2 * bytes.dim(0)}),
            0, 0, count);
  const Value levels = ir::constant(node.graph(), make_tensor(a.dtype(), {16}, kLevels[format]));
  const Value blocked = reshape(
      pad(take(levels, codes, 0, ir::OutOfRange::Skip), {0}, {checked_mul(blocks, block) - count}),
      {blocks, block});
  const Value flat = reshape(blocked * unsqueeze(scales, 1), {Dim(blocks) * block});
  const Value b = reshape(slice(flat, 0, 0, count), {width, depth});
  return matmul(a, node.flag("transB", true) ? transpose(b, {1, 0}) : b);
}

constexpr Operator kOperators[] = {{"MatMulBnb4", matmul_bnb4, kMicrosoftDomain}};

}  // namespace

std::span<const Operator> contrib_bnb4_operators() { return kOperators; }

}  // namespace subito::onnx
