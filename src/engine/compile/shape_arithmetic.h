#pragma once

#include <span>

#include "ir/assumptions.h"
#include "ir/ops.h"

namespace subito::engine {

/// Thrown when a value cannot be written in terms of the symbols.
struct NotSymbolic {};

/// One element of a small tensor: `value / over`. Only a float has an `over` other than 1.
struct Number {
  ir::Dim value;
  ir::Dim over = 1;
  /// The float is the nearest to the fraction and may not equal it, but both lie between the same
  /// two integers. So it can be rounded to an integer, and nothing else.
  bool inexact = false;
};

/// The scalar functions on symbolic numbers. Each gives exactly what a kernel would compute,
/// wherever the guards hold, or throws `NotSymbolic`.
class ShapeArithmetic {
 public:
  /// Without `may_guess`, it adds no guard that real requests would fail.
  ShapeArithmetic(ir::Assumptions& assume, bool may_guess)
      : assume_(assume), may_guess_(may_guess) {}

  static Number from_float(double number);
  /// The integer, if the dtype holds it without wrapping.
  Number from_integer(const ir::Dim& value, DType dtype) const;

  /// `dtype` is that of the last operand.
  Number apply(ir::Fn fn, DType dtype, std::span<const Number> operands) const;
  Number cast(const Number& x, DType from, DType to) const;

 private:
  ir::Dim integer(ir::Fn fn, const ir::Dim& a, const ir::Dim& b) const;
  Number real(ir::Fn fn, DType dtype, const Number& a, const Number& b) const;
  Number quotient(DType dtype, const ir::Dim& a, const ir::Dim& b) const;
  ir::Dim compare(ir::Fn fn, const ir::Dim& a, const ir::Dim& b) const;
  ir::Dim truncate(const ir::Dim& a, const ir::Dim& b) const;
  Number select(const ir::Dim& condition, const Number& a, const Number& b) const;
  Number fit_float(Number x, DType dtype) const;
  bool at_most(const ir::Dim& a, const ir::Dim& b) const;
  void require_within(const ir::Dim& value, int64_t low, int64_t high) const;

  ir::Assumptions& assume_;
  bool may_guess_;
};

}  // namespace subito::engine
