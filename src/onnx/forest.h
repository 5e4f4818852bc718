// The trees of ai.onnx.ml's three ensemble operators, in one form.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "onnx/attribute.h"

namespace subito::onnx {

inline constexpr std::string_view kMlDomain = "ai.onnx.ml";

/// Finds a node's attribute by name, or gives null.
using AttributeFinder = std::function<const Attribute*(std::string_view name)>;

/// The first of these attributes that the node has, as a vector. It may be a list or a tensor.
std::optional<Tensor> listed(const AttributeFinder& find,
                             std::initializer_list<std::string_view> names);

/// Every test is `x <= threshold`. A row has each feature twice: in column `2 * feature` as it is,
/// where a NaN fails every test, and in the next with a NaN as minus infinity, which passes.
struct Forest {
  enum class Aggregate { Average, Sum, Min, Max };

  struct Node {
    double threshold = 0;
    int32_t column = 0;
    /// If the test passes, and if it fails. A leaf is both its own children.
    std::array<int32_t, 2> children{};
    /// For a leaf: where its tree's `targets` weights start.
    int32_t weights = 0;
  };
  struct Tree {
    int32_t root = 0;
    int32_t depth = 0;
    int32_t first_target = 0;
    int32_t targets = 0;
  };

  Forest(std::string_view op_type, const AttributeFinder& find);

  /// The largest float that is at most a threshold, and so decides the same for any float.
  static float narrow(double threshold);

  Aggregate aggregate = Aggregate::Sum;
  int64_t targets = 0;
  int64_t features = 0;  ///< How many a row must have.
  std::vector<Tree> trees;
  std::vector<Node> nodes;
  /// Where a leaf says nothing of a target, this has the aggregate's `identity`.
  std::vector<double> weights;
  double identity = 0;
};

/// Marks an ensemble whose input is not the features, but each target's aggregate of the leaves.
inline constexpr std::string_view kAggregatedAttribute = "subito.aggregated";

}  // namespace subito::onnx
