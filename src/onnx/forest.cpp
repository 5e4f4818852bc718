#include "onnx/forest.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"

namespace subito::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Bounds the nodes, the weights, the features and the targets, so that int32 can index them.
constexpr int64_t kMostEntries = int64_t{1} << 29;

/// Numbered as in TreeEnsemble, which has no leaves among its nodes.
enum class Mode { Leq, Lt, Gte, Gt, Eq, Neq, Member, Leaf };
constexpr std::string_view kModes[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE",    "BRANCH_GT",
                                       "BRANCH_EQ",  "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"};

/// A node as the file has it.
struct Given {
  Mode mode = Mode::Leaf;
  int64_t feature = 0;
  double threshold = 0;
  bool missing_is_true = false;
  std::array<size_t, 2> children{};  ///< If true, and if false.
  std::vector<double> members{};
  std::vector<std::pair<int64_t, double>> weights{};  ///< By target.
};

struct GivenForest {
  std::vector<Given> nodes;
  std::vector<size_t> roots;
};

void expect_count(size_t count, size_t expected, std::string_view name) {
  if (count != expected) {
    fail(ErrorCode::InvalidModel, "{} has {} entries, but needs {}", name, count, expected);
  }
}

class Reader {
 public:
  explicit Reader(const AttributeFinder& find) : find_(find) {}

  /// TreeEnsembleClassifier and TreeEnsembleRegressor. `prefix` is that of the leaves' attributes.
  GivenForest by_ids(const std::string& prefix) const {
    const auto& modes =
        attribute_value<std::vector<std::string>>(find_("nodes_modes"), "nodes_modes");
    const size_t count = modes.size();
    GivenForest forest{branches(count, reals({"nodes_values_as_tensor", "nodes_values"}))};
    const std::vector<int64_t> trees = ints("nodes_treeids", count);
    const std::vector<int64_t> ids = ints("nodes_nodeids", count);
    std::map<std::pair<int64_t, int64_t>, size_t> positions;
    for (size_t at = 0; at < count; ++at) {
      const auto* mode = std::ranges::find(kModes, modes[at]);
      if (mode == std::end(kModes) || *mode == "BRANCH_MEMBER") {
        fail(ErrorCode::InvalidModel, "{} is not a known mode of a node", quote(modes[at]));
      }
      forest.nodes[at].mode = static_cast<Mode>(mode - kModes);
      if (!positions.emplace(std::pair(trees[at], ids[at]), at).second) {
        fail(ErrorCode::InvalidModel, "tree {} has the node {} twice", trees[at], ids[at]);
      }
      if (at == 0 || trees[at] != trees[at - 1]) forest.roots.push_back(at);
    }
    const auto position = [&](int64_t tree, int64_t id) {
      const auto found = positions.find({tree, id});
      if (found == positions.end())
        fail(ErrorCode::InvalidModel, "tree {} has no node {}", tree, id);
      return found->second;
    };
    const std::vector<int64_t> if_true = ints("nodes_truenodeids", count);
    const std::vector<int64_t> if_false = ints("nodes_falsenodeids", count);
    for (size_t at = 0; at < count; ++at) {
      if (forest.nodes[at].mode == Mode::Leaf) continue;
      forest.nodes[at].children = {position(trees[at], if_true[at]),
                                   position(trees[at], if_false[at])};
    }
    const std::vector<double> weights = reals({prefix + "_weights_as_tensor", prefix + "_weights"});
    const std::vector<int64_t> leaf_trees = ints(prefix + "_treeids", weights.size());
    const std::vector<int64_t> leaves = ints(prefix + "_nodeids", weights.size());
    const std::vector<int64_t> targets = ints(prefix + "_ids", weights.size());
    for (size_t at = 0; at < weights.size(); ++at) {
      forest.nodes[position(leaf_trees[at], leaves[at])].weights.emplace_back(targets[at],
                                                                              weights[at]);
    }
    return forest;
  }

