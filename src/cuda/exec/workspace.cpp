#include "cuda/exec/workspace.h"

#include <utility>

#include "base/error.h"
#include "cuda/exec/library_step.h"

namespace subito::cuda {

Workspace::Workspace(const Budget& budget, CUstream stream)
    : budget_(budget),
      arena_(budget, stream),
      library_scratch_(budget, stream),
      arrivals_(budget, kArrivalCounters * sizeof(unsigned)),
      error_word_(allocate_pinned(sizeof(const char*))) {
  SUBITO_CUDA(cuMemsetD8Async, arrivals_.address(), 0, arrivals_.size(), stream);
  take_failure();
}

Workspace::Placement Workspace::place(const CudaProgram& program, Symbols symbols,
                                      std::span<const int64_t> room) const {
  const MemoryPlan::Layout layout = program.memory().evaluate(symbols, room);
  Placement placement{program.constant_addresses(), static_cast<size_t>(layout.bytes)};
  for (size_t index = 0; index < placement.addresses.size(); ++index) {
    const ir::Buffer& buffer = program.schedule().buffers[index];
    if (buffer.kind != ir::Buffer::Kind::Temporary) continue;
    placement.addresses[index] = layout.offsets[index];
    if (isolates_buffers()) {
      // Whole words, since an atomic update of a narrow element swaps the word around it.
      const size_t bytes =
          (byte_size(buffer.dtype, {buffer.elements.evaluate(symbols)}) + 3) / 4 * 4;
      placement.isolated.push_back(std::make_unique<DeviceMemory>(budget_, bytes));
      placement.addresses[index] = placement.isolated.back()->address();
    }
  }
  return placement;
}

bool Workspace::follow(const CudaProgram& program, Placement& placement) const {
  const uint64_t distance = arena_.base() - std::exchange(placement.arena, arena_.base());
  for (size_t index = 0; distance != 0 && index < placement.addresses.size(); ++index) {
    if (program.schedule().buffers[index].kind == ir::Buffer::Kind::Temporary &&
        !isolates_buffers()) {
      placement.addresses[index] += distance;
    }
  }
  const uint64_t scratch = library_scratch_.base();
  return std::exchange(placement.library_scratch, scratch) != scratch || distance != 0;
}

Bindings Workspace::bindings(const Placement& placement, Symbols symbols) const {
  return {symbols, placement.addresses, address_of(error_word_.get()), arrivals_.address(),
          library_scratch_.base()};
}

void Workspace::prepare(const Selection& selection) {
  const size_t bytes = selection.library ? selection.library->scratch_bytes() : 0;
  if (bytes == 0) return;
  // If it cannot grow, the steps that were prepared before still need it.
  const size_t before = library_scratch_.size();
  try {
    library_scratch_.reserve(bytes);
  } catch (const Error&) {
    if (before > 0) library_scratch_.reserve(before);
    throw;
  }
}

const char* Workspace::take_failure() {
  return std::exchange(*static_cast<const char**>(error_word_.get()), nullptr);
}

}  // namespace subito::cuda
