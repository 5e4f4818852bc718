#include "onnx/ops/registry.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "onnx/ops/families.h"

namespace subito::onnx {
namespace {

auto key_of(const Operator& row) { return std::pair(row.domain, row.name); }

std::vector<Operator> collect() {
  std::vector<Operator> rows;
  for (const auto family : kFamilies) std::ranges::copy(family(), std::back_inserter(rows));
  std::ranges::sort(rows, {}, key_of);
  ensure(std::ranges::adjacent_find(rows, {}, key_of) == rows.end(),
         "no operator has two lowerings");
  return rows;
}

}  // namespace

std::span<const Operator> lowered_operators() {
  static const std::vector<Operator> rows = collect();
  return rows;
}

const Operator* find_operator(std::string_view domain, std::string_view name) {
  const std::span<const Operator> rows = lowered_operators();
  const std::pair key(domain, name);
  const auto found = std::ranges::lower_bound(rows, key, {}, key_of);
  return found != rows.end() && key_of(*found) == key ? &*found : nullptr;
}

}  // namespace subito::onnx