  /// TreeEnsemble.
  GivenForest by_positions() const {
    const std::vector<int64_t> modes = ints("nodes_modes");
    const size_t count = modes.size();
    GivenForest forest{branches(count, reals({"nodes_splits"}))};
    const std::vector<double> weights = reals({"leaf_weights"});
    const std::vector<int64_t> targets = ints("leaf_targetids", weights.size());
    for (size_t at = 0; at < weights.size(); ++at) {
      forest.nodes.push_back({.weights = {{targets[at], weights[at]}}});
    }
    const auto position = [&](int64_t index, bool is_leaf) {
      if (index < 0 || std::cmp_greater_equal(index, is_leaf ? weights.size() : count)) {
        fail(ErrorCode::InvalidModel, "it has no {} {}", is_leaf ? "leaf" : "node", index);
      }
      return static_cast<size_t>(index) + (is_leaf ? count : 0);
    };
    for (const size_t side : {0, 1}) {
      const std::string name = side == 0 ? "nodes_true" : "nodes_false";
      const std::vector<int64_t> ids = ints(name + "nodeids", count);
      const std::vector<int64_t> is_leaf = ints(name + "leafs", count);
      for (size_t at = 0; at < count; ++at) {
        forest.nodes[at].children[side] = position(ids[at], is_leaf[at] != 0);
      }
    }
    const std::vector<double> members = reals({"membership_values"});
    size_t next = 0;
    for (size_t at = 0; at < count; ++at) {
      if (modes[at] < 0 || modes[at] >= static_cast<int64_t>(Mode::Leaf)) {
        fail(ErrorCode::InvalidModel, "{} is not a known mode of a node", modes[at]);
      }
      Given& node = forest.nodes[at];
      node.mode = static_cast<Mode>(modes[at]);
      if (node.mode != Mode::Member) continue;
      if (next >= members.size())
        fail(ErrorCode::InvalidModel, "membership_values has too few sets");
      for (; next < members.size() && !std::isnan(members[next]); ++next) {
        node.members.push_back(members[next]);
      }
      ++next;
    }
    for (const int64_t root : ints("tree_roots")) forest.roots.push_back(position(root, false));
    return forest;
  }

 private:
  std::vector<int64_t> ints(std::string_view name, std::optional<size_t> count = {}) const {
    const std::optional<Tensor> list = listed(find_, {name});
    if (list && !is_integer(list->dtype()))
      fail(ErrorCode::InvalidModel, "{} must hold integers", name);
    std::vector<int64_t> values = list ? to_ints(*list) : std::vector<int64_t>();
    expect_count(values.size(), count.value_or(values.size()), name);
    return values;
  }

  std::vector<double> reals(std::initializer_list<std::string_view> names) const {
    const std::optional<Tensor> list = listed(find_, names);
    if (list && !is_float(list->dtype())) {
      fail(ErrorCode::InvalidModel, "{} must hold floats", *std::rbegin(names));
    }
    return list ? to_doubles(*list) : std::vector<double>();
  }

  std::vector<Given> branches(size_t count, const std::vector<double>& thresholds) const {
    expect_count(thresholds.size(), count, "the list of thresholds");
    const std::vector<int64_t> features = ints("nodes_featureids", count);
    const std::vector<int64_t> missing = ints("nodes_missing_value_tracks_true");
    std::vector<Given> nodes(count);
    for (size_t at = 0; at < count; ++at) {
      nodes[at] = {.feature = features[at],
                   .threshold = thresholds[at],
                   .missing_is_true = at < missing.size() && missing[at] != 0};
    }
    return nodes;
  }

  const AttributeFinder& find_;
};

/// Adds the trees to a forest, children before their parents.
class Builder {
 public:
  Builder(const std::vector<Given>& given, Forest& forest) : given_(given), forest_(forest) {}

  void add_tree(size_t root) {
    const std::vector<size_t> order = children_first(root);
    int64_t first = forest_.targets;
    int64_t end = 0;
    for (const size_t at : order) {
      if (given_[at].mode != Mode::Leaf) continue;
      for (const auto& [target, weight] : given_[at].weights) {
        if (target < 0 || target >= forest_.targets) {
          fail(ErrorCode::InvalidModel, "a leaf is for target {}, of {}", target, forest_.targets);
        }
        first = std::min(first, target);
        end = std::max(end, target + 1);
      }
    }
    first = std::min(first, end);
    for (const size_t at : order) {
      made_[at] = given_[at].mode == Mode::Leaf ? add_leaf(given_[at], first, end - first)
                                                : add_branch(given_[at]);
    }
    forest_.trees.push_back({made_[root], depths_[made_[root]], static_cast<int32_t>(first),
                             static_cast<int32_t>(end - first)});
    for (const size_t at : order) marks_[at] = Mark::New;
  }

