// The operators that compute on strings. Those that only move them go through `StringTable`.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_set>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "base/utf8.h"
#include "engine/host_ops/host_node.h"
#include "engine/host_ops/registry.h"
#include "ir/scalar.h"
#include "onnx/reader/token_pool.h"

namespace subito::engine {
namespace {

constexpr std::string_view kWhitespace = " \t\n\v\f\r";

/// Where the element at a flat position of a broadcast result comes from.
size_t broadcast_source(int64_t position, std::span<const int64_t> result,
                        std::span<const int64_t> operand) {
  int64_t source = 0;
  int64_t stride = 1;
  for (size_t back = 1; back <= operand.size(); ++back) {
    const int64_t size = operand[operand.size() - back];
    source += position % size * stride;
    stride *= size;
    position /= result[result.size() - back];
  }
  return source;
}

std::vector<int64_t> broadcast_shape(const std::vector<int64_t>& a, const std::vector<int64_t>& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  std::vector<int64_t> shape = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& size = shape[a.size() - b.size() + axis];
    if (size == 1) size = b[axis];
    if (size != b[axis] && b[axis] != 1) {
      fail(ErrorCode::InvalidArgument, "the shapes {} and {} do not broadcast", to_string(a),
           to_string(b));
    }
  }
  return shape;
}

void string_concat(HostNode& node) {
  const Tensor& a = node.read(0);
  const Tensor& b = node.read(1);
  const Tensor result(DType::String, broadcast_shape(a.shape(), b.shape()));
  for (int64_t at = 0; at < result.size(); ++at) {
    result.values<std::string>()[at] =
        a.values<std::string>()[broadcast_source(at, result.shape(), a.shape())] +
        b.values<std::string>()[broadcast_source(at, result.shape(), b.shape())];
  }
  node.set(0, {result});
}

/// A negative `limit` is none.
std::vector<std::string_view> split_at(std::string_view text, std::string_view delimiter,
                                       int64_t limit) {
  std::vector<std::string_view> parts;
  if (text.empty()) return parts;
  while (std::ssize(parts) != limit) {
    const size_t end = text.find(delimiter);
    if (end == std::string_view::npos) break;
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + delimiter.size());
  }
  parts.push_back(text);
  return parts;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kWhitespace), text.size()));
  return text.substr(0, text.find_last_not_of(kWhitespace) + 1);
}

std::vector<std::string_view> split_words(std::string_view text, int64_t limit) {
  std::vector<std::string_view> words;
  while (!(text = trimmed(text)).empty()) {
    const bool is_last = std::ssize(words) == limit;
    words.push_back(is_last ? text : text.substr(0, text.find_first_of(kWhitespace)));
    text.remove_prefix(words.back().size());
  }
  return words;
}

void string_split(HostNode& node) {
  const Tensor& input = node.read(0);
  const auto delimiter = node.node().attribute<std::string>("delimiter", "");
  const auto limit = node.node().attribute<int64_t>("maxsplit", -1);
  const Tensor counts(DType::Int64, input.shape());
  std::vector<std::vector<std::string_view>> rows;
  int64_t longest = 0;
  for (const std::string& text : input.values<std::string>()) {
    rows.push_back(delimiter.empty() ? split_words(text, limit) : split_at(text, delimiter, limit));
    counts.values<int64_t>()[rows.size() - 1] = std::ssize(rows.back());
    longest = std::max(longest, std::ssize(rows.back()));
  }
  std::vector<int64_t> shape = input.shape();
  shape.push_back(longest);
  const Tensor parts(DType::String, std::move(shape));
  for (int64_t row = 0; row < input.size(); ++row) {
    std::ranges::copy(rows[row], parts.values<std::string>().begin() + row * longest);
  }
  node.set(0, {parts});
  node.set(1, {counts});
}

char32_t with_case(char32_t code, bool lower) {
  // Unicode gives the sharp s no capital of one letter, but utf8proc does.
  if (code == U'\u00df') return code;
  const auto number = static_cast<utf8proc_int32_t>(code);
  return static_cast<char32_t>(lower ? utf8proc_tolower(number) : utf8proc_toupper(number));
}

std::string with_case(const std::string& text, std::string_view action) {
  if (action == "NONE") return text;
  std::optional<std::u32string> codes = decode_utf8(text);
  if (!codes) fail(ErrorCode::InvalidArgument, "a string is not valid UTF-8");
  for (char32_t& code : *codes) code = with_case(code, action == "LOWER");
  return encode_utf8(*codes).value_or("");
}

