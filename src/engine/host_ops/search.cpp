#include "engine/host_ops/search.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "base/error.h"

namespace subito::engine {
namespace {

constexpr float kForbidden = std::numeric_limits<float>::lowest();

/// Forbids the tokens in [first, end) that exist.
void forbid(std::span<float> scores, int64_t first, int64_t end) {
  for (int64_t token = std::max<int64_t>(first, 0);
       token < std::min<int64_t>(end, std::ssize(scores)); ++token) {
    scores[token] = kForbidden;
  }
}

void forbid(std::span<float> scores, int64_t token) {
  if (token >= 0 && token < std::ssize(scores)) scores[token] = kForbidden;
}

float log_sum_exp(std::span<const float> scores) {
  const float largest = std::ranges::max(scores);
  double sum = 0;
  for (const float score : scores) sum += std::exp(score - largest);
  return largest + static_cast<float>(std::log(sum));
}

void apply_mask(std::span<const int64_t> masks, size_t row, size_t rows, std::span<float> scores) {
  if (masks.empty()) return;
  if (masks.size() != rows * scores.size()) {
    fail(ErrorCode::InvalidArgument, "a mask has {} entries, but needs {}", masks.size(),
         rows * scores.size());
  }
  for (size_t token = 0; token < scores.size(); ++token) {
    if (masks[row * scores.size() + token] == 0) scores[token] = kForbidden;
  }
}

/// Timestamps come in pairs and never go back, and one is due when they outweigh any word.
void order_timestamps(const TimestampTokens& special, int64_t end_token, const Tokens& tokens,
                      std::span<float> scores) {
  constexpr int64_t kLatestFirstTimestamp = 50;
  const int64_t first = special.first_timestamp;
  const int64_t count = std::ssize(scores);
  if (first <= 0 || first >= count) {
    fail(ErrorCode::InvalidModel, "beginning_timestamp_token_id is {}, in a vocabulary of {}",
         first, count);
  }
  const auto is_timestamp = [&](int64_t token) { return token >= first; };
  const bool has_begun = std::any_of(tokens.begin(), tokens.end() - 1, is_timestamp);
  for (const int64_t token : special.never) forbid(scores, token);
  if (has_begun) {
    for (const int64_t token : special.only_at_start) forbid(scores, token);
  } else {
    forbid(scores, first + kLatestFirstTimestamp + 1, count);
  }
  const bool is_pair_open =
      is_timestamp(tokens.back()) && has_begun && !is_timestamp(tokens.end()[-2]);
  if (is_pair_open) {
    forbid(scores, 0, end_token);
  } else if (is_timestamp(tokens.back())) {
    forbid(scores, first, count);
  }
  if (const auto last = std::find_if(tokens.rbegin(), tokens.rend(), is_timestamp);
      last != tokens.rend()) {
    forbid(scores, first, *last + (is_pair_open ? 0 : 1));
  }
  if (log_sum_exp(scores.subspan(first)) > std::ranges::max(scores.first(first)))
    forbid(scores, 0, first);
}

}  // namespace

Search::Search(SearchSettings settings, const std::vector<Tokens>& prompts)
    : settings_(std::move(settings)),
      beams_(settings_.beams),
      ended_(prompts.size()),
      is_done_(prompts.size()) {
  // A prompt's beams start alike, so only the first may be continued.
  for (const Tokens& prompt : prompts) {
    for (size_t beam = 0; beam < beams_; ++beam) rows_.push_back({prompt, beam == 0 ? 0 : -1e9F});
  }
}

void Search::constrain(size_t row, std::span<float> scores) const {
  const Tokens& tokens = rows_[row].tokens;
  if (const float penalty = settings_.repetition_penalty; penalty != 1) {
    for (const int64_t token : std::set(tokens.begin(), tokens.end())) {
      if (token < 0 || token >= std::ssize(scores)) continue;
      scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
    }
  }
  if (const int64_t size = settings_.no_repeat_ngram_size; size > 0) {
    for (int64_t start = 0; start + size <= std::ssize(tokens); ++start) {
      if (std::equal(tokens.end() - (size - 1), tokens.end(), tokens.begin() + start)) {
        forbid(scores, tokens[start + size - 1]);
      }
    }
  }
  apply_mask(settings_.vocabulary_mask, 0, 1, scores);
  if (is_first_step_) apply_mask(settings_.first_token_mask, row / beams_, ended_.size(), scores);
  if (std::ssize(tokens) < settings_.min_length) forbid(scores, settings_.end_token);
  if (settings_.temperature != 1) {
    for (float& score : scores) score /= settings_.temperature;
  }
  if (settings_.timestamps)
    order_timestamps(*settings_.timestamps, settings_.end_token, tokens, scores);
}

std::vector<int64_t> Search::advance(std::span<float> logits) {
  const size_t vocabulary = logits.size() / rows_.size();
  if (vocabulary < 2) fail(ErrorCode::InvalidModel, "the vocabulary has {} tokens", vocabulary);
  std::vector<int64_t> parents(rows_.size());
  std::iota(parents.begin(), parents.end(), 0);
  for (size_t row = 0; row < rows_.size(); ++row) {
    const std::span<float> scores = logits.subspan(row * vocabulary, vocabulary);
    if (settings_.is_greedy) {
      constrain(row, scores);
      const int64_t best = std::ranges::max_element(scores) - scores.begin();
      is_done_[row] = is_done_[row] || best == settings_.end_token;
      rows_[row].tokens.push_back(is_done_[row] ? settings_.pad_token : best);
      continue;
    }
    const float total = log_sum_exp(scores);
    for (float& score : scores) score -= total;
    constrain(row, scores);
    // A NaN has no place in an order.
    for (float& score : scores) score = std::isnan(score) ? kForbidden : score + rows_[row].score;
  }
  is_first_step_ = false;
  if (settings_.is_greedy) return parents;
  std::vector<Hypothesis> next = rows_;
  for (size_t prompt = 0; prompt < ended_.size(); ++prompt) {
    const std::span<Hypothesis> own = std::span(next).subspan(prompt * beams_, beams_);
    if (is_done_[prompt]) {
      for (Hypothesis& beam : own) beam.tokens.push_back(settings_.pad_token);
    } else {
      choose_beams(prompt, logits.subspan(prompt * beams_ * vocabulary, beams_ * vocabulary), own,
                   std::span(parents).subspan(prompt * beams_, beams_));
    }
  }
  rows_ = std::move(next);
  return parents;
}

void Search::choose_beams(size_t prompt, std::span<const float> scores, std::span<Hypothesis> next,
                          std::span<int64_t> parents) {
  const size_t vocabulary = scores.size() / beams_;
  // Each beam may end once, so twice as many candidates always leave enough.
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(
      order.begin(), order.begin() + static_cast<ptrdiff_t>(2 * beams_), order.end(),
      [&](size_t a, size_t b) { return scores[a] != scores[b] ? scores[a] > scores[b] : a < b; });
  for (size_t rank = 0, filled = 0; filled < beams_; ++rank) {
    const size_t parent = prompt * beams_ + order[rank] / vocabulary;
    const auto token = static_cast<int64_t>(order[rank] % vocabulary);
    Hypothesis candidate{rows_[parent].tokens, scores[order[rank]]};
    if (token != settings_.end_token) {
      candidate.tokens.push_back(token);
      parents[filled] = static_cast<int64_t>(parent);
      next[filled++] = std::move(candidate);
    } else if (rank < beams_) {
      keep(prompt, std::move(candidate));
    }
  }
  const float best_to_come = per_length(scores[order[0]], rows_[0].tokens.size());
  is_done_[prompt] = ended_[prompt].size() == beams_ &&
                     (settings_.early_stopping || ended_[prompt].back().score >= best_to_come);
}

float Search::per_length(float score, size_t length) const {
  return score / std::pow(static_cast<float>(length), settings_.length_penalty);
}

void Search::keep(size_t prompt, Hypothesis ended) {
  ended.score = per_length(ended.score, ended.tokens.size());
  std::vector<Hypothesis>& best = ended_[prompt];
  const auto worse =
      std::ranges::find_if(best, [&](const Hypothesis& it) { return it.score < ended.score; });
  best.insert(worse, std::move(ended));
  if (best.size() > beams_) best.pop_back();
}

bool Search::is_done() const { return std::ranges::count(is_done_, false) == 0; }

std::vector<std::vector<Search::Hypothesis>> Search::finish() && {
  for (size_t row = 0; row < rows_.size(); ++row) {
    if (settings_.is_greedy || !is_done_[row / beams_]) keep(row / beams_, std::move(rows_[row]));
  }
  return std::move(ended_);
}

}  // namespace subito::engine
