// The inside of `Dim`, shared by the files that implement it.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ir/dim.h"

namespace subito::ir {

/// What a polynomial cannot look into.
struct Dim::Atom {
  enum class Kind { Symbol, FloorDiv, Min, Max };
  Kind kind = Kind::Symbol;
  int symbol = 0;
  Dim a;
  Dim b;
  int64_t low = 0;
  int64_t high = 0;
  int complexity = 1;
};

struct Dim::Term {
  int64_t coefficient = 1;
  std::vector<std::shared_ptr<const Atom>> factors;  ///< Sorted. Empty only for the constant.
};

struct Dim::Terms {
  std::vector<Term> list;
  // Of the list, so that asking follows no further pointer.
  size_t hash = 0;
  int complexity = 0;
};

struct Polynomial {
  /// Without the constant; highest degree first.
  static std::span<const Dim::Term> terms(const Dim& dim) {
    return dim.terms_ ? std::span<const Dim::Term>(dim.terms_->list) : std::span<const Dim::Term>();
  }
  static int64_t constant(const Dim& dim) { return dim.constant_; }
  /// Sorts the terms and adds up those that are alike.
  static Dim sum(std::vector<Dim::Term> terms, int64_t constant = 0);
  static Dim from(Dim::Atom atom);
  /// The atom, if the term is a multiple of just one.
  static const Dim::Atom* linear_atom(const Dim::Term& term) {
    return term.factors.size() == 1 ? term.factors[0].get() : nullptr;
  }
};

}  // namespace subito::ir
