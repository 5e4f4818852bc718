#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "subito/export.h"

namespace subito {

/// Element types, numbered as in ONNX. A type narrower than a byte takes a whole byte per element,
/// sign-extended if it is a signed integer. A `String` element is a `std::string`.
enum class DType : int32_t {
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  String = 8,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  BFloat16 = 16,
  Float8E4M3FN = 17,
  Float8E4M3FNUZ = 18,
  Float8E5M2 = 19,
  Float8E5M2FNUZ = 20,
  UInt4 = 21,
  Int4 = 22,
  Float4E2M1 = 23,
  Float8E8M0 = 24,
  UInt2 = 25,
  Int2 = 26,
  Float6E2M3 = 27,
  Float6E3M2 = 28,
};

/// The name that NumPy gives the type, such as "float32".
SUBITO_API std::string_view to_string(DType dtype);
/// The bytes that one element takes in a `Tensor`.
SUBITO_API size_t element_size(DType dtype);

/// The `DType` of a C++ type.
template <class T>
constexpr DType dtype_of() {
  using U = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<U, float>)
    return DType::Float32;
  else if constexpr (std::is_same_v<U, double>)
    return DType::Float64;
  else if constexpr (std::is_same_v<U, bool>)
    return DType::Bool;
  else if constexpr (std::is_same_v<U, std::string>)
    return DType::String;
  else {
    static_assert(std::is_integral_v<U>, "this type is no tensor element");
    constexpr bool kSigned = std::is_signed_v<U>;
    if constexpr (sizeof(U) == 1)
      return kSigned ? DType::Int8 : DType::UInt8;
    else if constexpr (sizeof(U) == 2)
      return kSigned ? DType::Int16 : DType::UInt16;
    else if constexpr (sizeof(U) == 4)
      return kSigned ? DType::Int32 : DType::UInt32;
    else
      return kSigned ? DType::Int64 : DType::UInt64;
  }
}

enum class DeviceKind { Cpu, Cuda };

/// Where memory lives, or where a model runs.
struct Device {
  DeviceKind kind = DeviceKind::Cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {DeviceKind::Cuda, index}; }
  friend bool operator==(const Device&, const Device&) = default;
};

/// "cpu" or "cuda:0".
SUBITO_API std::string to_string(Device device);

/// A dense, row-major array. Copies of a `Tensor` share its memory.
class SUBITO_API Tensor {
 public:
  /// An empty float32 tensor of shape [0].
  Tensor() = default;
  /// Allocates host memory. Numbers are left uninitialised.
  Tensor(DType dtype, std::vector<int64_t> shape);

  /// Refers to the caller's memory without copying it. `owner`, if given, is kept for as long as
  /// any copy of the tensor; without it, the memory must outlive them.
  static Tensor wrap(DType dtype, std::vector<int64_t> shape, void* data, Device device = {},
                     std::shared_ptr<const void> owner = {});

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  Device device() const { return device_; }
  /// The number of elements.
  int64_t size() const { return size_; }
  size_t byte_size() const { return static_cast<size_t>(size_) * element_size(dtype_); }
  void* data() const { return data_; }

  /// The elements of a host tensor. Throws if `T` is not its type, or it is on a GPU.
  template <class T>
  std::span<T> values() const {
    check_host_access(dtype_of<T>());
    return {static_cast<T*>(data_), static_cast<size_t>(size_)};
  }

  /// The same memory under another shape with as many elements.
  Tensor reshaped(std::vector<int64_t> shape) const;

 private:
  void check_host_access(DType wanted) const;

  DType dtype_ = DType::Float32;
  std::vector<int64_t> shape_{0};
  int64_t size_ = 0;
  void* data_ = nullptr;
  Device device_;
  std::shared_ptr<const void> owner_;
};

}  // namespace subito
