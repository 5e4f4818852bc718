#include "onnx/node_importer.h"

#include "onnx/attribute.h"

namespace subito::onnx {

std::vector<Value> NodeImporter::inputs() {
  std::vector<Value> all;
  all.reserve(input_count());
  for (size_t index = 0; index < input_count(); ++index) all.push_back(input(index));
  return all;
}

template <class T>
T NodeImporter::attribute(std::string_view name) const {
  return attribute_value<T>(find_attribute(name), name);
}

template int64_t NodeImporter::attribute(std::string_view) const;
template float NodeImporter::attribute(std::string_view) const;
template std::string NodeImporter::attribute(std::string_view) const;
template Tensor NodeImporter::attribute(std::string_view) const;
template std::vector<int64_t> NodeImporter::attribute(std::string_view) const;
template std::vector<float> NodeImporter::attribute(std::string_view) const;
template std::vector<std::string> NodeImporter::attribute(std::string_view) const;

}  // namespace subito::onnx
