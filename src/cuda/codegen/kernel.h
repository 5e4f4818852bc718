// How a step runs on the GPU: its source texts and its launches. Everything in this folder is a
// pure function of the schedule and a `GpuInfo`, so it is tested without a GPU.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cuda/kernels/problems.h"
#include "ir/schedule.h"

namespace subito::cuda {

using Symbols = std::span<const int64_t>;

/// What a launch may do so that operands come from L2.
struct CacheHints {
  bool runs_backward = false;
  /// A later step's weights, to be brought into L2.
  uint64_t prefetched = 0;
  int64_t prefetched_bytes = 0;
};

/// What a launch depends on besides its kernel.
struct Bindings {
  Symbols symbols;
  std::span<const uint64_t> addresses;  ///< By buffer. Each is aligned to 16 bytes.
  uint64_t error_word = 0;              ///< Where a kernel leaves the address of a message.
  uint64_t arrivals = 0;                ///< `kArrivalCounters` 32-bit zeros.
  uint64_t library_scratch = 0;         ///< For a step that a library runs.
  bool are_placeholders = false;        ///< Whether the inputs are noise, which gives no lengths.
  bool is_alone = false;  ///< Whether the step is timed by itself, and so prefetches nothing.
  CacheHints hints{};     ///< The program sets them for each step.

  int64_t operator()(const ir::Dim& dim) const { return dim.evaluate(symbols); }
  void* pointer(int buffer, int64_t byte_offset = 0) const {
    return reinterpret_cast<void*>(addresses[buffer] + byte_offset);  // NOLINT(*-no-int-to-ptr)
  }
};

inline constexpr int kArrivalCounters = 1024;

/// One way to run a step. Only the variant takes a compilation.
struct Choice {
  int variant = 0;
  int split_k = 1;  ///< Of a GEMM's inner axis.
  int stages = 0;   ///< Of a GEMM's pipeline, where a launch can choose them.
  bool operator==(const Choice&) const = default;
};

struct Launch {
  int64_t blocks = 0;        ///< With none, there is nothing to do.
  int split_k = 1;           ///< The grid's depth.
  bool clustered = false;    ///< Whether a block's splits are a cluster.
  bool paired = false;       ///< Whether each two blocks are one.
  bool cooperative = false;  ///< Whether all blocks must run at once.
  int width = 0;
  int height = 1;
  int shared_bytes = 0;
  std::vector<uint64_t> problem{};  ///< The first argument, if the kernel is hand-written.
  std::vector<uint64_t> body{};     ///< The argument of generated code.

  template <class Problem>
  void set_problem(const Problem& value) {
    problem.resize((sizeof value + 7) / 8);
    std::memcpy(problem.data(), &value, sizeof value);
  }
};

/// A step's family of kernels. Immutable.
class Kernel {
 public:
  virtual ~Kernel() = default;

  /// The text of a module whose entry point is `run`. Alike steps give the same text.
  virtual std::string source(int variant) const = 0;
  /// The variants that are compiled at load. They serve every shape.
  virtual std::vector<int> generic_variants() const { return {0}; }
  /// Picks among the generic variants by arithmetic.
  virtual Choice choose(Symbols /*symbols*/) const { return {}; }
  /// What is worth timing for these sizes, from all variants.
  virtual std::vector<Choice> candidates(Symbols /*symbols*/) const { return {}; }
  /// The work at these sizes, in a few words. With `source`, it decides which choice is fastest.
  virtual std::string describe(Symbols symbols) const = 0;
  virtual std::string describe(const Choice& /*choice*/) const { return {}; }
  virtual Launch bind(const Choice& choice, const Bindings& bindings) const = 0;

  /// Which of the `CacheHints` it follows.
  virtual bool can_run_backward() const { return false; }
  /// Its own weights are then its second operand.
  virtual bool can_prefetch() const { return false; }
};

/// For a positive value. Zero is treated as one, since a launch that would divide by it is empty.
Divisor divisor(int64_t value);
SmallDivisor small_divisor(int64_t value);

/// Throws if a size that a kernel keeps in 32 bits does not fit.
int checked_int(int64_t value);

/// The device code's name for an element in memory, and for one in a register.
std::string memory_type(DType dtype);
std::string register_name(DType dtype);
/// Such as "Fn::LessEqual".
std::string function_name(ir::Fn fn);
/// An expression that makes the cell.
std::string cell_text(const ir::Cell& cell);

/// A module whose entry point passes a `problem` and an epilogue to `function<Config>` of
/// kernels/`function`.cuh. `definitions` has `Config`, `Body` and `Argument`.
std::string anchor_module(std::string_view function, std::string_view problem,
                          std::string_view definitions, int threads, int resident_blocks);

}  // namespace subito::cuda
