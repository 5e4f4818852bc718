#include "engine/host_ops/forest_kernel.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/thread_pool.h"

namespace subito::engine {
namespace {

using onnx::Forest;

/// Walks go side by side and without branches, so that each one's loads hide behind the others'.
constexpr int64_t kLanes = 8;
/// These many rows stay in the cache while they go through every tree.
constexpr int64_t kBlockRows = 128;
/// The walks that pay for waking the other threads.
constexpr int64_t kParallelWalks = 2048;

template <class T>
struct Branch {
  T threshold;
  int32_t column;  ///< A leaf tests column 0.
  std::array<int32_t, 2> children;
};

using Lanes = std::array<int32_t, kLanes>;

/// Takes each lane from its node to a leaf. Lane `i` reads the row at `rows + i * pitch`.
template <class T, size_t... Lane>
void descend(const Branch<T>* nodes, const T* rows, int64_t pitch, int32_t depth, Lanes& lanes,
             std::index_sequence<Lane...> /*lanes*/) {
  Lanes at = lanes;
  const auto next = [nodes](int32_t from, const T* row) {
    const Branch<T>& node = nodes[from];
    return node.children[row[node.column] <= node.threshold ? 0 : 1];
  };
  for (; depth > 0; depth -= 2) {
    const Lanes between{next(at[Lane], rows + Lane * pitch)...};
    ((at[Lane] = next(between[Lane], rows + Lane * pitch)), ...);
    if (((at[Lane] ^ between[Lane]) | ...) == 0) break;
  }
  lanes = at;
}

template <class T>
class Walker {
 public:
  explicit Walker(const Forest& forest) : forest_(forest) {
    branches_.reserve(forest.nodes.size());
    for (const Forest::Node& node : forest.nodes) {
      const T threshold = std::is_same_v<T, float> ? Forest::narrow(node.threshold)
                                                   : static_cast<T>(node.threshold);
      branches_.push_back({threshold, node.column, node.children});
      weights_.push_back(node.weights);
    }
  }

  void run(const T* x, int64_t rows, int64_t width, double* scores) const {
    const int64_t pitch = 2 * std::max<int64_t>(forest_.features, 1);
    std::vector<T> columns(rows * pitch);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t feature = 0; feature < forest_.features; ++feature) {
        const T value = x[row * width + feature];
        columns[row * pitch + 2 * feature] = value;
        columns[row * pitch + 2 * feature + 1] =
            std::isnan(value) ? -std::numeric_limits<T>::infinity() : value;
      }
    }
    const int64_t targets = forest_.targets;
    const std::span all(scores, rows * targets);
    std::ranges::fill(all, forest_.identity);
    const int64_t together = rows - rows % kLanes;
    for (const Forest::Tree& tree : forest_.trees) {
      for (int64_t row = 0; row < together; row += kLanes) {
        Lanes lanes;
        lanes.fill(tree.root);
        descend(branches_.data(), &columns[row * pitch], pitch, tree.depth, lanes, kEachLane);
        for (int64_t lane = 0; lane < kLanes; ++lane) {
          add_leaf(tree, lanes[lane], scores + (row + lane) * targets);
        }
      }
    }
    for (int64_t row = together; row < rows; ++row) {
      walk_alone(&columns[row * pitch], scores + row * targets);
    }
    if (forest_.aggregate == Forest::Aggregate::Average) {
      for (double& score : all) score /= static_cast<double>(forest_.trees.size());
    } else if (forest_.aggregate != Forest::Aggregate::Sum) {
      std::ranges::replace(all, forest_.identity, 0.0);
    }
  }

 private:
  static constexpr std::make_index_sequence<kLanes> kEachLane{};

