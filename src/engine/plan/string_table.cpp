#include "engine/plan/string_table.h"

#include <algorithm>

namespace subito::engine {
namespace {

constexpr std::string_view kServed[] = {
    "CenterCropPad", "Compress", "Concat",          "DepthToSpace", "Equal",           "Expand",
    "Flatten",       "Gather",   "GatherElements",  "GatherND",     "NonZero",         "OneHot",
    "Pad",           "Reshape",  "ReverseSequence", "Scatter",      "ScatterElements", "ScatterND",
    "Shape",         "Size",     "Slice",           "SpaceToDepth", "Split",           "Squeeze",
    "TensorScatter", "Tile",     "Transpose",       "Trilu",        "Unique",          "Unsqueeze",
    "Where"};

}  // namespace

bool StringTable::serves(const onnx::Node& node) {
  if (node.op_type == "ArrayFeatureExtractor") return true;
  return node.attribute<std::string>("reduction", "none") == "none" &&
         std::ranges::any_of(kServed, [&](std::string_view name) { return node.is(name); });
}

void StringTable::encode(std::vector<Tensor>& tensors) {
  for (const Tensor& tensor : tensors) {
    if (tensor.dtype() != DType::String) continue;
    owners_.push_back(tensor);
    for (const std::string& text : tensor.values<std::string>()) strings_.emplace_back(text);
  }
  if (owners_.empty()) return;
  strings_.emplace_back();
  std::ranges::sort(strings_);
  strings_.erase(std::ranges::unique(strings_).begin(), strings_.end());
  for (Tensor& tensor : tensors) {
    if (tensor.dtype() != DType::String) continue;
    Tensor numbers(kDType, tensor.shape());
    std::ranges::transform(
        tensor.values<std::string>(), numbers.values<uint32_t>().begin(),
        [&](std::string_view text) {
          return static_cast<uint32_t>(std::ranges::lower_bound(strings_, text) - strings_.begin());
        });
    tensor = std::move(numbers);
  }
}

Tensor StringTable::decode(const Tensor& numbers) const {
  Tensor tensor(DType::String, numbers.shape());
  std::ranges::transform(numbers.values<uint32_t>(), tensor.values<std::string>().begin(),
                         [&](uint32_t number) {
                           return number < strings_.size() ? strings_[number] : std::string_view();
                         });
  return tensor;
}

}  // namespace subito::engine
