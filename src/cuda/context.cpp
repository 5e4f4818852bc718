#include "cuda/context.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/checked.h"
#include "cuda/driver/nvtx.h"

namespace subito::cuda {
namespace {

constexpr size_t kRememberedShapes = 128;
/// Fewer launches than this are as quick as a graph.
constexpr int64_t kLeastGraphSteps = 3;
/// With this many nodes to update for each run, as with a growing cache, the GPU starts on the
/// first third of the steps meanwhile.
constexpr size_t kManyUpdates = 16;
constexpr int64_t kRunsBeforeTuning = 16;

bool on_host(const Tensor& tensor) { return tensor.device().kind == DeviceKind::Cpu; }

/// Kernels load vectors of 16 bytes. Any other tensor gets a place in the arena, and a copy.
bool is_usable_in_place(const Tensor& tensor) {
  return !on_host(tensor) && tensor.size() > 0 && address_of(tensor.data()) % 16 == 0;
}

size_t slot_bytes(const Tensor& tensor) {
  return round_up(static_cast<int64_t>(tensor.byte_size()), MemoryPlan::kAlignment);
}

/// `Buffer::bytes` builds a polynomial, and this is called for each token.
int64_t bytes_of(const ir::Buffer& buffer, Symbols symbols) {
  return checked_mul(buffer.elements.evaluate(symbols),
                     static_cast<int64_t>(element_size(buffer.dtype)));
}

int64_t count_launches(std::span<const KernelCall> calls) {
  return std::ssize(calls) - std::ranges::count_if(calls, &KernelCall::is_empty);
}

std::string describe_step(const Kernel& kernel, const Selection& selection) {
  if (selection.library) return selection.library->is_cudnn() ? "cuDNN" : "cuBLASLt";
  return kernel.describe(selection.choice);
}

const Tensor& tensor_of(const ir::Buffer& buffer, std::span<const Tensor> inputs,
                        std::span<const Tensor> outputs) {
  return (buffer.kind == ir::Buffer::Kind::Input ? inputs : outputs)[buffer.index];
}

}  // namespace

CudaContext::CudaContext(const Budget& budget, const CudaOptions& options, ModuleCache& modules,
                         Tuner& tuner)
    : budget_(budget),
      gpu_(budget.gpu()),
      options_(options),
      modules_(modules),
      tuner_(tuner),
      gate_(SubmissionGate::on(gpu_)),
      own_stream_(options.stream ? nullptr : make_stream()),
      stream_(options.stream ? static_cast<CUstream>(*options.stream) : own_stream_.get()),
      workspace_(budget, stream_),
      staging_(stream_, budget.counters()),
      pool_(std::make_shared<TensorPool>(budget)),
      states_(kRememberedShapes) {
  workspace_.arena().reserve(0);
  gate_.add(finished_.get());
}

CudaContext::~CudaContext() {
  closing_.emplace(gpu_);
  gate_.remove(finished_.get());
  // The caller's stream may be gone by now.
  if (own_stream_) {
    driver().cuStreamSynchronize(stream_);
  } else {
    driver().cuEventSynchronize(finished_.get());
  }
  pool_->trim();
}

// Between programs the arena holds nothing, and it may be as large as an earlier request made it.
template <class Allocation>
auto CudaContext::with_room(const Allocation& allocation) {
  return tuner_.ahead_of_tuning(allocation, [&] {
    synchronize();
    const UseGpu use(gpu_);
    workspace_.arena().release();
    pool_->trim();
  });
}

Tensor CudaContext::allocate(DType dtype, std::vector<int64_t> shape) {
  Tensor tensor = with_room([&] { return pool_->allocate(dtype, shape); });
  if (own_stream_) return tensor;
  const UseGpu use(gpu_);
  if (is_captured()) pinned_tensors_.push_back(tensor);
  return tensor;
}

CudaContext::ShapeState& CudaContext::state_for(const CudaProgram& program, Symbols symbols) {
  ShapeKey key = program.key(symbols);
  if (ShapeState* state = states_.find(key)) return *state;
  ShapeState state{.placement = workspace_.place(program, symbols),
                   .symbols = {symbols.begin(), symbols.end()},
                   .tuning = tuner_.find(key)};
  for (const int buffer : program.free_sizes().temporaries) {
    state.room.resize(program.schedule().buffers.size());
    state.room[buffer] = bytes_of(program.schedule().buffers[buffer], symbols);
  }
  return states_.insert(std::move(key), std::move(state));
}

std::vector<size_t> CudaContext::follow_free_sizes(const CudaProgram& program, ShapeState& state,
                                                   Symbols symbols) {
  if (std::ranges::equal(state.symbols, symbols)) return {};
  const FreeSizes& sizes = program.free_sizes();
  const auto needed = [&](int buffer) {
    return bytes_of(program.schedule().buffers[buffer], symbols);
  };
  const auto outgrows = [&](int buffer) { return needed(buffer) > state.room[buffer]; };
  if (std::ranges::any_of(sizes.temporaries, outgrows) || isolates_buffers()) {
    // Every step moves with the layout, so it is made for the sizes that come next too.
    std::vector<int64_t> room = state.room;
    for (const int buffer : sizes.temporaries)
      room[buffer] = checked_add(needed(buffer), needed(buffer) / 2);
    state.placement = workspace_.place(program, symbols, room);
    state.room = std::move(room);
  }
  std::vector<size_t> changed = sizes.uses.changed_steps(state.symbols, symbols);
  state.symbols.assign(symbols.begin(), symbols.end());
  return changed;
}

void CudaContext::reserve_arena(const CudaProgram& program, const ShapeState& state,
                                std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  size_t bytes = state.placement.bytes;
  for (const CudaProgram::Boundary& boundary : program.boundaries()) {
    const Tensor& tensor = tensor_of(program.schedule().buffers[boundary.buffer], inputs, outputs);
    if (!is_usable_in_place(tensor)) bytes += slot_bytes(tensor);
  }
  if (with_room([&] { return workspace_.arena().reserve(bytes); })) {
    ++budget_.counters().arena_growths;
  }
}

void CudaContext::place_boundaries(const CudaProgram& program, ShapeState& state,
                                   std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                                   std::vector<size_t>& moved) {
  const bool all_moved = workspace_.follow(program, state.placement);
  size_t end = state.placement.bytes;
  for (const CudaProgram::Boundary& boundary : program.boundaries()) {
    const Tensor& tensor = tensor_of(program.schedule().buffers[boundary.buffer], inputs, outputs);
    uint64_t address = address_of(tensor.data());
    if (is_usable_in_place(tensor)) {
      hold(tensor);
    } else {
      address = workspace_.arena().base() + (tensor.size() > 0 ? end : 0);
      end += slot_bytes(tensor);
    }
    if (std::exchange(state.placement.addresses[boundary.buffer], address) != address) {
      moved.insert(moved.end(), boundary.steps.begin(), boundary.steps.end());
    }
  }
  if (all_moved) {
    moved.resize(program.step_count());
    std::iota(moved.begin(), moved.end(), 0);
  }
  std::ranges::sort(moved);
  moved.erase(std::unique(moved.begin(), moved.end()), moved.end());
}

void CudaContext::run(const std::shared_ptr<const Program>& erased, Symbols symbols,
                      std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  constexpr size_t kMostHeldTensors = 4096;
  constexpr size_t kMostHeldBytes = size_t{1} << 30;
  const auto& program = static_cast<const CudaProgram&>(*erased);
  const UseGpu use(gpu_);
  if (held_tensors_.size() > kMostHeldTensors || held_bytes_ > kMostHeldBytes) synchronize();
  const TraceRange range([] { return "Subito"; });
  ShapeState& state = state_for(program, symbols);
  const auto transfer = [&](ir::Buffer::Kind kind) {
    for (const CudaProgram::Boundary& boundary : program.boundaries()) {
      const ir::Buffer& buffer = program.schedule().buffers[boundary.buffer];
      const Tensor& tensor = tensor_of(buffer, inputs, outputs);
      if (buffer.kind != kind || is_usable_in_place(tensor)) continue;
      const Tensor slot = Tensor::wrap(tensor.dtype(), {tensor.size()},
                                       pointer_to(state.placement.addresses[boundary.buffer]),
                                       Device::cuda(gpu_.index()));
      const bool inward = kind == ir::Buffer::Kind::Input;
      start_copy(inward ? tensor : slot, inward ? slot : tensor, {.width = tensor.byte_size()});
    }
  };

  const bool captured = is_captured();
  try {
    std::vector<size_t> moved = follow_free_sizes(program, state, symbols);
    reserve_arena(program, state, inputs, outputs);
    if (std::ranges::find(held_programs_, erased) == held_programs_.end()) {
      held_programs_.push_back(erased);
    }
    const bool newly_tuned = !state.tuned && state.tuning && state.tuning->ready;
    state.tuned = state.tuned || newly_tuned;
    if (state.calls.empty() || newly_tuned) select(program, state, symbols);
    place_boundaries(program, state, inputs, outputs, moved);
    transfer(ir::Buffer::Kind::Input);
    const Bindings bindings = workspace_.bindings(state.placement, symbols);
    const auto submitting = gate_.submit();
    if (state.calls.empty()) {
      launch_first(program, state, bindings);
    } else {
      launch_again(program, state, bindings, moved);
    }
    if (intervals_ != nullptr) launch_timed(erased, state);
    if (captured) {
      pin(erased, state);
    } else {
      SUBITO_CUDA(cuEventRecord, finished_.get(), stream_);
    }
  } catch (...) {
    state.calls.clear();  // They may not match the addresses any more.
    if (!captured) driver().cuEventRecord(finished_.get(), stream_);
    throw;
  }
  transfer(ir::Buffer::Kind::Output);

  // What follows overlaps the GPU's work.
  ++state.runs;
  budget_.counters().kernel_launches += state.launches;
  budget_.counters().cudnn_steps += state.cudnn_steps;
  budget_.counters().cublaslt_steps += state.cublaslt_steps;
  if (options_.use_graphs && intervals_ == nullptr && !captured && !state.graph && state.runs > 1 &&
      state.launches >= kLeastGraphSteps) {
    const bool has_head = state.moved_steps >= kManyUpdates;
    state.graph.emplace(state.calls, gpu_.info(), has_head ? state.calls.size() / 3 : 0);
    ++budget_.counters().graphs_built;
  }
  if (!options_.deterministic && !state.tuning && state.runs >= kRunsBeforeTuning) {
    state.tuning = tuner_.request(std::static_pointer_cast<const CudaProgram>(erased), symbols);
  }
  staging_.await_reads();
}

// Leaves `selections` empty if the generic kernels are to be chosen, which is done as they launch.
void CudaContext::select(const CudaProgram& program, ShapeState& state, Symbols symbols) {
  state.graph.reset();
  state.calls.clear();
  state.selections.clear();
  if (state.tuned) state.selections = state.tuning->selections;
  for (size_t step = 0; step < state.selections.size(); ++step) {
    try {
      workspace_.prepare(state.selections[step]);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::OutOfMemory) throw;
      state.selections[step] = program.select(step, symbols);
    }
  }
}