 private:
  enum class Mark : char { New, Open, Done };

  std::vector<size_t> children_first(size_t root) {
    std::vector<size_t> order;
    for (std::vector<size_t> stack{root}; !stack.empty();) {
      const size_t at = stack.back();
      if (marks_[at] != Mark::New) {
        if (std::exchange(marks_[at], Mark::Done) == Mark::Open) order.push_back(at);
        stack.pop_back();
        continue;
      }
      marks_[at] = Mark::Open;
      if (given_[at].mode == Mode::Leaf) continue;
      for (const size_t child : given_[at].children) {
        if (marks_[child] == Mark::Open)
          fail(ErrorCode::InvalidModel, "one of its trees has a cycle");
        stack.push_back(child);
      }
    }
    return order;
  }

  int32_t add(const Forest::Node& node, int32_t depth) {
    if (std::ssize(forest_.nodes) + std::ssize(forest_.weights) > kMostEntries) {
      fail(ErrorCode::NotImplemented, "its trees have over {} nodes and weights", kMostEntries);
    }
    forest_.nodes.push_back(node);
    depths_.push_back(depth);
    return static_cast<int32_t>(depths_.size() - 1);
  }

  int32_t add_leaf(const Given& leaf, int64_t first_target, int64_t targets) {
    const size_t start = forest_.weights.size();
    forest_.weights.resize(start + targets, forest_.identity);
    for (const auto& [target, weight] : leaf.weights) {
      double& sum = forest_.weights[start + (target - first_target)];
      sum = forest_.aggregate == Forest::Aggregate::Min   ? std::min(sum, weight)
            : forest_.aggregate == Forest::Aggregate::Max ? std::max(sum, weight)
                                                          : sum + weight;
    }
    const auto self = static_cast<int32_t>(forest_.nodes.size());
    return add({.children = {self, self}, .weights = static_cast<int32_t>(start)}, 0);
  }

  /// Where a branch leads, and whether a NaN passes its tests.
  struct Test {
    int64_t feature;
    int32_t yes;
    int32_t no;
    bool nan_passes;
  };

  int32_t at_most(double threshold, const Test& test) {
    const auto column = static_cast<int32_t>(2 * test.feature + (test.nan_passes ? 1 : 0));
    return add({threshold, column, {test.yes, test.no}},
               1 + std::max(depths_[test.yes], depths_[test.no]));
  }

  /// A test that only a NaN may pass.
  int32_t never(const Test& test) {
    return test.nan_passes ? at_most(kInfinity, {test.feature, test.no, test.yes, false}) : test.no;
  }

  int32_t below(double threshold, const Test& test) {
    return threshold == -kInfinity ? never(test)
                                   : at_most(std::nextafter(threshold, -kInfinity), test);
  }

  /// A binary search of sorted members. A NaN is none of them.
  int32_t among(std::span<const double> members, const Test& test) {
    if (members.empty()) return test.no;
    const size_t middle = members.size() / 2;
    const int32_t lower = among(members.first(middle), test);
    const int32_t upper = among(members.subspan(middle + 1), test);
    return at_most(members[middle],
                   {test.feature, below(members[middle], {test.feature, lower, test.yes, false}),
                    upper, false});
  }

