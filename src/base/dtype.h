#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/minifloat.h"
#include "subito/tensor.h"

namespace subito {

/// The type with ONNX's number, if Subito has it.
std::optional<DType> dtype_from_onnx(int64_t number);

bool is_float(DType dtype);
bool is_integer(DType dtype);
bool is_signed(DType dtype);
/// The width that ONNX gives the type: 4 for Int4, though it takes a byte here.
int bit_width(DType dtype);
/// The format of a float type narrower than float32.
std::optional<FloatFormat> float_format(DType dtype);

/// The type in which kernels compute on a value: float32 for every narrower float, a byte for
/// narrower integers, else the type itself.
DType register_type(DType dtype);

/// The elements of a numeric host tensor, converted. The memory need not be aligned.
std::vector<double> to_doubles(const Tensor& tensor);
std::vector<int64_t> to_ints(const Tensor& tensor);
/// A host tensor of any numeric dtype, converted from `values`.
Tensor make_tensor(DType dtype, std::vector<int64_t> shape, std::span<const double> values);
Tensor make_tensor(DType dtype, std::vector<int64_t> shape, std::span<const int64_t> values);

/// "[1,80,500]".
std::string to_string(std::span<const int64_t> shape);

}  // namespace subito