// Each step is launched as soon as it is bound, so the GPU does not wait for the arithmetic.
void CudaContext::launch_first(const CudaProgram& program, ShapeState& state,
                               const Bindings& bindings) {
  state.calls.reserve(program.step_count());
  state.cudnn_steps = state.cublaslt_steps = 0;
  for (size_t step = 0; step < program.step_count(); ++step) {
    if (step == state.selections.size()) {
      state.selections.push_back(program.select(step, bindings.symbols));
    }
    try {
      launch_step(program, state, bindings);
    } catch (const std::exception&) {
      // A library may refuse.
      if (!state.selections[step].library) throw;
      state.selections[step] = program.select(step, bindings.symbols);
      launch_step(program, state, bindings);
    }
  }
  state.launches = count_launches(state.calls);
}

void CudaContext::launch_step(const CudaProgram& program, ShapeState& state,
                              const Bindings& bindings) {
  const size_t step = state.calls.size();
  const Selection& selection = state.selections[step];
  KernelCall call = program.call(step, selection, bindings);
  launch_call(program, call, state.calls);
  state.calls.push_back(std::move(call));
  if (selection.library)
    ++(selection.library->is_cudnn() ? state.cudnn_steps : state.cublaslt_steps);
}

void CudaContext::pin(const std::shared_ptr<const Program>& program, const ShapeState& state) {
  workspace_.pin();
  pinned_.insert(program);
  for (const Selection& selection : state.selections) {
    pinned_.insert({selection.module, selection.library});
  }
}

