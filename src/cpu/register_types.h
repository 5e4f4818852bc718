#pragma once

#include <cstdint>

#include "base/error.h"
#include "subito/tensor.h"

namespace subito::cpu {

/// Calls `visitor` with a zero of the C++ type that holds a register type. Bools are bytes.
template <class Visitor>
auto visit_register_type(DType type, const Visitor& visitor) {
  switch (type) {
    case DType::Float32: return visitor(float{});
    case DType::Float64: return visitor(double{});
    case DType::Int8: return visitor(int8_t{});
    case DType::Int16: return visitor(int16_t{});
    case DType::Int32: return visitor(int32_t{});
    case DType::Int64: return visitor(int64_t{});
    case DType::Bool:
    case DType::UInt8: return visitor(uint8_t{});
    case DType::UInt16: return visitor(uint16_t{});
    case DType::UInt32: return visitor(uint32_t{});
    case DType::UInt64: return visitor(uint64_t{});
    default: fail(ErrorCode::Internal, "internal error: {} is no register type", to_string(type));
  }
}

/// Calls `visitor` with a zero of the unsigned type of `size` bytes.
template <class Visitor>
auto visit_size(int64_t size, const Visitor& visitor) {
  switch (size) {
    case 1: return visitor(uint8_t{});
    case 2: return visitor(uint16_t{});
    case 4: return visitor(uint32_t{});
    default: return visitor(uint64_t{});
  }
}

}  // namespace subito::cpu
