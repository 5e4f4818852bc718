#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "subito/tensor.h"

namespace subito::onnx {

struct GraphProto;

struct Attribute {
  std::string name;
  /// `std::monostate` stands for the kinds that no supported operator reads.
  std::variant<std::monostate, int64_t, float, std::string, Tensor, std::vector<int64_t>,
               std::vector<float>, std::vector<std::string>, std::shared_ptr<const GraphProto>>
      value;
  /// In a function's body: the attribute of the call that gives the value.
  std::string reference;
};

/// The value of the attribute called `name`. Throws if it is null or of another type.
template <class T>
const T& attribute_value(const Attribute* attribute, std::string_view name);

}  // namespace subito::onnx