void CudaContext::launch_again(const CudaProgram& program, ShapeState& state,
                               const Bindings& bindings, std::span<const size_t> moved) {
  for (const size_t step : moved) {
    KernelCall call = program.call(step, state.selections[step], bindings);
    if (!call.has_node_like(state.calls[step])) state.graph.reset();
    state.calls[step] = std::move(call);
  }
  const bool may_replay = intervals_ == nullptr && !is_captured();
  if (!may_replay && !moved.empty()) state.graph.reset();
  if (!state.graph) state.launches = count_launches(state.calls);
  state.moved_steps = moved.size();
  if (state.graph && may_replay) {
    state.graph->replay(stream_, state.calls, moved);
    ++budget_.counters().graph_replays;
  } else {
    for (size_t step = 0; step < state.calls.size(); ++step) {
      launch_call(program, state.calls[step], std::span(state.calls).first(step));
    }
  }
}

void CudaContext::launch_call(const CudaProgram& program, const KernelCall& call,
                              std::span<const KernelCall> earlier) {
  if (intervals_ != nullptr || call.is_empty()) return;
  const TraceRange range([&] { return label_of(program.schedule().steps[earlier.size()]); });
  const auto previous =
      std::find_if_not(earlier.rbegin(), earlier.rend(), std::mem_fn(&KernelCall::is_empty));
  launch(call, gpu_.info(), stream_, previous != earlier.rend() ? &*previous : nullptr);
}

