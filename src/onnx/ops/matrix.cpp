// Matrix products and determinants.
#include "onnx/ops/arguments.h"
#include "onnx/ops/arrays.h"
#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

Results matrix_product(NodeImporter& node) { return matmul(node.input(0), node.input(1)); }

Results gemm(NodeImporter& node) {
  const auto matrix = [&](size_t index, std::string_view transposed) {
    const Value x = expect_rank(node.input(index), 2, index == 0 ? "A" : "B");
    return node.flag(transposed) ? transpose(x, {1, 0}) : x;
  };
  const auto scaled = [&](Value x, std::string_view name) {
    const float factor = node.real(name, 1);
    return factor == 1 ? x : apply_number(Fn::Mul, x, factor);
  };
  const Value a = matrix(0, "transA");
  const Value y = scaled(matmul(a, matrix(1, "transB")), "alpha");
  if (!node.has_input(2) || node.real("beta", 1) == 0) return y;
  return y + broadcast_to(scaled(node.input(2), "beta"), y.shape());
}

// Gaussian elimination with partial pivoting, unrolled: each round removes the first row and
// column. It adds zeros at the far ends, so that all rounds have the same sizes and share their
// kernels.
Results determinant(NodeImporter& node) {
  constexpr int64_t kLargestOrder = 4096;
  const Value x = expect_min_rank(node.input(0), 2, "the input");
  const int rows = x.rank() - 2;
  const int columns = x.rank() - 1;
  const int64_t order = node.assume().fix(x.dim(columns));
  if (order > kLargestOrder) {
    fail(ErrorCode::NotImplemented, "the matrices have {} columns; the most supported is {}", order,
         kLargestOrder);
  }
  const auto matrices = [&](int64_t height, int64_t width) {
    Shape shape = sizes_between(x, 0, rows);
    shape.insert(shape.end(), {height, width});
    return shape;
  };

  Value a = widen(expect_shape(x, matrices(order, order), "the input"));
  Value result = full(node.graph(), a.dtype(), matrices(1, 1), 1);
  const auto drop_first = [&](Value from, int axis) {
    Shape after(x.rank(), 0);
    after[axis] = 1;
    return pad(slice(from, axis, 1, order - 1), Shape(x.rank(), 0), after);
  };
  for (int64_t round = 0; round < order; ++round) {
    // The first of equals wins, so this is never one of the added rows.
    const Value best = extreme_position(Fn::Max, abs(slice(a, columns, 0, 1)), rows);
    const Value top =
        take_along(a, broadcast_to(best, matrices(1, order)), rows, ir::OutOfRange::Skip);
    const Value pivot = slice(top, columns, 0, 1);
    result = result * select(equal(best, 0), pivot, -pivot);

    const Value swapped = equal(count_along(node.graph(), order, rows, x.rank()) + 1, best);
    const Value rest = select(swapped, slice(a, rows, 0, 1), drop_first(a, rows));
    const Value factors = select(equal(pivot, 0), 0, slice(rest, columns, 0, 1) / pivot);
    a = drop_first(rest - factors * top, columns);
  }
  return cast(drop_axes(result, {rows, columns}), x.dtype());
}

constexpr Operator kOperators[] = {
    {"Det", determinant},
    {"Gemm", gemm},
    {"MatMul", matrix_product},
};

}  // namespace

std::span<const Operator> matrix_operators() { return kOperators; }

}  // namespace subito::onnx
