#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "ir/schedule.h"

namespace subito {

/// Places a schedule's temporary buffers in one arena. Which may share memory is decided once, by
/// lifetime; a new shape only evaluates the offsets, in time linear in the number of buffers.
class MemoryPlan {
 public:
  static constexpr int64_t kAlignment = 256;

  struct Layout {
    std::vector<int64_t> offsets;  ///< In bytes, by buffer. Only those of temporaries are set.
    int64_t bytes = 0;
  };

  explicit MemoryPlan(const ir::Schedule& schedule);
  /// `room`, if not empty, has for each buffer the bytes that it gets at least.
  Layout evaluate(std::span<const int64_t> symbols, std::span<const int64_t> room = {}) const;

 private:
  struct Block {
    int buffer;
    ir::Dim bytes;
    std::vector<int> above;  ///< Earlier blocks that this one must start after.
  };
  size_t buffer_count_;
  std::vector<Block> blocks_;
  /// Above the blocks, one after another. The buffers of a reuse slot are never live together.
  std::vector<std::vector<Block>> reuse_slots_;
  /// Buffers that are written in place, each with the one that has a block.
  std::vector<std::pair<int, int>> heirs_;
};

}  // namespace subito
