#pragma once

#include <functional>
#include <stop_token>
#include <vector>

#include "cuda/exec/submission_gate.h"
#include "cuda/exec/workspace.h"

namespace subito::cuda {

/// Runs a program's steps one at a time, on its own stream and on placeholder inputs, to time and
/// check them. It never sees a caller's buffers. Steps are taken in order, so each reads what those
/// before it really produce.
class Benchmark {
 public:
  Benchmark(const CudaProgram& program, Symbols symbols, const Budget& budget, ModuleCache& modules,
            bool use_tf32);
  ~Benchmark();
  Benchmark(const Benchmark&) = delete;
  Benchmark& operator=(const Benchmark&) = delete;

  /// Comes before all else that is done with a step. It saves the operands that the step
  /// overwrites.
  void begin(size_t step);
  /// With those operands as they were.
  void run(size_t step, const Selection& selection);
  /// The microseconds of one launch among `repeats` in a row, with no request on the GPU. The
  /// first of the alike `steps` is run with the weights of each in turn, so that they come from
  /// where a request finds them, which for most models is not the L2 cache.
  double time(std::span<const size_t> steps, const Selection& selection, int repeats);
  /// The same for a library's call, which no graph holds.
  /// The `baseline`, which takes `baseline_time`, keeps the GPU busy while the calls are queued.
  double time_library(size_t step, const Selection& selection, const Selection& baseline,
                      double baseline_time);
  /// The whole program, with a selection for each step.
  CallGraph graph_of(std::span<const Selection> selections);
  /// The microseconds of a replay that follows another.
  double time(const CallGraph& graph);
  /// Enough for a steady time, and few enough that no request waits long.
  static int repeats_for(double microseconds);
  /// Whether the two write the same values, to the rounding of their dtypes.
  bool agree(size_t step, const Selection& a, const Selection& b);
  /// Whether a NaN at the start of the first operand is seen to reach the result.
  bool passes_nan_on(size_t step, const Selection& selection);

 private:
  KernelCall call(size_t step, const Selection& selection) {
    return call_with_weights_of(step, step, selection, /*is_alone=*/false);
  }
  KernelCall call_with_weights_of(size_t lender, size_t step, const Selection& selection,
                                  bool is_alone);
  /// The microseconds of what `work` queues.
  double elapsed(const std::function<void()>& work);
  /// The same with requests held back, behind a replay of `lead_in`.
  double measure(const CallGraph& lead_in, const std::function<void()>& work);
  size_t bytes_of(int buffer) const;
  void fill_arena(size_t bytes);
  /// Copies the operands that the step overwrites to `saved_`, or back.
  void copy_overwritten(size_t step, bool back);
  /// Clears what the step writes, and runs it.
  void run_afresh(size_t step, const Selection& selection);
  /// A buffer against memory of the same size.
  Comparison compare(int buffer, CUdeviceptr other);

  const CudaProgram& program_;
  Symbols symbols_;
  Budget budget_;
  ModuleCache& modules_;
  bool use_tf32_;
  const Gpu& gpu_;
  SubmissionGate& gate_;
  int64_t submissions_seen_;
  Stream stream_ = make_stream();
  Event start_ = make_event(CU_EVENT_DEFAULT);
  Event end_ = make_event(CU_EVENT_DEFAULT);
  Workspace workspace_;
  Workspace::Placement placement_;
  /// In the arena. Noise is no index, and every thread that looked at the host's word would be
  /// slow.
  size_t unread_word_ = 0;
  Arena reference_{budget_, stream_.get()};  ///< A copy of the results that others must agree with.
  Arena saved_{budget_, stream_.get()};
  DeviceMemory comparison_{budget_, sizeof(Comparison)};
  std::map<DType, std::shared_ptr<const Module>> comparers_;
};

}  // namespace subito::cuda
