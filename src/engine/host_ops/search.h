// The choice of tokens in BeamSearch and GreedySearch, as ONNX Runtime makes it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace subito::engine {

using Tokens = std::vector<int64_t>;

/// The tokens that Whisper's rules for timestamps speak of. One that is -1 does not exist.
struct TimestampTokens {
  int64_t first_timestamp;
  std::vector<int64_t> never;          ///< Those that may not be generated.
  std::vector<int64_t> only_at_start;  ///< Those that may not follow a timestamp.
};

struct SearchSettings {
  bool is_greedy = false;
  int64_t end_token = 0;
  int64_t pad_token = 0;
  int64_t beams = 1;
  int64_t min_length = 0;
  int64_t no_repeat_ngram_size = 0;
  bool early_stopping = false;
  float length_penalty = 1;
  float repetition_penalty = 1;
  float temperature = 1;
  Tokens vocabulary_mask{};
  Tokens first_token_mask{};  ///< A row for each prompt.
  std::optional<TimestampTokens> timestamps{};
};

/// A row is one beam of one prompt.
class Search {
 public:
  struct Hypothesis {
    Tokens tokens;
    float score = 0;
  };

  Search(SearchSettings settings, const std::vector<Tokens>& prompts);

  /// Adds a token to each row. It turns `logits`, [rows, vocabulary], into the scores that it
  /// chose by. Returns the row that each row now continues.
  std::vector<int64_t> advance(std::span<float> logits);
  bool is_done() const;
  const std::vector<Hypothesis>& rows() const { return rows_; }
  /// For each prompt, its sequences from the best to the worst.
  std::vector<std::vector<Hypothesis>> finish() &&;

 private:
  void constrain(size_t row, std::span<float> scores) const;
  void choose_beams(size_t prompt, std::span<const float> scores, std::span<Hypothesis> next,
                    std::span<int64_t> parents);
  void keep(size_t prompt, Hypothesis ended);
  float per_length(float score, size_t length) const;

  SearchSettings settings_;
  size_t beams_;
  bool is_first_step_ = true;
  std::vector<Hypothesis> rows_;
  // By prompt.
  std::vector<std::vector<Hypothesis>> ended_;
  std::vector<bool> is_done_;
};

}  // namespace subito::engine
