#pragma once

#include <map>
#include <set>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/arena.h"
#include "engine/plan/variant_cache.h"
#include "ir/graph.h"

namespace subito::engine {

/// Thrown when lowering at load needs what only a request can give, such as an input's elements.
struct NeedsRequest {};

/// Which numbers of a request a variant takes to be equal, to each other or to constants.
class Equalities {
 public:
  /// A slot, and one of its axes or, from `kFirstElement` on, one of its elements.
  using Key = std::pair<Slot, int>;
  static constexpr int kFirstElement = 32;
  struct KeyHash {
    size_t operator()(Key key) const {
      return static_cast<size_t>(key.first) + static_cast<size_t>(key.second) * 1'000'003;
    }
  };

  /// These return whether that is news.
  bool unite(Key a, Key b);
  bool fix(Key key) { return fixed_.insert(leader(key)).second; }

  /// The key that stands for all that are equal to this one.
  Key leader(Key key) const;
  bool is_united(Key key) const;
  bool is_fixed(Key key) const { return fixed_.contains(leader(key)); }

 private:
  /// `leader` shortens the paths that it walks.
  mutable std::unordered_map<Key, Key, KeyHash> parents_;
  std::set<Key> fixed_;
};

/// Brings tensors of the frame into a graph, and records how to tell whether another request fits.
class InputBinder {
 public:
  /// What the `earlier` variants of the same position saw to vary is left symbolic.
  InputBinder(Frame& frame, ir::Graph& graph, Equalities equalities,
              std::span<const VariantPtr> earlier);

  /// An input of the graph, or a constant. Strings come in as their `StringTable` numbers.
  ir::Value bind(Slot slot);
  ir::Value bind_seed(const onnx::Node& node);
  const Feed& feed(ir::Value input) const;

  /// Whether the input's elements are integers that `elements` can bind.
  bool holds_integers(ir::Value input) const;
  /// Whether, more than that, they were worked out from sizes and constants.
  bool holds_sizes(ir::Value input) const;
  /// The elements of an input of constant shape, as symbols. A variant is for their signs, unless
  /// each `has_either_sign`.
  std::vector<ir::Dim> elements(ir::Value input, bool has_either_sign = false);
  /// Specialises the variant to the input's contents, and returns them.
  Tensor pin(ir::Value input);

  /// Adds to `equalities` the guards that make a symbol equal to another or to a constant. Lowering
  /// again with those gives simpler sizes. Returns whether there were any.
  bool learn(Equalities& equalities) const;

  const std::vector<Source>& sources() const { return sources_; }

 private:
  using Probes = std::vector<Probe> Source::*;

  struct Symbol {
    Equalities::Key key;
    ir::Dim dim;
  };

  std::vector<ir::Dim> to_dims(const std::vector<Probe>& probes) const;
  Source& source_of(ir::Value input);
  const Tensor& read(Slot slot);
  bool stays_constant(Slot slot) const;
  std::vector<Probe> probe(Slot slot, Probes which, std::span<const int64_t> numbers,
                           uint64_t fixed_hints, bool has_either_sign = false);
  bool was_always(Slot slot, Probes which, size_t count, size_t index, int64_t number) const;
  int symbol_for(Equalities::Key key, int64_t example);

  Frame& frame_;
  ir::Graph& graph_;
  Equalities equalities_;
  std::multimap<Slot, const Source*> earlier_;
  std::vector<Source> sources_;
  ArenaMap<Slot, size_t> source_indices_;
  std::vector<Feed> feeds_;  ///< By input of the graph.
  ArenaMap<Equalities::Key, int, Equalities::KeyHash> symbol_indices_;
  ArenaMap<int, Symbol> symbols_;  ///< By index. Those that have a definition are missing.
};

}  // namespace subito::engine
