#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include <set>
#include "cuda/codegen/kernel.h"
#include "cuda/driver/gpu_info.h"

namespace subito::cuda {

/// A schedule as kernels. It has more steps and buffers than it came with: copies that bring
/// operands into the layouts that the kernels read, and scratch.
struct KernelPlan {
  using Kernels = std::vector<std::unique_ptr<const Kernel>>;

  /// A kernel's step names all that the kernel touches, for planning memory.
  ir::Schedule schedule;
  Kernels kernels;  ///< One for each step.
  /// What each step does for the sake of L2.
  struct CacheUse {
    bool runs_backward = false;
    std::optional<int> prefetched{};  ///< A buffer.
    int64_t prefetched_bytes = 0;
  };
  std::vector<CacheUse> cache_uses;
  /// Steps that run once, at load. Each reads one constant buffer and fills another, which has no
  /// tensor.
  std::vector<ir::Step> setup_steps;
  Kernels setup_kernels;
  bool has_exact_sizes = false;  ///< Whether each set of symbols is a shape of its own.
};

struct PlanOptions {
  GpuInfo gpu;
  bool use_tf32 = true;
  bool deterministic = false;  ///< Whether scatters apply their updates in order.
  /// Whether a library is to get every step that it accepts. Its plans are for exact sizes.
  bool for_library = false;

  /// For a product whose first operand has this dtype.
  bool uses_tensor_cores(DType dtype, bool exact) const {
    return gpu.has_tensor_cores(dtype) && (dtype != DType::Float32 || (use_tf32 && !exact));
  }
};

KernelPlan plan_kernels(ir::Schedule schedule, const PlanOptions& options);

/// Whether `plan_kernels` takes such an `Attention`.
bool has_attention_kernel(const PlanOptions& options, DType dtype, int64_t head_size,
                          int64_t value_size);

/// What the makers of kernels use to get their operands into shape.
class Planner {
 public:
  /// One axis of a copy, which has `size` elements. Element `i` is the source's `at.offset` plus
  /// `i * stride`, or zero from `present` on.
  struct CopyAxis {
    ir::Dim size;
    ir::Dim stride;
    std::optional<ir::Dim> present{};
  };

  Planner(KernelPlan& plan, const PlanOptions& options, std::span<const ir::Step> steps);

  const PlanOptions& options() const { return options_; }
  const GpuInfo& gpu() const { return options_.gpu; }
  const std::vector<ir::Buffer>& buffers() const { return plan_.schedule.buffers; }
  DType dtype(const ir::Strided& x) const { return buffers()[x.buffer].dtype; }
  bool is_constant(int buffer) const {
    return buffers()[buffer].kind == ir::Buffer::Kind::Constant;
  }
  Symbols examples() const { return plan_.schedule.examples; }

  int add_scratch(DType dtype, const ir::Dim& elements);
  /// Scratch for weights, at the sizes for which `condition` is 1. Elsewhere that is 0.
  int add_weight_scratch(DType dtype, int64_t elements, const ir::Dim& condition);
  /// Leaves room for at least this many elements, if the buffer is a constant or such scratch.
  /// Those past its own are never used.
  bool extend_weights(int buffer, int64_t elements);
  /// A region over `axes` whose last instruction loads from `source`, to be stored by `add_copy`.
  ir::Region gather(const ir::Strided& source, const std::vector<CopyAxis>& axes) const;
  /// Stores the region's last instruction densely in a new buffer, at load if it can.
  int add_copy(ir::Region region);

  /// Whether `inner` has stride 1, and all else keeps rows on 16-byte boundaries and ascending.
  /// Axes before `first_moving` may also stand still.
  bool has_aligned_rows(const ir::Strided& x, size_t inner, size_t first_moving) const;
  /// `x`, or a copy of it, with such rows along its last axis.
  ir::Strided with_aligned_rows(const ir::Strided& x, size_t first_moving);
  ir::Strided copy_with_aligned_rows(const ir::Strided& x, size_t first_moving);

  /// Ends the planning of a step, whose operands are now those that `kernel` reads and its scratch.
  void add(ir::Step step, std::unique_ptr<const Kernel> kernel);
  /// Plans a step with the kernel for its kind.
  void add(ir::Step step);
  /// The same, for the sizes at which `condition` is 1. Returns the step as it was planned.
  ir::Step add_if(const ir::Dim& condition, ir::Step step);
  /// How many of the steps that the schedule came with read the buffer.
  int readers(int buffer) const { return readers_[buffer]; }

  /// Masks, and what `plan_visible_keys` has made of them.
  std::vector<std::pair<ir::Strided, ir::Strided>> visible_keys;

 private:
  KernelPlan& plan_;
  const PlanOptions& options_;
  std::multimap<int, size_t> setups_of_source_;
  std::set<int> setup_results_;
  std::map<int, ir::Dim> weight_scratch_;  ///< With their conditions.
  std::vector<int> readers_;
};

/// A step's condition: 1 if `size` is more than `limit`, and else 0.
inline ir::Dim exceeds(const ir::Dim& size, int64_t limit) { return min(max(size - limit, 0), 1); }

// These plan several steps together. Each looks at the first of `steps` and those that follow, and
// returns how many it has planned.
/// A product with weights, for few rows and for many, with the norm before it and a twin after it.
size_t plan_weight_matmul(Planner& planner, std::span<const ir::Step> steps);
/// The small steps that lead up to an attention and write its KV cache.
size_t plan_cache_update(Planner& planner, std::span<const ir::Step> steps);
/// A global average, two 1x1 convolutions of it, and the scaling of the channels by their result.
size_t plan_squeeze_excitation(Planner& planner, std::span<const ir::Step> steps);

/// Credits a step with the ONNX nodes of one whose work it does.
void absorb_origins(ir::Step& step, const ir::Step& absorbed);

/// One launch for regions that are independent and fold nothing.
std::unique_ptr<const Kernel> make_side_by_side_kernel(const Planner& planner,
                                                       std::span<const ir::Step> steps);

// One for each kind of step. They may change its operands.
std::unique_ptr<const Kernel> make_region_kernel(const Planner& planner, const ir::Step& step,
                                                 bool bake = true);
std::unique_ptr<const Kernel> make_gemm_kernel(Planner& planner, ir::Step& step);
std::unique_ptr<const Kernel> make_window_kernel(Planner& planner, ir::Step& step);
std::unique_ptr<const Kernel> make_attention_kernel(Planner& planner, ir::Step& step);
std::unique_ptr<const Kernel> make_recurrent_kernel(Planner& planner, ir::Step& step);
std::unique_ptr<const Kernel> make_serial_kernel(Planner& planner, ir::Step& step);

}  // namespace subito::cuda
