#include "report/placeholder_inputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <random>

#include "subito/cast.h"
#include "subito/error.h"

namespace subito::report {
namespace {

/// The sizes of the axes that the model declares by name.
using NamedSizes = std::map<std::string, int64_t>;

bool mentions(std::string name, std::string_view word) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return name.find(word) != std::string::npos;
}

void learn_sizes(const ValueInfo& info, const Shape& shape, NamedSizes& sizes) {
  if (!info.shape || info.shape->size() != shape.size()) return;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (const auto* name = std::get_if<std::string>(&(*info.shape)[axis])) {
      sizes.emplace(*name, shape[axis]);
    }
  }
}

/// A batch of one, a second of sound for a waveform, and else a size that most strides divide.
Shape guess_shape(const ValueInfo& info, NamedSizes& sizes) {
  if (!info.shape) {
    throw Error(
        ErrorCode::InvalidArgument,
        fmt::format("the model declares no shape for \"{}\", so it must be given one", info.name));
  }
  const int64_t length = info.shape->size() == 2 && holds_floats(info.dtype) ? 16'000 : 64;
  Shape shape;
  for (const DeclaredAxis& axis : *info.shape) {
    int64_t size = shape.empty() ? 1 : length;
    if (const auto* fixed = std::get_if<int64_t>(&axis); fixed && *fixed >= 0) size = *fixed;
    if (const auto* name = std::get_if<std::string>(&axis)) {
      size = sizes.emplace(*name, mentions(*name, "batch") ? 1 : size).first->second;
    }
    shape.push_back(size);
  }
  return shape;
}

/// Values that suit any model: no logarithm of a negative, no index out of range, nothing masked.
Tensor make_up(const ValueInfo& info, const Shape& shape, std::mt19937& random) {
  if (info.dtype == DType::String) {
    Tensor strings(DType::String, shape);
    std::ranges::fill(strings.values<std::string>(), "text");
    return strings;
  }
  const bool ones = info.dtype == DType::Bool || mentions(info.name, "mask") ||
                    (!holds_floats(info.dtype) && mentions(info.name, "len"));
  const Tensor tensor(DType::Float32, shape);
  for (float& value : tensor.values<float>()) {
    const auto fraction = static_cast<float>(random() % 1024 + 1) / 1024;
    if (ones) {
      value = 1;
    } else if (info.dtype == DType::UInt8) {
      value = 255 * fraction;
    } else {
      value = holds_floats(info.dtype) ? fraction : 0;
    }
  }
  return info.dtype == DType::Float32 ? tensor : cast(tensor, info.dtype);
}

}  // namespace

Inputs complete_inputs(const Session& session, Inputs given,
                       const std::map<std::string, Shape>& shapes) {
  NamedSizes sizes;
  std::vector<const ValueInfo*> wanted;
  for (const auto* infos : {&session.inputs(), &session.overridable_inputs()}) {
    for (const ValueInfo& info : *infos) {
      if (const auto value = given.find(info.name); value != given.end()) {
        const auto* tensor = std::get_if<Tensor>(&value->second);
        if (tensor) learn_sizes(info, tensor->shape(), sizes);
      } else if (shapes.contains(info.name)) {
        learn_sizes(info, shapes.at(info.name), sizes);
        wanted.push_back(&info);
      } else if (infos == &session.inputs() && !info.is_optional) {
        wanted.push_back(&info);
      }
    }
  }
  std::mt19937 random;
  for (const ValueInfo* info : wanted) {
    if (info->key_dtype) {
      const Map empty{Tensor(*info->key_dtype, {0}), Tensor(info->dtype, {0})};
      given[info->name] = info->is_sequence ? Value(MapSequence{empty}) : Value(empty);
      continue;
    }
    const auto shape = shapes.find(info->name);
    const Tensor tensor =
        make_up(*info, shape != shapes.end() ? shape->second : guess_shape(*info, sizes), random);
    given[info->name] = info->is_sequence ? Value(Sequence{tensor}) : Value(tensor);
  }
  return given;
}

}  // namespace subito::report
