// Compiles a graph, checks that it still computes what it did, and tells what it became.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "ir/build.h"
#include "passes/pipeline.h"

namespace subito::passes {

using namespace ir;
using ir::Value;
using testing::HasSubstr;
using testing::Not;

/// A graph under construction. Its inputs and weights are random.
class Net {
 public:
  /// The graph is run with the symbol at `example` and at a larger value.
  Dim symbol(int64_t example) { return graph.assumptions().add_symbol(example); }
  /// Floats lie in [-1, 1], and integers are 0 or 1.
  Value input(const Shape& shape, DType dtype = DType::Float32) {
    return graph.add_input({dtype, shape});
  }
  Value weights(const std::vector<int64_t>& shape, DType dtype = DType::Float32);
  Value linear(Value x, int64_t columns);
  /// Without a bias, and padded to keep the size.
  Value conv(Value x, int64_t channels, int64_t taps = 3);
  Value per_channel(Value x);

  Graph graph;
};

using Values = std::vector<Value>;
using Build = std::function<Values(Net&)>;

struct Compiled {
  std::string graph;  ///< As printed after the passes.
  Schedule schedule;

  /// How many values of the graph are this op.
  int count(std::string_view op) const;
  /// Each step's anchor, or "fold" or "map", such as "conv conv fold".
  std::string steps() const;
  int temporaries() const;
};

/// Also expects a valid graph and schedule, no new guard, and the results of level `None` in
/// float32. `Settings::evaluate` is filled in.
Compiled check(const Build& build, Settings settings = {});

}  // namespace subito::passes
