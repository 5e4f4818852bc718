#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "flow/variant.h"

namespace subito::flow {

using VariantPtr = std::shared_ptr<const Variant>;

/// The variants of a block, by the position at which they begin. Any thread may use it.
class Sites {
 public:
  /// At one position. Past it, the variant used longest ago is dropped.
  static constexpr size_t kMaxVariants = 32;

  using Fits = std::function<bool(const Variant&)>;
  using Build = std::function<VariantPtr(std::span<const VariantPtr> earlier)>;

  /// One thread at a time builds for a position. Meanwhile the others can use what it has.
  VariantPtr find_or_build(Position position, const Fits& fits, const Build& build);

 private:
  struct Site {
    Mutex building;
    std::vector<VariantPtr> variants;  ///< The one used last comes first.
  };

  Site& site_at(Position position);
  std::vector<VariantPtr> snapshot(const Site& site);
  VariantPtr put_first(Site& site, VariantPtr variant);

  Mutex mutex_;
  std::map<Position, Site> sites_;
};

}  // namespace subito::flow
