// TfIdfVectorizer. From every position and with every skip, a walk goes down a trie of the pool.
#include <algorithm>
#include <bit>
#include <map>
#include <ranges>

#include "base/checked.h"
#include "onnx/ops/families.h"
#include "onnx/ops/layers.h"

namespace subito::onnx {
namespace {

using Numbers = std::vector<int64_t>;

/// The nodes are sorted by parent and then by token, so each one's children lie together.
struct Trie {
  Numbers tokens;
  Numbers grams;        ///< The n-gram that ends at the node, or -1.
  Numbers begins;       ///< Of the node's children.
  Numbers ends;         ///< Of the node's children.
  Numbers widest;       ///< By depth: the most nodes that share a parent.
  int64_t roots = 0;    ///< How many nodes have no parent. They come first.
  int64_t entries = 0;  ///< How many n-grams the pool has.
};

/// `starts[n - 1]` is where the n-grams begin in the pool. Of equal n-grams, the first counts.
Trie make_trie(const Numbers& pool, const Numbers& starts) {
  struct Draft {
    int64_t gram = -1;
    int64_t depth = 0;
    int64_t children = 0;
    int64_t first_child = 0;
  };
  Trie trie;
  std::vector<Draft> drafts(1);
  std::map<std::pair<size_t, int64_t>, size_t> edges;
  const auto descend = [&](size_t parent, int64_t token) {
    const auto [edge, is_new] = edges.try_emplace({parent, token}, drafts.size());
    if (is_new) drafts.push_back({.depth = drafts[parent].depth + 1});
    return edge->second;
  };
  for (int64_t length = 1; length <= std::ssize(starts); ++length) {
    const int64_t start = starts[length - 1];
    const int64_t end = length < std::ssize(starts) ? starts[length] : std::ssize(pool);
    expect(start >= 0 && start <= end && end <= std::ssize(pool) && (end - start) % length == 0,
           "ngram_counts does not divide the pool into n-grams");
    for (int64_t at = start; at < end; ++trie.entries) {
      size_t last = 0;
      for (int64_t taken = 0; taken < length; ++taken) last = descend(last, pool[at++]);
      if (drafts[last].gram < 0) drafts[last].gram = trie.entries;
    }
  }

  for (const auto& [edge, child] : edges) {
    Draft& parent = drafts[edge.first];
    if (parent.children++ == 0) parent.first_child = std::ssize(trie.tokens);
    if (parent.depth == std::ssize(trie.widest)) trie.widest.push_back(0);
    trie.widest[parent.depth] = std::max(trie.widest[parent.depth], parent.children);
    trie.tokens.push_back(edge.second);
  }
  for (const auto& [edge, child] : edges) {
    trie.grams.push_back(drafts[child].gram);
    trie.begins.push_back(drafts[child].first_child);
    trie.ends.push_back(drafts[child].first_child + drafts[child].children);
  }
  trie.roots = drafts[0].children;
  return trie;
}

Value table(ir::Graph& graph, const Numbers& numbers) {
  return constant(graph, make_tensor(DType::Int64, {std::ssize(numbers)}, numbers));
}

/// Gives 0 where the position is outside.
Value look_up(Value vector, Value at) { return take(vector, at, 0, ir::OutOfRange::Skip); }

/// The position of `wanted` in [begin, end) of `sorted`, or -1. No range is longer than `most`.
Value binary_search(Value sorted, Value begin, Value end, int64_t most, Value wanted) {
  Value at = begin;
  for (uint64_t step = std::bit_floor(static_cast<uint64_t>(most - 1)); step > 0; step /= 2) {
    const Value probe = at + step;
    at = select((probe < end) & (look_up(sorted, probe) <= wanted), probe, at);
  }
  return select((at < end) & equal(look_up(sorted, at), wanted), at, -1);
}

/// The same among the roots, at one lookup if their tokens are a vocabulary's small numbers.
std::optional<Value> find_root(const Trie& trie, Value wanted) {
  constexpr int64_t kMostPerRoot = 16;
  const int64_t last = trie.tokens[trie.roots - 1];
  if (trie.tokens[0] < 0 || last >= kMostPerRoot * trie.roots) return std::nullopt;
  Numbers ranks(last + 1);
  for (int64_t root = 0; root < trie.roots; ++root) ranks[trie.tokens[root]] = root + 1;
  return look_up(table(wanted.graph(), ranks), wanted) - 1;
}

/// How often each n-gram of the pool occurs in each row: int32 [N, entries].
Value count_grams(NodeImporter& node, Value rows, const Trie& trie) {
  const auto shortest = node.attribute<int64_t>("min_gram_length");
  const auto longest = node.attribute<int64_t>("max_gram_length");
  const auto max_skip = node.attribute<int64_t>("max_skip_count");
  expect(shortest >= 1 && longest >= shortest && max_skip >= 0,
         "the n-gram lengths or the skip count are out of range");
  ir::Graph& graph = node.graph();
  const Dim& width = rows.dim(1);
  const Value tokens = table(graph, trie.tokens);
  const Value grams = table(graph, trie.grams);
  const Value begins = table(graph, trie.begins);
  const Value ends = table(graph, trie.ends);

  // The walks are [N, skips, C]. A single token is the same n-gram under every skip and counts
  // once, so the skips come in with the second token.
  const Value strides = count_along(graph, min(max_skip, width) + 1, 0, 2) + 1;
  Value positions = count_along(graph, width, 1, 2);
  Value begin = scalar(graph, DType::Int64, 0);
  Value end = integer_scalar(graph, DType::Int64, trie.roots);
  Value counts = full(graph, DType::Int32, {rows.dim(0), trie.entries}, 0);
  for (int64_t length = 1; length <= std::min(longest, std::ssize(trie.widest)); ++length) {
    const Value next = take(rows, positions, 1, ir::OutOfRange::Skip);
    const std::optional<Value> root = length == 1 ? find_root(trie, next) : std::nullopt;
    const Value found =
        root ? *root : binary_search(tokens, begin, end, trie.widest[length - 1], next);
    const Value reached = select(positions < width, found, -1);
    if (length >= shortest) {
      counts = scatter(counts, full(graph, DType::Int32, reached.shape(), 1),
                       {select(reached < 0, -1, look_up(grams, reached))},
                       {{0, ir::kIndexed}, ir::OutOfRange::Skip, Fn::Add});
    }
    begin = look_up(begins, reached);
    end = look_up(ends, reached);
    positions = positions + strides;
  }
  return counts;
}

Value weigh(NodeImporter& node, Value counts, size_t columns) {
  enum class Mode { Tf, Idf, TfIdf };
  expect(node.has_attribute("mode"), "it has no mode");
  const Mode mode =
      choice<Mode>(node, "mode", {{"TF", Mode::Tf}, {"IDF", Mode::Idf}, {"TFIDF", Mode::TfIdf}});
  const auto given = node.attribute("weights", std::vector<float>(columns, 1));
  expect(given.size() == columns, "there are {} weights, but ngram_indexes has {} positions",
         given.size(), columns);
  if (mode == Mode::Tf) return cast(counts, DType::Float32);
  const Tensor tensor(DType::Float32, {std::ssize(given)});
  std::ranges::copy(given, tensor.values<float>().begin());
  const Value weights = slice(constant(node.graph(), tensor), 0, 0, counts.dim(1));
  return select(counts > 0, mode == Mode::Idf ? weights : cast(counts, DType::Float32) * weights,
                0);
}

Results tf_idf_vectorizer(NodeImporter& node) {
  const Value x = expect_integer(node.input(0), "the input");
  if (x.rank() != 1 && x.rank() != 2) {
    fail(ErrorCode::InvalidArgument, "the input has shape {}, but must be [C] or [N,C]",
         describe_shape(x));
  }
  const Trie trie =
      make_trie(node.attribute<Numbers>("pool_int64s"), node.attribute<Numbers>("ngram_counts"));
  const auto columns = node.attribute<Numbers>("ngram_indexes");
  expect(!columns.empty() && std::ranges::min(columns) >= 0,
         "ngram_indexes must hold positions, at least one");
  expect(trie.entries <= std::ssize(columns), "the pool has {} n-grams, but ngram_indexes has {}",
         trie.entries, columns.size());

  const Value rows = x.rank() == 1 ? unsqueeze(x, 0) : x;
  const Value values = weigh(node, count_grams(node, rows, trie), columns.size());
  const Shape shape{rows.dim(0), checked_add(std::ranges::max(columns), 1)};
  const bool is_in_order = shape[1] == trie.entries &&
                           std::ranges::equal(columns, std::views::iota(int64_t{0}, trie.entries));
  const Value y = is_in_order ? values
                              : scatter(full(node.graph(), DType::Float32, shape, 0), values,
                                        {slice(table(node.graph(), columns), 0, 0, trie.entries)},
                                        {{0, ir::kIndexed}, ir::OutOfRange::Skip, Fn::Add});
  return x.rank() == 1 ? squeeze(y, 0) : y;
}

constexpr Operator kOperators[] = {{"TfIdfVectorizer", tf_idf_vectorizer}};

}  // namespace

std::span<const Operator> ngram_operators() { return kOperators; }

}  // namespace subito::onnx
