#include "onnx/reader/token_pool.h"

#include <string_view>
#include <unordered_map>
#include <utility>

namespace subito::onnx {

bool has_string_pool(const Node& node) {
  const Attribute* pool =
      node.is("TfIdfVectorizer") ? node.find_attribute("pool_strings") : nullptr;
  const auto* strings =
      pool != nullptr ? std::get_if<std::vector<std::string>>(&pool->value) : nullptr;
  return strings != nullptr && !strings->empty();
}

std::vector<int64_t> number_tokens(std::span<const std::string> pool,
                                   std::span<const std::string> tokens) {
  std::unordered_map<std::string_view, int64_t> positions(pool.size());
  for (int64_t at = 0; at < std::ssize(pool); ++at) positions.try_emplace(pool[at], at);
  std::vector<int64_t> numbers;
  numbers.reserve(tokens.size());
  for (const std::string& token : tokens) {
    const auto found = positions.find(token);
    numbers.push_back(found != positions.end() ? found->second : -1);
  }
  return numbers;
}

void split_string_pool(Node node, Slot numbers, std::vector<Node>& nodes) {
  const auto& pool = node.attribute<std::vector<std::string>>("pool_strings");
  Node counter = node;
  counter.inputs = {numbers};
  std::erase_if(counter.attributes,
                [](const auto& given) { return given->name.starts_with("pool_"); });
  counter.attributes.push_back(
      std::make_shared<Attribute>("pool_int64s", number_tokens(pool, pool)));
  node.outputs = {numbers};
  nodes.push_back(std::move(node));
  nodes.push_back(std::move(counter));
}

}  // namespace subito::onnx