void string_normalizer(HostNode& node) {
  const Tensor& input = node.read(0);
  std::vector<int64_t> shape = input.shape();
  if (shape.size() != 1 && (shape.size() != 2 || shape[0] != 1)) {
    fail(ErrorCode::InvalidArgument, "the input has shape {}, but must be [C] or [1,C]",
         to_string(shape));
  }
  const auto action = node.node().attribute<std::string>("case_change_action", "NONE");
  if (action != "NONE" && action != "LOWER" && action != "UPPER") {
    fail(ErrorCode::InvalidModel, "case_change_action is {}, but must be LOWER, UPPER or NONE",
         quote(action));
  }
  const std::string_view folding =
      node.node().attribute<int64_t>("is_case_sensitive", 0) != 0 ? "NONE" : "LOWER";
  std::unordered_set<std::string> stopwords;
  for (const std::string& word : node.node().attribute<std::vector<std::string>>("stopwords", {})) {
    stopwords.insert(with_case(word, folding));
  }
  std::vector<std::string> kept;
  for (const std::string& text : input.values<std::string>()) {
    if (!stopwords.contains(with_case(text, folding))) kept.push_back(with_case(text, action));
  }
  shape.back() = std::max<int64_t>(std::ssize(kept), 1);
  const Tensor result(DType::String, std::move(shape));
  std::ranges::move(kept, result.values<std::string>().begin());
  node.set(0, {result});
}

/// The shortest text that reads back as the same number.
std::string float_text(double number, DType dtype) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "INF" : "-INF";
  return dtype == DType::Float64 ? fmt::format("{}", number)
                                 : fmt::format("{}", static_cast<float>(number));
}

Tensor numbers_to_text(const Tensor& numbers) {
  Tensor result(DType::String, numbers.shape());
  const DType dtype = numbers.dtype();
  const auto out = result.values<std::string>().begin();
  if (is_float(dtype)) {
    std::ranges::transform(to_doubles(numbers), out,
                           [&](double x) { return float_text(x, dtype); });
  } else {
    std::ranges::transform(to_ints(numbers), out, [&](int64_t x) {
      return dtype == DType::UInt64 ? std::to_string(static_cast<uint64_t>(x)) : std::to_string(x);
    });
  }
  return result;
}

template <class T>
std::optional<T> parse(std::string_view text) {
  text = trimmed(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number)
                                                                  : std::nullopt;
}

double parse_real(const std::string& text) {
  if (const auto number = parse<double>(text)) return *number;
  fail(ErrorCode::InvalidArgument, "the string {} is not a number", quote(text));
}

/// Does not pass through a double unless it must, which would round a large integer.
int64_t parse_integer(const std::string& text) {
  if (const auto number = parse<int64_t>(text)) return *number;
  if (const auto number = parse<uint64_t>(text)) return static_cast<int64_t>(*number);
  return ir::convert<int64_t>(parse_real(text));
}

Tensor text_to_numbers(const Tensor& text, DType dtype) {
  if (is_integer(dtype)) {
    std::vector<int64_t> integers(text.size());
    std::ranges::transform(text.values<std::string>(), integers.begin(), parse_integer);
    return make_tensor(dtype, text.shape(), integers);
  }
  std::vector<double> reals(text.size());
  std::ranges::transform(text.values<std::string>(), reals.begin(), parse_real);
  return make_tensor(dtype, text.shape(), reals);
}

template <HostStep Step>
void counted(HostNode& node) {
  if (node.frame().device().kind != DeviceKind::Cpu) ++node.frame().counters().host_nodes;
  Step(node);
}

void cast(HostNode& node) {
  const std::optional<DType> to = node.node().is("CastLike")
                                      ? node.tensor(1).dtype()
                                      : dtype_from_onnx(node.node().attribute<int64_t>("to"));
  if (!to) fail(ErrorCode::NotImplemented, "the type to cast to is not supported");
  Tensor tensor = node.read(0);
  if (tensor.dtype() != to) {
    tensor = to == DType::String ? numbers_to_text(tensor) : text_to_numbers(tensor, *to);
  }
  node.set(0, {tensor, SlotValue::Kind::Data, node.input(0).fixed_axes});
}

void number_tokens(HostNode& node) {
  const Tensor& tokens = node.read(0);
  if (tokens.dtype() != DType::String) {
    fail(ErrorCode::InvalidModel, "the pool holds strings, but the input is {}",
         to_string(tokens.dtype()));
  }
  const std::vector<int64_t> numbers =
      onnx::number_tokens(node.node().attribute<std::vector<std::string>>("pool_strings"),
                          tokens.values<std::string>());
  node.set(0, {make_tensor(DType::Int64, tokens.shape(), numbers), SlotValue::Kind::Data,
               node.input(0).fixed_axes});
}

constexpr HostOperator kOperators[] = {
    {"RegexFullMatch", counted<regex_full_match>},
    {"StringConcat", counted<string_concat>},
    {"StringNormalizer", counted<string_normalizer>},
    {"StringSplit", counted<string_split>},
};

}  // namespace

void cast_text(HostNode& node) { counted<cast>(node); }

Tensor parse_numbers(const Tensor& text, DType dtype) { return text_to_numbers(text, dtype); }

void number_text(HostNode& node) { counted<number_tokens>(node); }

std::span<const HostOperator> string_operators() { return kOperators; }

}  // namespace subito::engine