  /// For a row that has no others beside it, the lanes are trees.
  void walk_alone(const T* row, double* scores) const {
    const int64_t count = std::ssize(forest_.trees);
    for (int64_t first = 0; first < count; first += kLanes) {
      Lanes lanes;
      int32_t depth = 0;
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        const Forest::Tree& tree = forest_.trees[std::min(first + lane, count - 1)];
        lanes[lane] = tree.root;
        depth = std::max(depth, tree.depth);
      }
      descend(branches_.data(), row, 0, depth, lanes, kEachLane);
      for (int64_t lane = 0; lane < std::min(kLanes, count - first); ++lane) {
        add_leaf(forest_.trees[first + lane], lanes[lane], scores);
      }
    }
  }

  void add_leaf(const Forest::Tree& tree, int32_t leaf, double* scores) const {
    const double* weights = forest_.weights.data() + weights_[leaf];
    scores += tree.first_target;
    if (forest_.aggregate <= Forest::Aggregate::Sum) {
      for (int32_t at = 0; at < tree.targets; ++at) scores[at] += weights[at];
      return;
    }
    for (int32_t at = 0; at < tree.targets; ++at) {
      scores[at] = forest_.aggregate == Forest::Aggregate::Min ? std::min(scores[at], weights[at])
                                                               : std::max(scores[at], weights[at]);
    }
  }

  const Forest& forest_;
  std::vector<Branch<T>> branches_;
  std::vector<int32_t> weights_;
};

class Ensemble {
 public:
  explicit Ensemble(Forest forest) : forest_(std::move(forest)), floats_(forest_) {}

  void run(HostNode& node) {
    const Tensor x = read_aligned(node, 0);
    if (x.dtype() == DType::String) fail(ErrorCode::InvalidModel, "the input must hold numbers");
    if (x.dtype() == DType::Float32) return run(node, floats_, x);
    if (x.dtype() != DType::Float64) {
      return run(node, floats_, make_tensor(DType::Float32, x.shape(), to_doubles(x)));
    }
    std::call_once(has_doubles_, [&] { doubles_ = std::make_unique<Walker<double>>(forest_); });
    run(node, *doubles_, x);
  }

 private:
  template <class T>
  void run(HostNode& node, const Walker<T>& walker, const Tensor& x) const {
    const std::span<const int64_t> shape = x.shape();
    const int64_t rows = shape.size() < 2 ? 1 : shape[0];
    const int64_t width = checked_product(shape.subspan(shape.size() < 2 ? 0 : 1));
    if (shape.empty() || width < forest_.features) {
      fail(ErrorCode::InvalidArgument, "the input has shape {}, but the trees test {} features",
           to_string(shape), forest_.features);
    }
    const Tensor scores(DType::Float64, {rows, forest_.targets});
    ThreadPool* pool = node.frame().thread_pool();
    const bool is_shared = pool != nullptr && rows * std::ssize(forest_.trees) >= kParallelWalks;
    const int64_t block = std::clamp(
        round_up(ceil_div(rows, is_shared ? pool->threads() : 1), kLanes), kLanes, kBlockRows);
    const auto work = [&](int64_t task, int /*worker*/) {
      const int64_t first = task * block;
      walker.run(x.values<T>().data() + first * width, std::min(block, rows - first), width,
                 scores.values<double>().data() + first * forest_.targets);
    };
    if (is_shared) {
      pool->for_each(ceil_div(rows, block), work);
    } else {
      for (int64_t task = 0; task * block < rows; ++task) work(task, 0);
    }
    constexpr uint32_t kTargetsAreFixed = 0b10;
    node.set(0, {scores, SlotValue::Kind::Data, kTargetsAreFixed});
  }

  const Forest forest_;
  const Walker<float> floats_;
  std::once_flag has_doubles_;
  std::unique_ptr<Walker<double>> doubles_;
};

}  // namespace

HostKernel forest_kernel(Forest forest) {
  return {[ensemble = std::make_shared<Ensemble>(std::move(forest))](HostNode& node) {
            ensemble->run(node);
          },
          "a kernel of the host walks its trees"};
}

}  // namespace subito::engine
