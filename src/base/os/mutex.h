#pragma once

#include <mutex>

namespace subito {

/// A mutex that is never held across a `fork`, which waits until all of them are free. A child has
/// none of its parent's other threads, so nobody there could unlock one.
class Mutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

}  // namespace subito
