#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/os/mutex.h"
#include "engine/plan/variant.h"

namespace subito::engine {

using VariantPtr = std::shared_ptr<const Variant>;

/// The variants of a block, by the position at which they begin. Any thread may use it.
class VariantCache {
 public:
  /// At one position. Past it, the variant used longest ago is dropped.
  static constexpr size_t kMaxVariants = 32;

  using Fits = std::function<bool(const Variant&)>;
  using Build = std::function<VariantPtr(std::span<const VariantPtr> earlier)>;

  /// One thread at a time builds for a position. Meanwhile the others can use what it has.
  VariantPtr find_or_build(Position position, const Fits& fits, const Build& build);
  /// Drops all but the variant used last at each position. Returns whether there were any.
  bool drop_idle();

 private:
  struct Entry {
    Mutex building;
    std::vector<VariantPtr> variants;  ///< The one used last comes first.
  };

  Entry& entry_at(Position position);
  std::vector<VariantPtr> snapshot(const Entry& entry);
  VariantPtr put_first(Entry& entry, VariantPtr variant);

  Mutex mutex_;
  std::map<Position, Entry> entries_;
};

}  // namespace subito::engine
