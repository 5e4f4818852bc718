// The weights that programs hold, as their back ends have packed them. A process holds each once,
// for all the variants, segments and sessions that use it, and frees it with the last of them.
#pragma once

#include <memory>
#include <string>

#include "ir/schedule.h"

namespace subito {

/// Equal for constants that are known to be equal.
std::string identity_of(const ir::Buffer& constant);
/// Computes them if they are deferred.
Tensor contents_of(const ir::Buffer& constant);

/// A key names a device, a constant's identity and a packing. Any thread may call these.
std::shared_ptr<const void> find_weight(const std::string& key);
/// Returns what is now held under the key, which another thread may have put there first.
std::shared_ptr<const void> keep_weight(const std::string& key, std::shared_ptr<const void> weight);

/// The weight under the key, made by `make` if no program holds it.
template <class Weight, class Make>
std::shared_ptr<const Weight> share_weight(const std::string& key, const Make& make) {
  std::shared_ptr<const void> held = find_weight(key);
  return std::static_pointer_cast<const Weight>(held ? held : keep_weight(key, make()));
}

}  // namespace subito
