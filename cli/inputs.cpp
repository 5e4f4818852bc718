#include "inputs.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <random>

#include "npy.h"
#include "report.h"
#include "subito/cast.h"
#include "subito/tensor_file.h"

namespace subito::cli {
namespace {

using Shape = std::vector<int64_t>;
/// The sizes of the axes that the model declares by name.
using NamedSizes = std::map<std::string, int64_t>;

struct Assignment {
  const ValueInfo* input = nullptr;
  std::string value;
};

/// Splits NAME=VALUE. Either side may hold an `=`, and a model's only input needs no name.
Assignment split(const Session& session, std::string_view flag, const std::string& text) {
  Assignment best;
  std::string names;
  for (const auto* infos : {&session.inputs(), &session.overridable_inputs()}) {
    for (const ValueInfo& info : *infos) {
      if (infos == &session.inputs()) names += fmt::format(" \"{}\"", info.name);
      const bool longest = !best.input || info.name.size() > best.input->name.size();
      if (longest && text.starts_with(info.name + '=')) {
        best = {&info, text.substr(info.name.size() + 1)};
      }
    }
  }
  if (best.input) return best;
  if (session.inputs().size() == 1 && text.find('=') == std::string::npos) {
    return {&session.inputs().front(), text};
  }
  reject("{} {}: it must start with an input's name and =. The model's inputs are:{}", flag, text,
         names.empty() ? " none" : names);
}

/// Reads 1x500x80, 1,500,80 or [1, 500, 80]. No size at all is a scalar.
Shape parse_shape(const std::string& text) {
  const auto bad = [&] { reject("\"{}\" is not a shape, such as 1x500x80 or 1,500,80", text); };
  std::string_view rest = text;
  const auto skip = [&](std::string_view characters) {
    rest.remove_prefix(std::min(rest.find_first_not_of(characters), rest.size()));
  };
  rest = rest.substr(0, rest.find_last_not_of(" )]") + 1);
  Shape shape;
  for (skip(" (["); !rest.empty(); skip(" ")) {
    const auto [end, error] =
        std::from_chars(&rest.front(), &rest.back() + 1, shape.emplace_back());
    if (error != std::errc{} || shape.back() < 0) bad();
    rest.remove_prefix(static_cast<size_t>(end - rest.data()));
    skip(" ");
    for (const std::string_view separator : {"x", "X", ",", "*", "×"}) {
      if (!rest.starts_with(separator)) continue;
      rest.remove_prefix(separator.size());
      if (rest.empty() && separator != ",") bad();
      break;
    }
  }
  return shape;
}

Value read_value(const std::filesystem::path& path, const ValueInfo& info) {
  if (path.extension() == ".pb" || path.extension() == ".PB") return read_onnx_value(path, info);
  return read_npy(path, info.dtype);
}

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
    reject("the model declares no shape for \"{0}\". Give one, as in: --shape {0}=1x3", info.name);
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

Request make_request(const Session& session, const Inputs& files,
                     const std::map<std::string, Shape>& shapes) {
  std::vector<const ValueInfo*> needed;
  for (const ValueInfo& info : session.inputs()) needed.push_back(&info);
  for (const ValueInfo& info : session.overridable_inputs()) {
    if (files.contains(info.name) || shapes.contains(info.name)) needed.push_back(&info);
  }
  Request request{files};
  NamedSizes sizes;
  for (const ValueInfo* info : needed) {
    const auto* tensor = std::get_if<Tensor>(&request.inputs[info->name]);
    if (tensor) learn_sizes(*info, tensor->shape(), sizes);
    if (shapes.contains(info->name)) learn_sizes(*info, shapes.at(info->name), sizes);
  }
  std::mt19937 random;
  for (const ValueInfo* info : needed) {
    Value& value = request.inputs[info->name];
    const bool shaped = shapes.contains(info->name);
    const bool made_up = !files.contains(info->name) && (shaped || !info->is_optional);
    if (made_up) {
      const Tensor tensor =
          make_up(*info, shaped ? shapes.at(info->name) : guess_shape(*info, sizes), random);
      value = info->is_sequence ? Value(Sequence{tensor}) : Value(tensor);
    }
    request.description +=
        fmt::format("input {}: {}{}\n", info->name, describe(value), made_up ? ", made up" : "");
  }
  return request;
}

}  // namespace

std::vector<Request> make_requests(const Session& session, const ModelArguments& arguments) {
  Inputs files;
  for (const std::string& text : arguments.inputs) {
    const auto [input, path] = split(session, "--input", text);
    if (!files.emplace(input->name, read_value(path, *input)).second) {
      reject("--input is given twice for \"{}\"", input->name);
    }
  }
  std::map<std::string, std::vector<Shape>> shapes;
  size_t count = 1;
  for (const std::string& text : arguments.shapes) {
    const auto [input, shape] = split(session, "--shape", text);
    if (files.contains(input->name)) reject("\"{}\" has both --input and --shape", input->name);
    shapes[input->name].push_back(parse_shape(shape));
    count = std::max(count, shapes[input->name].size());
  }
  std::vector<Request> requests;
  for (size_t index = 0; index < count; ++index) {
    std::map<std::string, Shape> chosen;
    for (const auto& [name, list] : shapes) {
      if (list.size() != 1 && list.size() != count) {
        reject("\"{}\" has {} shapes, but another input has {}", name, list.size(), count);
      }
      chosen[name] = list[index % list.size()];
    }
    requests.push_back(make_request(session, files, chosen));
  }
  return requests;
}

}  // namespace subito::cli
