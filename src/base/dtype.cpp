#include "base/dtype.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"

namespace subito {
namespace {

enum class Class { Float, Signed, Unsigned, Other };

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  Class kind;
  int bits;
  std::optional<FloatFormat> format{};
};

constexpr DTypeInfo narrow(DType dtype, std::string_view name, FloatFormat format) {
  const int sign_bits = format.specials == FloatFormat::PowerOfTwo ? 0 : 1;
  return {dtype, name, Class::Float, sign_bits + format.exponent_bits + format.mantissa_bits,
          format};
}

constexpr std::array kDTypes{
    DTypeInfo{DType::Float32, "float32", Class::Float, 32},
    DTypeInfo{DType::Int64, "int64", Class::Signed, 64},
    narrow(DType::Float16, "float16", {5, 10, 15, FloatFormat::Ieee}),
    narrow(DType::BFloat16, "bfloat16", {8, 7, 127, FloatFormat::Ieee}),
    DTypeInfo{DType::Bool, "bool", Class::Other, 8},
    DTypeInfo{DType::Int32, "int32", Class::Signed, 32},
    DTypeInfo{DType::UInt8, "uint8", Class::Unsigned, 8},
    DTypeInfo{DType::Int8, "int8", Class::Signed, 8},
    DTypeInfo{DType::UInt16, "uint16", Class::Unsigned, 16},
    DTypeInfo{DType::Int16, "int16", Class::Signed, 16},
    DTypeInfo{DType::Float64, "float64", Class::Float, 64},
    DTypeInfo{DType::UInt32, "uint32", Class::Unsigned, 32},
    DTypeInfo{DType::UInt64, "uint64", Class::Unsigned, 64},
    DTypeInfo{DType::String, "string", Class::Other, 8 * sizeof(std::string)},
    narrow(DType::Float8E4M3FN, "float8_e4m3fn", {4, 3, 7, FloatFormat::NanOnly}),
    narrow(DType::Float8E4M3FNUZ, "float8_e4m3fnuz", {4, 3, 8, FloatFormat::NanAtMinusZero}),
    narrow(DType::Float8E5M2, "float8_e5m2", {5, 2, 15, FloatFormat::Ieee}),
    narrow(DType::Float8E5M2FNUZ, "float8_e5m2fnuz", {5, 2, 16, FloatFormat::NanAtMinusZero}),
    narrow(DType::Float8E8M0, "float8_e8m0fnu", {8, 0, 127, FloatFormat::PowerOfTwo}),
    narrow(DType::Float6E2M3, "float6_e2m3fn", {2, 3, 1, FloatFormat::Finite}),
    narrow(DType::Float6E3M2, "float6_e3m2fn", {3, 2, 3, FloatFormat::Finite}),
    narrow(DType::Float4E2M1, "float4_e2m1fn", {2, 1, 1, FloatFormat::Finite}),
    DTypeInfo{DType::UInt4, "uint4", Class::Unsigned, 4},
    DTypeInfo{DType::Int4, "int4", Class::Signed, 4},
    DTypeInfo{DType::UInt2, "uint2", Class::Unsigned, 2},
    DTypeInfo{DType::Int2, "int2", Class::Signed, 2},
};

const DTypeInfo* find(int64_t number) {
  for (const DTypeInfo& row : kDTypes) {
    if (static_cast<int64_t>(row.dtype) == number) return &row;
  }
  return nullptr;
}

const DTypeInfo& info(DType dtype) {
  const DTypeInfo* row = find(static_cast<int64_t>(dtype));
  if (row == nullptr) fail(ErrorCode::InvalidArgument, "{} is no dtype", static_cast<int>(dtype));
  return *row;
}

/// Calls `visit` with a zero of the C++ type that holds an element in memory.
template <class Visit>
void with_storage(DType dtype, Visit visit) {
  if (dtype == DType::String) fail(ErrorCode::InvalidArgument, "expected numbers, not strings");
  if (dtype == DType::Float32) return visit(float{});
  if (dtype == DType::Float64) return visit(double{});
  const bool sign = info(dtype).kind == Class::Signed;
  switch (element_size(dtype)) {
    case 1: return sign ? visit(int8_t{}) : visit(uint8_t{});
    case 2: return sign ? visit(int16_t{}) : visit(uint16_t{});
    case 4: return sign ? visit(int32_t{}) : visit(uint32_t{});
    default: return sign ? visit(int64_t{}) : visit(uint64_t{});
  }
}

/// A `static_cast` that is defined for every float: one that int64 cannot hold saturates first.
template <class To, class From>
To narrow_cast(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    constexpr From kLimit = 0x1p63;
    if (value >= kLimit) return static_cast<To>(INT64_MAX);
    return static_cast<To>(value > -kLimit ? static_cast<int64_t>(value) : INT64_MIN);
  } else {
    return static_cast<To>(value);
  }
}

