#pragma once

#include <cstddef>

namespace subito {

/// Combines the hashes of a value's parts, for tables in memory.
class Hash {
 public:
  explicit Hash(size_t first) : state_(first) {}

  void add(size_t part) { state_ = (state_ ^ part) * 0x9E3779B97F4A7C15U + (state_ >> 29); }
  size_t get() const { return state_; }

 private:
  size_t state_;
};

}  // namespace subito
