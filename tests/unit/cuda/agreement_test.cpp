#include "cuda/tune/agreement.h"

#include <gtest/gtest.h>

#include "cuda/jit/nvrtc.h"

namespace subito::cuda {
namespace {

/// A million ones, of which `count` are off by `error`.
Comparison off_by(double error, double count) { return {1e6, count * error * error, 1, error}; }

TEST(Agreement, IsHeldToTheAccuracyOfTheDtype) {
  EXPECT_TRUE(agrees(off_by(5e-4, 1e6), tolerance_of(DType::Float16)));
  EXPECT_TRUE(agrees(off_by(5e-4, 1e6), tolerance_of(DType::Float32, true)));
  EXPECT_FALSE(agrees(off_by(5e-4, 1e6), tolerance_of(DType::Float32)));
  EXPECT_FALSE(agrees(off_by(5e-3, 1e6), tolerance_of(DType::Float16)));
  EXPECT_FALSE(agrees(off_by(1e-9, 1e6), tolerance_of(DType::Float64)));
}

TEST(Agreement, SeesOneWrongElement) {
  EXPECT_FALSE(agrees(off_by(0.1, 1), tolerance_of(DType::BFloat16)));
  EXPECT_FALSE(agrees({.mismatches = 1}, tolerance_of(DType::Int32)));
}

TEST(Agreement, CompilesForEachKindOfElement) {
  const Nvrtc compiler(80, 13000);
  for (const DType dtype : {DType::Float16, DType::Float64, DType::Int64, DType::Bool}) {
    EXPECT_FALSE(compiler.compile(comparison_source(dtype)).empty());
  }
}

}  // namespace
}  // namespace subito::cuda
