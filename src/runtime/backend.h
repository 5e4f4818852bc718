#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/byte_support.h"
#include "ir/schedule.h"
#include "runtime/memory_plan.h"
#include "subito/options.h"
#include "subito/request.h"

namespace subito {

class ThreadPool;

/// A session's running totals, which `Session::counters` reports under the same names.
struct Counters {
  using Count = std::atomic<int64_t>;
  Count runs{0};
  Count programs_built{0};    ///< The first variant of each straight-line part of the model.
  Count variants_built{0};    ///< Further ones, because a guarded assumption failed.
  Count kernels_compiled{0};  ///< By NVRTC, on behalf of a load or a request.
  Count kernel_cache_hits{0};
  Count library_plans{0};  ///< Built on behalf of a request.
  Count allocations{0};    ///< Of working memory and GPU tensors, apart from the arena.
  Count arena_growths{0};
  Count kernel_launches{0};
  Count graphs_built{0};
  Count graph_replays{0};
  Count shapes_tuned{0};
  Count tuning_failures{0};      ///< Background tuning that gave up, as for lack of memory.
  Count candidates_rejected{0};  ///< Faster kernels whose results differed from the generic one's.
  Count cudnn_steps{0};          ///< Steps of requests that ran in cuDNN.
  Count cublaslt_steps{0};
  Count host_nodes{0};    ///< ONNX nodes that computed on the host in a GPU session.
  Count readbacks{0};     ///< Waits for a value from the GPU in the middle of a run.
  Count device_bytes{0};  ///< Held on the GPU now.
  Count host_bytes{0};    ///< Working memory held on the host now: arenas and staging buffers.
};

/// A compiled schedule and its weights. It is immutable, and threads share it.
class Program {
 public:
  virtual ~Program() = default;

  /// As the back end runs it. Its constants may have given up their contents.
  virtual const ir::Schedule& schedule() const = 0;
  virtual const MemoryPlan& memory() const = 0;
};

/// A stretch of time that a context's device spent on one thing.
struct Interval {
  enum class Kind { Step, Upload, Download, Copy };
  using Clock = std::chrono::steady_clock;

  Kind kind = Kind::Step;
  std::shared_ptr<const Program> program{};  ///< For a step.
  size_t step = 0;
  std::string kernel{};  ///< For a step, as `Context::describe` gives it.
  size_t bytes = 0;      ///< For the others.
  Clock::time_point start{};
  Clock::duration duration{};
};

/// `rows` runs of `width` bytes, each a pitch after the last, from byte offsets into two tensors.
struct RowCopy {
  size_t width = 0;
  size_t rows = 1;
  size_t from_offset = 0;
  size_t from_pitch = 0;
  size_t to_offset = 0;
  size_t to_pitch = 0;
};

/// One caller's stream, arena and per-shape state. One thread uses it at a time.
///
/// Work is done in the order given, but perhaps later. Tensors may be on the host or on the back
/// end's device. Host tensors are read before a call returns, and written by `synchronize` at the
/// latest. The caller need not keep a tensor alive for work that is pending.
class Context {
 public:
  virtual ~Context() = default;

  /// Uninitialised memory on the back end's device. It may outlive the context and the back end.
  virtual Tensor allocate(DType dtype, std::vector<int64_t> shape) = 0;
  /// The tensors have the schedule's types under `symbols`. Outputs overlap nothing.
  virtual void run(const std::shared_ptr<const Program>& program, std::span<const int64_t> symbols,
                   std::span<const Tensor> inputs, std::span<const Tensor> outputs) = 0;
  virtual void copy(const Tensor& from, const Tensor& to, const RowCopy& rows) = 0;
  /// On a GPU, lets foreign code queue work on the `cudaStream_t`. That work may read `inputs`.
  virtual void enqueue(std::span<const Tensor> /*inputs*/, const std::function<void(void*)>& work) {
    work(nullptr);
  }
  /// Waits for all work, and throws what went wrong in it, such as an index out of range.
  virtual void synchronize() = 0;
  /// Ends a request that does not wait. Work of others can then be ordered after it.
  virtual void detach() {}
  /// Once a stop is requested, `run` throws `Cancelled` as soon as the device allows.
  virtual void cancel_on(std::stop_token /*stop*/) {}
  /// Prepares the fastest way to `run` the program at these sizes, if the device has a choice.
  virtual void tune(const Program& /*program*/, std::span<const int64_t> /*symbols*/,
                    const TuningProgress& /*progress*/, const std::stop_token& /*stop*/) {}

  /// For each step, how `run` would now do it at these sizes, in a few words: a tile, a library.
  /// Empty where there is only one way. No text of the model is in it.
  virtual std::vector<std::string> describe(const Program& program,
                                            std::span<const int64_t> /*symbols*/) {
    return std::vector<std::string>(program.schedule().steps.size());
  }
  /// While this is set, `run` and `copy` are timed, and are slower for it. Their intervals are
  /// appended in order, by `synchronize` at the latest. Synchronize before changing it.
  virtual void record(std::vector<Interval>* intervals) = 0;
  /// Waits for all work, and frees the memory that no tensor has.
  virtual void trim() = 0;
};

/// A device, as one session uses it. Any thread may call it. It outlives its programs and contexts.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Device device() const = 0;
  /// The threads that compute, if the device is the CPU.
  virtual ThreadPool* thread_pool() { return nullptr; }
  /// Whether there is a kernel for this `Attention`. If not, the passes decompose it.
  virtual bool has_attention(DType dtype, int64_t head_size, int64_t value_size) const = 0;
  virtual ir::ByteSupport byte_support() const = 0;
  /// Rewrites that suit this device. They run after the precision is set and before the last
  /// folding of constants.
  virtual void adapt(ir::Graph& /*graph*/) const {}
  virtual std::shared_ptr<const Program> compile(ir::Schedule schedule) = 0;
  virtual std::unique_ptr<Context> make_context() = 0;

  /// Runs `work`, which compiles programs and runs none. Their kernels are then compiled side by
  /// side.
  virtual void compile_together(const std::function<void()>& work) { work(); }
};

/// Makes the back end of the device that the options choose.
using BackendFactory =
    std::function<std::unique_ptr<Backend>(const SessionOptions&, std::shared_ptr<Counters>)>;

}  // namespace subito