  int32_t add_branch(const Given& node) {
    if (node.feature < 0 || node.feature >= kMostEntries) {
      fail(ErrorCode::InvalidModel, "a node tests the feature {}", node.feature);
    }
    forest_.features = std::max(forest_.features, node.feature + 1);
    const Test test{node.feature, made_[node.children[0]], made_[node.children[1]],
                    node.missing_is_true};
    const Test opposite{test.feature, test.no, test.yes, !test.nan_passes};
    if (std::isnan(node.threshold) && node.mode != Mode::Member) {
      return node.mode == Mode::Neq ? test.yes : never(test);
    }
    switch (node.mode) {
      case Mode::Leq: return at_most(node.threshold, test);
      case Mode::Lt: return below(node.threshold, test);
      case Mode::Gte: return below(node.threshold, opposite);
      case Mode::Gt: return at_most(node.threshold, opposite);
      case Mode::Neq: return among({&node.threshold, 1}, opposite);
      default: break;
    }
    std::vector<double> members =
        node.mode == Mode::Eq ? std::vector{node.threshold} : node.members;
    std::ranges::sort(members);
    return never({test.feature, test.yes, among(members, test), test.nan_passes});
  }

  const std::vector<Given>& given_;
  Forest& forest_;
  std::vector<Mark> marks_ = std::vector<Mark>(given_.size());
  std::vector<int32_t> made_ = std::vector<int32_t>(given_.size());
  std::vector<int32_t> depths_;
};

Forest::Aggregate read_aggregate(const Attribute* given) {
  if (given == nullptr) return Forest::Aggregate::Sum;
  constexpr std::string_view kNames[] = {"AVERAGE", "SUM", "MIN", "MAX"};
  const auto* name = std::get_if<std::string>(&given->value);
  const int64_t number = name != nullptr ? std::ranges::find(kNames, *name) - kNames
                                         : attribute_value<int64_t>(given, given->name);
  if (number < 0 || number >= std::ssize(kNames)) {
    fail(ErrorCode::InvalidModel, "aggregate_function must be AVERAGE, SUM, MIN or MAX");
  }
  return static_cast<Forest::Aggregate>(number);
}

template <class T>
std::optional<Tensor> list_as_tensor(const Attribute& attribute) {
  const auto* list = std::get_if<std::vector<T>>(&attribute.value);
  if (list == nullptr) return std::nullopt;
  const Tensor tensor(dtype_of<T>(), {std::ssize(*list)});
  std::ranges::copy(*list, tensor.values<T>().begin());
  return tensor;
}

}  // namespace

std::optional<Tensor> listed(const AttributeFinder& find,
                             std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const Attribute* attribute = find(name);
    if (attribute == nullptr) continue;
    std::optional<Tensor> list = list_as_tensor<int64_t>(*attribute);
    if (!list) list = list_as_tensor<float>(*attribute);
    if (!list) list = list_as_tensor<std::string>(*attribute);
    if (!list) list = attribute_value<Tensor>(attribute, name);
    if (list->size() > 0) return list->reshaped({list->size()});
  }
  return std::nullopt;
}

Forest::Forest(std::string_view op_type, const AttributeFinder& find)
    : aggregate(read_aggregate(find("aggregate_function"))) {
  const bool is_classifier = op_type == "TreeEnsembleClassifier";
  if (is_classifier) {
    targets = listed(find, {"classlabels_strings", "classlabels_int64s"}).value_or(Tensor()).size();
  } else {
    targets = attribute_value<int64_t>(find("n_targets"), "n_targets");
  }
  if (targets < 1 || targets > kMostEntries) {
    fail(ErrorCode::InvalidModel, "it has {} {}", targets, is_classifier ? "classes" : "targets");
  }
  identity = aggregate == Aggregate::Min ? kInfinity : aggregate == Aggregate::Max ? -kInfinity : 0;
  const Reader reader(find);
  const GivenForest given = op_type == "TreeEnsemble"
                                ? reader.by_positions()
                                : reader.by_ids(is_classifier ? "class" : "target");
  if (given.roots.empty()) fail(ErrorCode::InvalidModel, "it has no tree");
  Builder builder(given.nodes, *this);
  for (const size_t root : given.roots) builder.add_tree(root);
}

float Forest::narrow(double threshold) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  if (std::isinf(threshold)) return static_cast<float>(threshold);
  const auto nearest = static_cast<float>(std::clamp<double>(threshold, -kLargest, kLargest));
  return nearest > threshold ? std::nextafter(nearest, -std::numeric_limits<float>::infinity())
                             : nearest;
}

}  // namespace subito::onnx
