#include "literal.h"

#include <algorithm>
#include <charconv>

#include "report.h"
#include "subito/cast.h"

namespace subito::cli {
namespace {

template <class T>
Tensor parse_numbers(const std::string& text, const ValueInfo& input) {
  const Tensor numbers(dtype_of<T>(), {std::ranges::count(text, ',') + 1});
  std::string_view rest = text;
  for (T& number : numbers.values<T>()) {
    std::string_view word = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    word = word.substr(0, word.find_last_not_of(" ]") + 1);
    word.remove_prefix(std::min(word.find_first_not_of(" ["), word.size()));
    if (input.dtype == DType::Bool) word = word == "true" ? "1" : word == "false" ? "0" : word;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    if (error != std::errc() || end != word.data() + word.size()) {
      reject("\"{}\" is neither a file nor a list of {} for \"{}\"", text, to_string(input.dtype),
             input.name);
    }
  }
  Tensor converted = cast(numbers, input.dtype);
  if (std::is_integral_v<T> &&
      !std::ranges::equal(cast(converted, numbers.dtype()).template values<T>(),
                          numbers.values<T>())) {
    reject("\"{}\" is {}, which cannot hold {}", input.name, to_string(input.dtype), text);
  }
  return converted;
}

report::Shape declared_shape(const ValueInfo& input, int64_t count) {
  if (!input.shape) return {count};
  report::Shape shape;
  std::optional<size_t> open;
  for (const DeclaredAxis& axis : *input.shape) {
    const auto* size = std::get_if<int64_t>(&axis);
    if (!size) open = shape.size();
    shape.push_back(size ? *size : 1);
    count /= std::max<int64_t>(shape.back(), 1);
  }
  if (open) shape[*open] = count;
  return shape;
}

}  // namespace

Tensor parse_literal(const std::string& text, const ValueInfo& input,
                     const std::optional<report::Shape>& shape) {
  if (input.is_sequence || input.key_dtype)
    reject("\"{}\" is no tensor, so it cannot be written out", input.name);
  Tensor flat(DType::String, {1});
  if (input.dtype == DType::String) {
    flat.values<std::string>()[0] = text;
  } else if (report::holds_floats(input.dtype)) {
    flat = parse_numbers<double>(text, input);
  } else {
    flat = input.dtype == DType::UInt64 ? parse_numbers<uint64_t>(text, input)
                                        : parse_numbers<int64_t>(text, input);
  }
  const report::Shape wanted = shape.value_or(declared_shape(input, flat.size()));
  double count = 1;
  for (const int64_t size : wanted) count *= static_cast<double>(size);
  if (count != static_cast<double>(flat.size())) {
    reject("\"{}\" is given {}, which do not fill its shape", input.name,
           counted(flat.size(), "value"));
  }
  return flat.reshaped(wanted);
}

}  // namespace subito::cli