void CudaContext::launch_timed(const std::shared_ptr<const Program>& erased,
                               const ShapeState& state) {
  const auto& program = static_cast<const CudaProgram&>(*erased);
  const auto times = timer_->run(program.schedule(), state.calls);
  for (size_t step = 0; step < times.size(); ++step) {
    if (state.calls[step].is_empty()) continue;
    intervals_->push_back({.program = erased,
                           .step = step,
                           .kernel = describe_step(program.kernel(step), state.selections[step]),
                           .start = times[step].start,
                           .duration = times[step].duration});
  }
}

std::vector<std::string> CudaContext::describe(const Program& erased, Symbols symbols) {
  const auto& program = static_cast<const CudaProgram&>(erased);
  const auto tuning = tuner_.find(program.key(symbols));
  const bool tuned = tuning && tuning->ready && !tuning->selections.empty();
  std::vector<std::string> steps;
  for (size_t step = 0; step < program.step_count(); ++step) {
    steps.push_back(describe_step(
        program.kernel(step), tuned ? tuning->selections[step] : program.select(step, symbols)));
  }
  return steps;
}

void CudaContext::record(std::vector<Interval>* intervals) {
  if (intervals != nullptr && !timer_) timer_.emplace(budget_, modules_, stream_);
  intervals_ = intervals;
}

void CudaContext::trim() {
  const UseGpu use(gpu_);
  if (is_captured()) return;
  synchronize();
  states_.clear();
  timer_.reset();
  record(intervals_);
  workspace_.arena().release();
  workspace_.release_scratch();
  staging_.release();
  pool_->trim();
}

void CudaContext::tune(const Program& erased, Symbols symbols, const TuningProgress& progress,
                       const std::stop_token& stop) {
  const auto& program = static_cast<const CudaProgram&>(erased);
  const UseGpu use(gpu_);
  if (state_for(program, symbols).tuned) return;
  std::shared_ptr<const Tuner::Result> result = tuner_.tune_now(program, symbols, progress, stop);
  state_for(program, symbols).tuning = std::move(result);
}

