#include "onnx/ops/expect.h"

#include <algorithm>

namespace subito::onnx {

std::string describe_shape(Value x) { return x.graph().assumptions().describe(x.shape()); }

Value expect_rank(Value x, int rank, std::string_view what) {
  if (x.rank() != rank) {
    fail(ErrorCode::InvalidArgument, "{} must have rank {}, not shape {}", what, rank,
         describe_shape(x));
  }
  return x;
}

Value expect_min_rank(Value x, int rank, std::string_view what) {
  if (x.rank() < rank) {
    fail(ErrorCode::InvalidArgument, "{} must have rank {} or more, not shape {}", what, rank,
         describe_shape(x));
  }
  return x;
}

Value expect_float(Value x, std::string_view what) {
  expect(ir::in_float32_family(x.dtype()) || x.dtype() == DType::Float64,
         "{} must be float16, bfloat16, float32 or float64, not {}", what, to_string(x.dtype()));
  return x;
}

Value expect_dtype(Value x, DType dtype, std::string_view what) {
  expect(x.dtype() == dtype, "{} must be {}, not {}", what, to_string(dtype), to_string(x.dtype()));
  return x;
}

Value expect_integer(Value x, std::string_view what) {
  expect(is_integer(x.dtype()), "{} must have an integer type, not {}", what, to_string(x.dtype()));
  return cast(x, DType::Int64);
}

Value expect_shape(Value x, const Shape& shape, std::string_view what) {
  ir::Assumptions& assume = x.graph().assumptions();
  const auto same = [&](const Dim& a, const Dim& b) { return assume.equal(a, b); };
  if (!std::ranges::equal(x.shape(), shape, same)) {
    fail(ErrorCode::InvalidArgument, "{} must have shape {}, not {}", what, assume.describe(shape),
         describe_shape(x));
  }
  ir::View respelled = whole_view(x);
  for (size_t axis = 0; axis < shape.size(); ++axis) respelled.axes[axis].size = shape[axis];
  return view(x, respelled);
}

Value expect_single(Value x, std::string_view what) {
  return reshape(expect_shape(x, Shape(x.rank(), 1), what), {});
}

int64_t expect_divisible(int64_t total, int64_t parts, std::string_view what) {
  expect(parts > 0 && total % parts == 0, "{} {} do not split into {} equal parts", total, what,
         parts);
  return total / parts;
}

bool is_given(NodeImporter& node, size_t input) {
  return node.has_input(input) && !node.assume().equal(product(node.input(input).shape()), 0);
}

}  // namespace subito::onnx
