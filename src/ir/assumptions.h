#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/dim.h"

namespace subito::ir {

/// A condition on the symbols under which a graph is right.
struct Guard {
  enum class Test { Zero, NonZero, NonNegative };
  Dim value;
  Test test;

  bool holds(std::span<const int64_t> symbols) const;
};

/// A symbol that follows from earlier ones.
struct Definition {
  int symbol;
  Dim formula;
};

/// Answers questions about sizes while a graph is built. Each symbol has an example value, from
/// the request at hand. What cannot be proved is answered for the example, and becomes a guard: a
/// request that fails one gets another variant of the graph. So ask only what matters.
class Assumptions {
 public:
  Dim add_symbol(int64_t example);

  bool equal(const Dim& a, const Dim& b);
  bool at_most(const Dim& a, const Dim& b);
  bool less(const Dim& a, const Dim& b) { return !at_most(b, a); }
  /// The dim as a number. Each other value then costs a variant.
  int64_t fix(const Dim& dim);

  /// The dim, or if its formula is long, a new symbol that is defined as it. Each layer of a model
  /// may use a size several times, so that formulas would grow exponentially.
  Dim shorten(const Dim& dim);

  /// The example's value, with no guard: for messages, and for choices that are right either way.
  int64_t example(const Dim& dim) const { return dim.evaluate(examples_); }
  /// The example's shape as text, such as "[1,80,500]".
  std::string describe(const Shape& shape) const;

  const std::vector<int64_t>& examples() const { return examples_; }
  /// In the order asked. Check them in that order: one may keep the next from overflowing.
  const std::vector<Guard>& guards() const { return guards_; }
  const std::vector<Definition>& definitions() const { return definitions_; }

 private:
  void record(const Dim& value, Guard::Test test);

  std::vector<int64_t> examples_;
  std::vector<Guard> guards_;
  std::vector<Definition> definitions_;
  std::unordered_map<Dim, Dim> names_;
  std::unordered_set<Dim> recorded_[3];
};

}  // namespace subito::ir
