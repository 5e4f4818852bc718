#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <utility>

namespace subito {

/// A map that holds at most `capacity` entries, and drops the one used longest ago. Not
/// thread-safe.
template <class Key, class Mapped>
class Lru {
 public:
  explicit Lru(size_t capacity) : capacity_(capacity) {}

  /// Counts as a use. The pointer is valid until the entry is dropped.
  Mapped* find(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->second;
  }

  /// `key` is not in the map.
  Mapped& insert(Key key, Mapped value) {
    if (entries_.size() == capacity_) {
      index_.erase(entries_.back().first);
      entries_.pop_back();
    }
    entries_.emplace_front(key, std::move(value));
    index_.emplace(std::move(key), entries_.begin());
    return entries_.front().second;
  }

  /// The entry used last, if there is one.
  const Mapped* newest() const { return entries_.empty() ? nullptr : &entries_.front().second; }

  /// Drops all but the entry used last, and returns how many that was.
  size_t keep_newest() {
    const size_t before = entries_.size();
    for (; entries_.size() > 1; entries_.pop_back()) index_.erase(entries_.back().first);
    return before - entries_.size();
  }

  void clear() {
    index_.clear();
    entries_.clear();
  }

 private:
  using Entries = std::list<std::pair<Key, Mapped>>;
  size_t capacity_;
  Entries entries_;
  std::map<Key, typename Entries::iterator> index_;
};

}  // namespace subito
