// A step's life on the CPU: a `Kernel` is compiled once, bound to each new set of sizes as a
// `Launch`, and run in a `Workspace`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>
#include <vector>

#include "base/checked.h"
#include "base/error.h"
#include "base/thread_pool.h"
#include "ir/schedule.h"

namespace subito::cpu {

using Symbols = std::span<const int64_t>;

inline constexpr int64_t kCacheLine = 64;

/// Hands out the parts of a block of scratch memory, as offsets.
class ScratchLayout {
 public:
  int64_t reserve(int64_t bytes) {
    const int64_t offset = bytes_;
    bytes_ = checked_add(bytes_, checked_add(bytes, kCacheLine - 1) / kCacheLine * kCacheLine);
    return offset;
  }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

/// The memory and the threads of one run.
struct Workspace {
  /// Below this many cycles, sharing a step costs more than it saves.
  static constexpr double kSmallStep = 20'000;

  std::span<std::byte* const> buffers;
  std::byte* shared_scratch = nullptr;
  std::byte* worker_scratch = nullptr;
  int64_t worker_pitch = 0;
  ThreadPool* pool = nullptr;
  std::stop_token stop{};

  void check_stop() const {
    if (stop.stop_requested()) fail(ErrorCode::Cancelled, "the run was cancelled");
  }

  /// Calls `body(task, scratch)` for each task. `cycles` is a rough cost of them all.
  template <class Body>
  void for_each(int64_t tasks, double cycles, const Body& body) const {
    if (cycles < kSmallStep) {
      for (int64_t task = 0; task < tasks; ++task) body(task, worker_scratch);
      return;
    }
    pool->for_each_in_shares(tasks, [&](int64_t task, int worker) {
      check_stop();
      body(task, worker_scratch + worker * worker_pitch);
    });
  }
};

class Launch {
 public:
  virtual ~Launch() = default;
  virtual void run(const Workspace& workspace) const = 0;

  int64_t shared_bytes() const { return shared_.bytes(); }
  int64_t worker_bytes() const { return worker_.bytes(); }

 protected:
  ScratchLayout shared_;  ///< One for the step.
  ScratchLayout worker_;  ///< One for each thread.
};

/// It refers to its step, and its launches refer to it.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// The step has at least one element to write.
  virtual std::unique_ptr<Launch> bind(Symbols symbols, int threads) const = 0;
};

/// The kernel whose launches are `Bound(plan, symbols, threads)`, for the plan that `Bound` names.
template <class Bound>
class KernelOf final : public Kernel {
 public:
  template <class... Arguments>
  explicit KernelOf(Arguments&... arguments) : plan_(arguments...) {}

  std::unique_ptr<Launch> bind(Symbols symbols, int threads) const override {
    return std::make_unique<Bound>(plan_, symbols, threads);
  }

 private:
  typename Bound::Setup plan_;
};

/// An anchor's operand under some symbols. Its offset and pitches are in bytes.
struct Operand {
  Operand(const ir::Strided& strided, DType dtype, Symbols symbols);
  std::byte* data(const Workspace& workspace) const { return workspace.buffers[buffer] + offset; }

  int buffer;
  DType dtype;
  int64_t offset;
  std::vector<int64_t> shape;
  std::vector<int64_t> pitches;
};

class Compilation;

std::unique_ptr<Kernel> compile_region(const ir::Step& step, Compilation& compilation);
std::unique_ptr<Kernel> compile_matmul(const ir::Step& step, Compilation& compilation);
std::unique_ptr<Kernel> compile_quantized_matmul(const ir::Step& step, Compilation& compilation);
std::unique_ptr<Kernel> compile_conv(const ir::Step& step, Compilation& compilation);
/// Null for a convolution that it does not suit.
std::unique_ptr<Kernel> compile_winograd(const ir::Step& step, Compilation& compilation);
std::unique_ptr<Kernel> compile_pool(const ir::Step& step, Compilation& compilation);
std::unique_ptr<Kernel> compile_attention(const ir::Step& step, Compilation& compilation);
std::unique_ptr<Kernel> compile_sort(const ir::Step& step, Compilation& compilation);
std::unique_ptr<Kernel> compile_scan(const ir::Step& step, Compilation& compilation);
std::unique_ptr<Kernel> compile_recurrent(const ir::Step& step, Compilation& compilation);
std::unique_ptr<Kernel> compile_nms(const ir::Step& step, Compilation& compilation);
std::unique_ptr<Kernel> compile_roi_align(const ir::Step& step, Compilation& compilation);
std::unique_ptr<Kernel> compile_fft(const ir::Step& step, Compilation& compilation);

}  // namespace subito::cpu
