#include "onnx/attribute.h"

#include <array>

#include "base/error.h"

namespace subito::onnx {
namespace {

using AnyValue = decltype(Attribute::value);

constexpr std::array<std::string_view, std::variant_size_v<AnyValue>> kKinds = {
    "of another kind",    "an integer",       "a float",           "a string", "a tensor",
    "a list of integers", "a list of floats", "a list of strings", "a graph"};

}  // namespace

template <class T>
const T& attribute_value(const Attribute* attribute, std::string_view name) {
  if (attribute == nullptr) fail(ErrorCode::InvalidModel, "the attribute {} is missing", name);
  const T* value = std::get_if<T>(&attribute->value);
  if (value == nullptr) {
    fail(ErrorCode::InvalidModel, "the attribute {} must be {}, but it is {}", name,
         kKinds[AnyValue(T{}).index()], kKinds[attribute->value.index()]);
  }
  return *value;
}

template const int64_t& attribute_value(const Attribute*, std::string_view);
template const float& attribute_value(const Attribute*, std::string_view);
template const std::string& attribute_value(const Attribute*, std::string_view);
template const Tensor& attribute_value(const Attribute*, std::string_view);
template const std::vector<int64_t>& attribute_value(const Attribute*, std::string_view);
template const std::vector<float>& attribute_value(const Attribute*, std::string_view);
template const std::vector<std::string>& attribute_value(const Attribute*, std::string_view);
template const std::shared_ptr<const GraphProto>& attribute_value(const Attribute*,
                                                                  std::string_view);

}  // namespace subito::onnx
