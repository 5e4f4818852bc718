#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "ir/dim.h"
#include "subito/error.h"

namespace subito::ir {

inline void PrintTo(const Dim& dim, std::ostream* out) { *out << to_string(dim); }

/// Matches a callable that throws an `Error` with this code, whose message contains `text`.
inline auto Fails(ErrorCode code, const std::string& text) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::code, code),
                     testing::Property(&Error::what, testing::HasSubstr(text))));
}

/// A dim, and its value at each of the generator's points by plain arithmetic on integers. A value
/// is missing where that overflows or divides by zero.
struct Formula {
  Dim dim;
  std::vector<std::optional<int64_t>> values;
  std::string text;  ///< As it was built, before any simplification.
};

/// Random formulas over three symbols, the same on every run.
class Formulas {
 public:
  static constexpr int kSymbols = 3;

  Formulas();

  Formula next(int depth);
  /// Values for the symbols: mostly small, where rounding and order matter, and a few huge.
  const std::vector<std::vector<int64_t>>& points() const { return points_; }

 private:
  int64_t between(int64_t low, int64_t high);
  Formula number(int64_t value) const;
  Formula symbol(int index) const;

  std::mt19937_64 generator_{1};
  std::vector<std::vector<int64_t>> points_;
};

}  // namespace subito::ir