template <class T>
std::vector<T> read_elements(const Tensor& tensor) {
  ensure(tensor.device().kind == DeviceKind::Cpu, "elements are read from the host");
  std::vector<T> values(static_cast<size_t>(tensor.size()));
  const std::optional<FloatFormat> format = float_format(tensor.dtype());
  with_storage(tensor.dtype(), [&](auto stored) {
    for (size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&stored, static_cast<const char*>(tensor.data()) + i * sizeof stored,
                  sizeof stored);
      values[i] = format ? narrow_cast<T>(decode_float(*format, static_cast<unsigned>(stored)))
                         : narrow_cast<T>(stored);
    }
  });
  return values;
}

template <class T>
Tensor write_elements(DType dtype, std::vector<int64_t> shape, std::span<const T> values) {
  Tensor tensor(dtype, std::move(shape));
  ensure(static_cast<size_t>(tensor.size()) == values.size(), "there is a value for each element");
  const std::optional<FloatFormat> format = float_format(dtype);
  with_storage(dtype, [&]<class Stored>(Stored) {
    std::ranges::transform(values, static_cast<Stored*>(tensor.data()), [&](T value) {
      if (format)
        return static_cast<Stored>(encode_float(*format, static_cast<float>(value), false));
      return dtype == DType::Bool ? static_cast<Stored>(value != 0) : narrow_cast<Stored>(value);
    });
  });
  return tensor;
}

}  // namespace

std::string_view to_string(DType dtype) { return info(dtype).name; }
size_t element_size(DType dtype) { return static_cast<size_t>(info(dtype).bits + 7) / 8; }

std::optional<DType> dtype_from_onnx(int64_t number) {
  const DTypeInfo* row = find(number);
  return row != nullptr ? std::optional(row->dtype) : std::nullopt;
}

bool is_float(DType dtype) { return info(dtype).kind == Class::Float; }
bool is_integer(DType dtype) {
  return info(dtype).kind == Class::Signed || info(dtype).kind == Class::Unsigned;
}
bool is_signed(DType dtype) { return is_float(dtype) || info(dtype).kind == Class::Signed; }
int bit_width(DType dtype) { return info(dtype).bits; }
std::optional<FloatFormat> float_format(DType dtype) { return info(dtype).format; }

DType register_type(DType dtype) {
  const DTypeInfo& row = info(dtype);
  if (row.format) return DType::Float32;
  if (row.bits >= 8) return dtype;
  return row.kind == Class::Signed ? DType::Int8 : DType::UInt8;
}

std::vector<double> to_doubles(const Tensor& tensor) { return read_elements<double>(tensor); }
std::vector<int64_t> to_ints(const Tensor& tensor) { return read_elements<int64_t>(tensor); }

Tensor make_tensor(DType dtype, std::vector<int64_t> shape, std::span<const double> values) {
  return write_elements(dtype, std::move(shape), values);
}

Tensor make_tensor(DType dtype, std::vector<int64_t> shape, std::span<const int64_t> values) {
  return write_elements(dtype, std::move(shape), values);
}

std::string to_string(std::span<const int64_t> shape) {
  std::string text = "[";
  for (const int64_t size : shape) text += (text.size() > 1 ? "," : "") + std::to_string(size);
  return text + "]";
}

}  // namespace subito
