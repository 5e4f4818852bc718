#include <algorithm>
#include <map>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/text.h"
#include "flow/host_node.h"
#include "flow/operators.h"

namespace subito::flow {
namespace {

struct Settings {
  explicit Settings(const onnx::Node& node)
      : mode(node.attribute<std::string>("mode")),
        shortest(node.attribute<int64_t>("min_gram_length")),
        longest(node.attribute<int64_t>("max_gram_length")),
        max_skip(node.attribute<int64_t>("max_skip_count")),
        starts(node.attribute<std::vector<int64_t>>("ngram_counts")),
        columns(node.attribute<std::vector<int64_t>>("ngram_indexes")),
        weights(node.attribute("weights", std::vector<float>(columns.size(), 1))) {
    if (mode != "TF" && mode != "IDF" && mode != "TFIDF") {
      fail(ErrorCode::InvalidModel, "mode is {}, but must be TF, IDF or TFIDF",
           subito::quoted(mode));
    }
    if (shortest < 1 || longest < shortest || max_skip < 0) {
      fail(ErrorCode::InvalidModel, "the n-gram lengths or the skip count are out of range");
    }
    if (columns.empty() || std::ranges::min(columns) < 0 || weights.size() != columns.size()) {
      fail(ErrorCode::InvalidModel, "ngram_indexes must hold a position for each of the weights");
    }
  }

  std::string mode;
  int64_t shortest;
  int64_t longest;
  int64_t max_skip;
  std::vector<int64_t> starts;
  std::vector<int64_t> columns;
  std::vector<float> weights;
};

/// Counts the n-grams of a pool, whose tokens are integers or strings.
template <class Token>
class Vectorizer {
 public:
  Vectorizer(const Settings& settings, std::span<const Token> pool) : settings_(settings) {
    size_t count = 0;
    const int64_t lengths = std::ssize(settings.starts);
    for (int64_t length = 1; length <= lengths; ++length) {
      const int64_t start = settings.starts[length - 1];
      const int64_t end = length < lengths ? settings.starts[length] : std::ssize(pool);
      if (start < 0 || end < start || end > std::ssize(pool) || (end - start) % length != 0) {
        fail(ErrorCode::InvalidModel, "ngram_counts does not divide the pool into n-grams");
      }
      for (auto at = pool.begin() + start; at != pool.begin() + end; at += length) {
        grams_.emplace(std::vector(at, at + length), count++);
      }
    }
    if (count > settings.columns.size()) {
      fail(ErrorCode::InvalidModel, "the pool has {} n-grams, but ngram_indexes has {}", count,
           settings.columns.size());
    }
  }

  /// Adds to a row of zeros.
  void vectorize(std::span<const Token> tokens, std::span<float> row) const {
    for (const auto& [gram, count] : count_grams(tokens)) {
      const float frequency = settings_.mode == "IDF" ? 1 : static_cast<float>(count);
      row[settings_.columns[gram]] +=
          frequency * (settings_.mode == "TF" ? 1 : settings_.weights[gram]);
    }
  }

 private:
  std::map<size_t, int64_t> count_grams(std::span<const Token> tokens) const {
    std::map<size_t, int64_t> counts;
    const int64_t size = std::ssize(tokens);
    const int64_t longest = std::min(settings_.longest, std::ssize(settings_.starts));
    for (int64_t skip = 0; skip <= std::min(settings_.max_skip, size); ++skip) {
      // A single token is the same n-gram under every skip, and counts once.
      const int64_t shortest = std::max<int64_t>(settings_.shortest, skip == 0 ? 1 : 2);
      for (int64_t first = 0; first < size; ++first) {
        std::vector<Token> gram;
        for (int64_t at = first; at < size && std::ssize(gram) < longest; at += skip + 1) {
          gram.push_back(tokens[at]);
          const auto found = grams_.find(gram);
          if (found != grams_.end() && std::ssize(gram) >= shortest) ++counts[found->second];
        }
      }
    }
    return counts;
  }

  const Settings& settings_;
  std::map<std::vector<Token>, size_t> grams_;
};

template <class Token>
void vectorize_rows(const Settings& settings, std::span<const Token> pool,
                    std::span<const Token> tokens, const Tensor& result) {
  const Vectorizer<Token> vectorizer(settings, pool);
  const auto width = static_cast<size_t>(result.shape().back());
  const size_t rows = result.size() / width;
  for (size_t row = 0; row < rows; ++row) {
    const size_t length = tokens.size() / rows;
    vectorizer.vectorize(tokens.subspan(row * length, length),
                         result.values<float>().subspan(row * width, width));
  }
}

}  // namespace

void tf_idf_vectorizer(HostNode& node) {
  const Settings settings(node.node());
  const Tensor& input = node.read(0);
  std::vector<int64_t> shape = input.shape();
  if (shape.size() != 1 && shape.size() != 2) {
    fail(ErrorCode::InvalidArgument, "the input has shape {}, but must be [C] or [N,C]",
         to_string(shape));
  }
  shape.back() = checked_add(std::ranges::max(settings.columns), 1);
  const Tensor result(DType::Float32, std::move(shape));
  std::ranges::fill(result.values<float>(), 0.0F);
  if (input.dtype() == DType::String) {
    vectorize_rows<std::string>(settings,
                                node.node().attribute<std::vector<std::string>>("pool_strings"),
                                input.values<std::string>(), result);
  } else {
    vectorize_rows<int64_t>(settings, node.node().attribute<std::vector<int64_t>>("pool_int64s"),
                            to_ints(input), result);
  }
  node.set(0, {result, Held::Kind::Data, 1U << (result.shape().size() - 1)});
}

}  // namespace subito::flow
