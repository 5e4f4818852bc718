#include "suggestion.h"

#include <algorithm>
#include <vector>

namespace subito::cli {
namespace {

/// The Damerau-Levenshtein distance, in which a swap of neighbours is one edit.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector distances(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& best = distances[i][j] = std::max(i, j);
      if (i == 0 || j == 0) continue;
      best = std::min({distances[i - 1][j] + 1, distances[i][j - 1] + 1,
                       distances[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        best = std::min(best, distances[i - 2][j - 2] + 1);
      }
    }
  }
  return distances.back().back();
}

}  // namespace

std::optional<std::string> nearest_word(std::string_view typed,
                                        std::span<const std::string> known) {
  std::optional<std::string> nearest;
  size_t least = typed.size() > 4 ? 3 : 2;
  for (const std::string& word : known) {
    const size_t distance = typed.starts_with(word)
                                ? std::min<size_t>(typed.size() - word.size(), 2)
                                : edit_distance(typed, word);
    if (distance >= least) continue;
    least = distance;
    nearest = word;
  }
  return nearest;
}

}  // namespace subito::cli
