#include "engine/sample.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/dtype.h"
#include "protobuf.h"

namespace subito::engine {
namespace {

using Names = std::vector<std::string>;

constexpr int64_t kWidth = 48;

template <class Item>
std::string fields(uint32_t number, const std::vector<Item>& items) {
  std::string message;
  for (const Item& item : items) message += field(number, item);
  return message;
}

std::string node(const std::string& op_type, const Names& inputs, const Names& outputs,
                 const Names& attributes = {}) {
  return field(1,
               fields(1, inputs) + fields(2, outputs) + field(4, op_type) + fields(5, attributes));
}

std::string graph(const Names& inputs, const Names& outputs, std::string contents) {
  for (const std::string& input : inputs) contents += field(11, field(1, input));
  for (const std::string& output : outputs) contents += field(12, field(1, output));
  return contents;
}

std::string subgraph(const std::string& name, const std::string& body) {
  return field(1, name) + field(6, body);
}

std::string initializer(const std::string& name, const Tensor& tensor) {
  const std::string raw(static_cast<const char*>(tensor.data()), tensor.byte_size());
  return field(5, fields(1, tensor.shape()) + field(2, static_cast<int64_t>(tensor.dtype())) +
                      field(8, name) + field(9, raw));
}

Tensor floats(std::vector<int64_t> shape, int seed) {
  Tensor tensor(DType::Float32, std::move(shape));
  std::minstd_rand random(seed + 1);
  for (float& x : tensor.values<float>()) x = static_cast<float>(random() % 65) / 128 - 0.25F;
  return tensor;
}

Tensor integers(DType dtype, const std::vector<int64_t>& values) {
  return make_tensor(dtype, {std::ssize(values)}, values);
}

std::string sample_model() {
  const std::string step =
      node("MatMul", {"state", "w"}, {"product"}) + node("Tanh", {"product"}, {"next"});
  const std::string main =
      initializer("w", floats({kWidth, kWidth}, 1)) + initializer("k", floats({8, kWidth, 1}, 2)) +
      initializer("layout", integers(DType::Int64, {1, kWidth, -1})) +
      node("Add", {"a", "b"}, {"sum"}) + node("Relu", {"sum"}, {"positive"}) +
      node("NonZero", {"positive"}, {"places"}) +
      node("If", {"flag"}, {"chosen"},
           {subgraph("then_branch", graph({}, {"t"}, node("Softmax", {"sum"}, {"t"}))),
            subgraph("else_branch", graph({}, {"e"}, node("MatMul", {"sum", "w"}, {"e"})))}) +
      node("Loop", {"count", "", "chosen"}, {"last", "all"},
           {subgraph("body", graph({"i", "go", "state"}, {"go", "next", "product"}, step))}) +
      node("Reshape", {"last", "layout"}, {"signal"}) + node("Conv", {"signal", "k"}, {"y"});
  return field(1, 10) + field(7, graph({"a", "b", "flag", "count"}, {"y", "all", "places"}, main)) +
         field(8, field(2, 21));
}

}  // namespace

Session open_sample(int threads) {
  static const std::string kModel = sample_model();
  return Session::from_bytes(std::as_bytes(std::span(kModel)),
                             {.device = DeviceKind::Cpu, .threads = threads});
}

Inputs sample_request(int number) {
  const int64_t rows = 2 + number * 37 % 400;
  return {{"a", floats({number % 5 == 4 ? 1 : rows, kWidth}, number)},
          {"b", floats({number % 5 == 3 ? 1 : rows, kWidth}, number + 1000)},
          {"flag", integers(DType::Bool, {number % 2})},
          {"count", integers(DType::Int64, {(number + 1) % 3})}};
}

bool agree(const std::vector<Value>& found, const std::vector<Value>& expected) {
  return std::ranges::equal(found, expected, [](const Value& first, const Value& second) {
    const auto& a = std::get<Tensor>(first);
    const auto& b = std::get<Tensor>(second);
    return a.dtype() == b.dtype() && a.shape() == b.shape() &&
           std::ranges::equal(to_doubles(a), to_doubles(b),
                              [](double x, double y) { return std::abs(x - y) <= 1e-5; });
  });
}

}  // namespace subito::engine
