#pragma once

#include <memory>
#include <vector>

#include "cuda/exec/program.h"

namespace subito::cuda {

/// What one stream needs to run programs, besides their weights and their inputs and outputs.
class Workspace {
 public:
  Workspace(const Budget& budget, CUstream stream);

  /// A program's buffers at one set of sizes.
  struct Placement {
    std::vector<uint64_t> addresses;  ///< By buffer. Inputs and outputs are left to the caller.
    size_t bytes = 0;                 ///< How much of the arena its temporaries take.
    /// The bases of the arena and of the libraries' scratch, when it last followed them.
    uint64_t arena = 0;
    uint64_t library_scratch = 0;
    std::vector<std::unique_ptr<DeviceMemory>> isolated{};
  };
  /// It must `follow` before it is used. `room` is as in `MemoryPlan::evaluate`.
  Placement place(const CudaProgram& program, Symbols symbols,
                  std::span<const int64_t> room = {}) const;
  /// Moves the temporaries to where the arena now is. Returns whether anything had moved.
  bool follow(const CudaProgram& program, Placement& placement) const;
  Bindings bindings(const Placement& placement, Symbols symbols) const;

  /// Makes room for what a library needs to run its step, if one does.
  void prepare(const Selection& selection);

  Arena& arena() { return arena_; }
  void pin() {
    arena_.pin();
    library_scratch_.pin();
  }
  /// What was prepared must be prepared again.
  void release_scratch() { library_scratch_.release(); }
  /// After a synchronisation: what a kernel reported since the last call, or null.
  const char* take_failure();

 private:
  Budget budget_;
  Arena arena_;
  Arena library_scratch_;
  DeviceMemory arrivals_;
  /// In host memory, so that finding no failure costs no copy.
  PinnedMemory error_word_;
};

}  // namespace subito::cuda
