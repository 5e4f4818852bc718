#include "ir/harness.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace subito::ir {
namespace {

using Wide = __int128_t;

Wide rounded_down(Wide a, Wide b) {
  const Wide truncated = a / b;
  const bool above = b > 0 ? truncated * b > a : truncated * b < a;
  return above ? truncated - 1 : truncated;
}

struct Operation {
  const char* name;
  Dim (*on_dims)(const Dim&, const Dim&);
  Wide (*on_numbers)(Wide, Wide);
  bool divides = false;
};

const std::array kOperations{
    Operation{"add", [](const Dim& a, const Dim& b) { return a + b; },
              [](Wide a, Wide b) { return a + b; }},
    Operation{"sub", [](const Dim& a, const Dim& b) { return a - b; },
              [](Wide a, Wide b) { return a - b; }},
    Operation{"mul", [](const Dim& a, const Dim& b) { return a * b; },
              [](Wide a, Wide b) { return a * b; }},
    Operation{"min", min, [](Wide a, Wide b) { return std::min(a, b); }},
    Operation{"max", max, [](Wide a, Wide b) { return std::max(a, b); }},
    Operation{"floor_div", floor_div, rounded_down, true},
    Operation{"ceil_div", ceil_div, [](Wide a, Wide b) { return -rounded_down(-a, b); }, true},
    Operation{"mod", mod, [](Wide a, Wide b) { return a - b * rounded_down(a, b); }, true}};

std::optional<int64_t> apply(const Operation& operation, std::optional<int64_t> a,
                             std::optional<int64_t> b) {
  if (!a || !b || (operation.divides && *b == 0)) return std::nullopt;
  const Wide value = operation.on_numbers(*a, *b);
  if (value < INT64_MIN || value > INT64_MAX) return std::nullopt;
  return static_cast<int64_t>(value);
}

}  // namespace

Formulas::Formulas()
    : points_{{0, 0, 0}, {1, 1, 1}, {Dim::kLargestSymbol, 0, 1}, {5, Dim::kLargestSymbol, 7}} {
  for (const int64_t high : {2, 2, 2, 5, 5, 5, 12, 12, 12, 40, 40, 1000}) {
    points_.push_back({between(0, high), between(0, high), between(0, high)});
  }
}

int64_t Formulas::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(generator_() % (high - low + 1));
}

Formula Formulas::number(int64_t value) const {
  return {value, std::vector<std::optional<int64_t>>(points_.size(), value), std::to_string(value)};
}

Formula Formulas::symbol(int index) const {
  Formula formula{Dim::symbol(index), {}, fmt::format("s{}", index)};
  for (const auto& point : points_) formula.values.emplace_back(point[index]);
  return formula;
}

Formula Formulas::next(int depth) {
  if (depth == 0) {
    return between(0, 2) == 0 ? number(between(-4, 9))
                              : symbol(static_cast<int>(between(0, kSymbols - 1)));
  }
  const Operation& operation = kOperations[between(0, std::ssize(kOperations) - 1)];
  const Formula a = next(depth - 1);
  // As in models, most sizes meet a number, which is also where most simplification happens.
  const Formula b =
      between(0, 1) == 0 ? number(between(-3, 8)) : next(static_cast<int>(between(0, depth - 1)));
  Formula formula{operation.on_dims(a.dim, b.dim),
                  {},
                  fmt::format("{}({}, {})", operation.name, a.text, b.text)};
  for (size_t point = 0; point < points_.size(); ++point) {
    formula.values.push_back(apply(operation, a.values[point], b.values[point]));
  }
  return formula;
}

}  // namespace subito::ir
