#include "inputs.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/os/paths.h"
#include "literal.h"
#include "npy.h"
#include "report.h"
#include "report/placeholder_inputs.h"
#include "subito/tensor_file.h"

namespace subito::cli {
namespace {

using report::Shape;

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

/// A string is text even if a file has that name, unless it ends as the files of inputs do.
bool names_a_file(const Assignment& given) {
  const auto ends_with = [&](std::string_view ending) { return given.value.ends_with(ending); };
  std::error_code ignored;
  return std::ranges::any_of(std::array{".npy", ".NPY", ".pb", ".PB"}, ends_with) ||
         (given.input->dtype != DType::String &&
          std::filesystem::exists(path_from_utf8(given.value), ignored));
}

Value read_value(const std::filesystem::path& path, const ValueInfo& info) {
  if (path.extension() == ".pb" || path.extension() == ".PB") return read_onnx_value(path, info);
  return read_npy(path, info.dtype);
}

Request make_request(const Session& session, const Inputs& files,
                     const std::map<std::string, Shape>& shapes) {
  Request request{report::complete_inputs(session, files, shapes)};
  for (const auto& [name, value] : request.inputs) {
    request.description += fmt::format("input {}: {}{}\n", printable(name), describe(value),
                                       files.contains(name) ? "" : ", made up");
  }
  return request;
}

}  // namespace

std::vector<Request> make_requests(const Session& session, const ModelArguments& arguments) {
  Inputs files;
  std::map<std::string, Assignment> literals;
  for (const std::string& text : arguments.inputs) {
    const Assignment given = split(session, "--input", text);
    const std::string& name = given.input->name;
    if (files.contains(name) || literals.contains(name))
      reject("--input is given twice for \"{}\"", name);
    if (names_a_file(given)) {
      files[name] = read_value(path_from_utf8(given.value), *given.input);
    } else {
      literals[name] = given;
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
    Inputs given = files;
    for (const auto& [name, literal] : literals) {
      const auto shape = chosen.extract(name);
      given[name] = parse_literal(literal.value, *literal.input,
                                  shape ? std::optional(shape.mapped()) : std::nullopt);
    }
    requests.push_back(make_request(session, given, chosen));
  }
  return requests;
}

}  // namespace subito::cli