void CudaContext::hold(const Tensor& tensor) {
  if (on_host(tensor) || pool_->owns(tensor)) return;
  if (!held_tensors_.empty() && held_tensors_.back().data() == tensor.data()) return;
  held_tensors_.push_back(tensor);
  held_bytes_ += tensor.byte_size();
}

void CudaContext::copy(const Tensor& from, const Tensor& to, const RowCopy& rows) {
  const UseGpu use(gpu_);
  start_copy(from, to, rows);
  staging_.await_reads();
}

void CudaContext::start_copy(const Tensor& from, const Tensor& to, const RowCopy& rows) {
  if (rows.width == 0 || rows.rows == 0) return;
  if ((on_host(from) || on_host(to)) && is_captured()) {
    fail(ErrorCode::InvalidArgument,
         "the session's stream is being captured, and a captured run cannot copy to or from the "
         "host. Bind all inputs and outputs on the GPU");
  }
  if (intervals_ == nullptr) return enqueue_copy(from, to, rows);
  // By the host's clock, since its copy through pinned memory is part of the cost.
  staging_.finish();
  const auto start = Interval::Clock::now();
  enqueue_copy(from, to, rows);
  staging_.finish();
  const auto crossing = on_host(from) ? Interval::Kind::Upload : Interval::Kind::Download;
  intervals_->push_back({.kind = on_host(from) == on_host(to) ? Interval::Kind::Copy : crossing,
                         .bytes = rows.width * rows.rows,
                         .start = start,
                         .duration = Interval::Clock::now() - start});
}

void CudaContext::enqueue_copy(const Tensor& from, const Tensor& to, const RowCopy& rows) {
  hold(from);
  hold(to);
  const std::byte* source = static_cast<const std::byte*>(from.data()) + rows.from_offset;
  std::byte* target = static_cast<std::byte*>(to.data()) + rows.to_offset;
  if (rows.rows > 1 && !on_host(from) && !on_host(to) &&
      std::max(rows.from_pitch, rows.to_pitch) <= INT32_MAX) {
    CUDA_MEMCPY2D plane{};
    plane.srcMemoryType = plane.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    plane.srcDevice = address_of(source);
    plane.srcPitch = rows.from_pitch;
    plane.dstDevice = address_of(target);
    plane.dstPitch = rows.to_pitch;
    plane.WidthInBytes = rows.width;
    plane.Height = rows.rows;
    SUBITO_CUDA(cuMemcpy2DAsync, &plane, stream_);
    return;
  }
  if (on_host(from) && on_host(to)) staging_.finish();
  for (size_t row = 0; row < rows.rows; ++row, source += rows.from_pitch, target += rows.to_pitch) {
    if (on_host(from) && on_host(to)) {
      std::memcpy(target, source, rows.width);
    } else if (on_host(from)) {
      staging_.upload(address_of(target), source, rows.width);
    } else if (on_host(to)) {
      staging_.download(target, address_of(source), rows.width, to);
    } else {
      SUBITO_CUDA(cuMemcpyAsync, address_of(target), address_of(source), rows.width, stream_);
    }
  }
}

void CudaContext::enqueue(std::span<const Tensor> inputs, const std::function<void(void*)>& work) {
  const UseGpu use(gpu_);
  for (const Tensor& tensor : inputs) hold(tensor);
  work(stream_);
  detach();
}

void CudaContext::detach() {
  const UseGpu use(gpu_);
  if (!is_captured()) SUBITO_CUDA(cuEventRecord, finished_.get(), stream_);
}

void CudaContext::synchronize() {
  const UseGpu use(gpu_);
  if (is_captured()) return;  // Nothing has run.
  staging_.finish();
  const char* failure = workspace_.take_failure();
  // The message belongs to one of the programs.
  const std::string message = failure != nullptr ? failure : "";
  held_programs_.clear();
  held_tensors_.clear();
  held_bytes_ = 0;
  if (failure != nullptr) throw Error(ErrorCode::InvalidArgument, message);
}

}  // namespace subito::cuda
