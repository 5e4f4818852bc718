#include "cuda/tune/benchmark.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <random>
#include <thread>
#include <utility>

#include <set>
#include "base/checked.h"
#include "base/dtype.h"
#include "cuda/tune/agreement.h"

namespace subito::cuda {
namespace {

/// Whether a step in float32 rounds nothing to TF32, whatever the options.
bool is_exact(const ir::Step& step) {
  if (const auto* matmul = std::get_if<ir::MatMul>(&step.anchor)) return matmul->exact;
  if (const auto* conv = std::get_if<ir::Conv>(&step.anchor)) return conv->exact;
  return !std::holds_alternative<ir::Attention>(step.anchor);
}

}  // namespace

Benchmark::Benchmark(const CudaProgram& program, Symbols symbols, const Budget& budget,
                     ModuleCache& modules, bool use_tf32)
    : program_(program),
      symbols_(symbols),
      budget_(budget),
      modules_(modules),
      use_tf32_(use_tf32),
      gpu_(budget.gpu()),
      gate_(SubmissionGate::on(gpu_)),
      submissions_seen_(gate_.submissions()),
      workspace_(budget, stream_.get()),
      placement_(workspace_.place(program, symbols)) {
  const auto slot_bytes = [&](int buffer) {
    return static_cast<size_t>(
        round_up(static_cast<int64_t>(bytes_of(buffer)), MemoryPlan::kAlignment));
  };
  // KV caches may fill the GPU, so all share one place.
  std::set<int> caches;
  size_t end = placement_.bytes;
  for (const auto& [input, output] : ir::in_place_updates(program.schedule())) {
    caches.insert({input, output});
    end = std::max(end, placement_.bytes + slot_bytes(output));
  }
  for (const CudaProgram::Boundary& boundary : program.boundaries()) {
    const bool is_cache = caches.contains(boundary.buffer);
    placement_.addresses[boundary.buffer] = is_cache ? placement_.bytes : end;
    if (!is_cache) end += slot_bytes(boundary.buffer);
  }
  workspace_.arena().reserve(end + MemoryPlan::kAlignment);
  unread_word_ = end;
  workspace_.follow(program, placement_);
  for (const CudaProgram::Boundary& boundary : program.boundaries()) {
    placement_.addresses[boundary.buffer] += workspace_.arena().base();
  }
  fill_arena(end);
}

Benchmark::~Benchmark() { driver().cuStreamSynchronize(stream_.get()); }

size_t Benchmark::bytes_of(int buffer) const {
  const ir::Buffer& held = program_.schedule().buffers[buffer];
  return byte_size(held.dtype, {held.elements.evaluate(symbols_)});
}

// Zeros would run faster than real data. These words are modest numbers in every float type.
void Benchmark::fill_arena(size_t bytes) {
  std::vector<uint16_t> noise(40009);
  std::minstd_rand random;  // NOLINT(*-msc*, *-random-generator-seed): the same on purpose.
  for (uint16_t& word : noise) word = 0x3800 | (random() & 0x87ff);
  const CUdeviceptr base = workspace_.arena().base();
  size_t filled = std::min(bytes, noise.size() * sizeof noise[0]);
  SUBITO_CUDA(cuMemcpyHtoDAsync, base, noise.data(), filled, stream_.get());
  for (; filled < bytes; filled *= 2) {
    SUBITO_CUDA(cuMemcpyAsync, base + filled, base, std::min(filled, bytes - filled),
                stream_.get());
  }
}

KernelCall Benchmark::call_with_weights_of(size_t lender, size_t step, const Selection& selection,
                                           bool is_alone) {
  workspace_.prepare(selection);
  const ir::Schedule& schedule = program_.schedule();
  const std::vector<ir::Strided>& own = schedule.steps[step].operands;
  const std::vector<ir::Strided>& lent = schedule.steps[lender].operands;
  Bindings bindings = workspace_.bindings(placement_, symbols_);
  bindings.are_placeholders = true;
  bindings.is_alone = is_alone;
  bindings.error_word = workspace_.arena().base() + unread_word_;
  std::vector<uint64_t> addresses;
  if (lender != step) bindings.addresses = addresses = placement_.addresses;
  for (size_t i = 0; lender != step && i < std::min(own.size(), lent.size()); ++i) {
    const auto is_weight = [&](int buffer) {
      return schedule.buffers[buffer].kind == ir::Buffer::Kind::Constant;
    };
    if (is_weight(own[i].buffer) && is_weight(lent[i].buffer) &&
        bytes_of(own[i].buffer) == bytes_of(lent[i].buffer)) {
      addresses[own[i].buffer] = placement_.addresses[lent[i].buffer];
    }
  }
  return program_.call(step, selection, bindings);
}

void Benchmark::copy_overwritten(size_t step, bool back) {
  std::vector<int> buffers = ir::buffers_written(program_.schedule().steps[step]);
  std::erase_if(buffers,
                [&](int buffer) { return !program_.schedule().buffers[buffer].overwrites; });
  size_t bytes = 0;
  for (const int buffer : buffers) bytes += bytes_of(buffer);
  if (bytes == 0) return;
  saved_.reserve(bytes);
  for (CUdeviceptr saved = saved_.base(); const int buffer : buffers) {
    const CUdeviceptr live = placement_.addresses[*program_.schedule().buffers[buffer].overwrites];
    SUBITO_CUDA(cuMemcpyAsync, back ? live : saved, back ? saved : live, bytes_of(buffer),
                stream_.get());
    saved += bytes_of(buffer);
  }
}

void Benchmark::begin(size_t step) { copy_overwritten(step, false); }

void Benchmark::run(size_t step, const Selection& selection) {
  copy_overwritten(step, true);
  launch(call(step, selection), gpu_.info(), stream_.get());
}

double Benchmark::time(std::span<const size_t> steps, const Selection& selection, int repeats) {
  std::vector<KernelCall> calls;
  for (size_t i = 0; std::cmp_less(i, repeats); ++i) {
    calls.push_back(i < steps.size()
                        ? call_with_weights_of(steps[i], steps[0], selection, /*is_alone=*/true)
                        : calls[i - steps.size()]);
  }
  // As a graph, since the host cannot launch small kernels as fast as they run.
  return time(CallGraph(calls, gpu_.info())) / repeats;
}

CallGraph Benchmark::graph_of(std::span<const Selection> selections) {
  // The libraries' scratch moves when it grows.
  for (const Selection& selection : selections) workspace_.prepare(selection);
  std::vector<KernelCall> calls;
  calls.reserve(selections.size());
  for (const Selection& selection : selections) calls.push_back(call(calls.size(), selection));
  return {calls, gpu_.info()};
}

double Benchmark::time(const CallGraph& graph) {
  return measure(graph, [&] { graph.replay(stream_.get()); });
}

double Benchmark::time_library(size_t step, const Selection& selection, const Selection& baseline,
                               double baseline_time) {
  constexpr double kMicrosecondsToQueue = 40;
  // A library's fallback can be a hundred times slower, and requests must not wait for that.
  const KernelCall timed = call(step, selection);
  const double rough = elapsed([&] { launch(timed, gpu_.info(), stream_.get()); });
  if (rough > 4 * baseline_time + 500) return rough;

  const int repeats = std::min(repeats_for(baseline_time), 8);
  const double leading = std::ceil(repeats * kMicrosecondsToQueue / std::max(baseline_time, 2.0));
  const CallGraph lead_in(std::vector(static_cast<size_t>(leading), call(step, baseline)),
                          gpu_.info());
  const double total = measure(lead_in, [&] {
    for (int i = 0; i < repeats; ++i) launch(timed, gpu_.info(), stream_.get());
  });
  return total / repeats;
}

int Benchmark::repeats_for(double microseconds) {
  constexpr double kMicrosecondsPerTiming = 240;
  return static_cast<int>(std::clamp(kMicrosecondsPerTiming / microseconds, 2.0, 32.0));
}

double Benchmark::elapsed(const std::function<void()>& work) {
  SUBITO_CUDA(cuEventRecord, start_.get(), stream_.get());
  work();
  SUBITO_CUDA(cuEventRecord, end_.get(), stream_.get());
  SUBITO_CUDA(cuEventSynchronize, end_.get());
  float milliseconds = 0;
  SUBITO_CUDA(cuEventElapsedTime, &milliseconds, start_.get(), end_.get());
  return 1000.0 * milliseconds;
}

double Benchmark::measure(const CallGraph& lead_in, const std::function<void()>& work) {
  lead_in.upload(stream_.get());
  const auto asked = std::chrono::steady_clock::now();
  auto paused = gate_.pause(stream_.get());
  lead_in.replay(stream_.get());  // Keeps the GPU busy until the timed work has been queued.
  const double microseconds = elapsed(work);
  paused.unlock();
  // While requests keep coming, they get at least two thirds of the time.
  if (std::exchange(submissions_seen_, gate_.submissions()) != gate_.submissions()) {
    std::this_thread::sleep_for(2 * (std::chrono::steady_clock::now() - asked));
  }
  return microseconds;
}

void Benchmark::run_afresh(size_t step, const Selection& selection) {
  for (const int buffer : ir::buffers_written(program_.schedule().steps[step])) {
    SUBITO_CUDA(cuMemsetD8Async, placement_.addresses[buffer], 0, bytes_of(buffer), stream_.get());
  }
  run(step, selection);
}

Comparison Benchmark::compare(int buffer, CUdeviceptr other) {
  constexpr int kThreads = 256;
  const DType dtype = program_.schedule().buffers[buffer].dtype;
  std::shared_ptr<const Module>& module = comparers_[dtype];
  if (!module) module = modules_.load({comparison_source(dtype)}, ModuleCache::For::Tuner)[0];
  const Launch all{.blocks = gpu_.info().multiprocessors,
                   .width = kThreads,
                   .body = {other, placement_.addresses[buffer],
                            bytes_of(buffer) / element_size(dtype), comparison_.address()}};
  SUBITO_CUDA(cuMemsetD8Async, comparison_.address(), 0, comparison_.size(), stream_.get());
  launch({module->function(), all}, GpuInfo{}, stream_.get());
  Comparison found{};
  SUBITO_CUDA(cuMemcpyDtoHAsync, &found, comparison_.address(), sizeof found, stream_.get());
  SUBITO_CUDA(cuStreamSynchronize, stream_.get());
  return found;
}

bool Benchmark::agree(size_t step, const Selection& a, const Selection& b) {
  const ir::Schedule& schedule = program_.schedule();
  const ir::Step& work = schedule.steps[step];
  const bool as_tf32 = use_tf32_ && !is_exact(work);
  const double of_operands =
      work.operands.empty()
          ? 0
          : tolerance_of(schedule.buffers[work.operands[0].buffer].dtype, as_tf32);
  return std::ranges::all_of(ir::buffers_written(work), [&](int buffer) {
    reference_.reserve(bytes_of(buffer));
    run_afresh(step, a);
    SUBITO_CUDA(cuMemcpyAsync, reference_.base(), placement_.addresses[buffer], bytes_of(buffer),
                stream_.get());
    run_afresh(step, b);
    return agrees(compare(buffer, reference_.base()),
                  std::max(of_operands, tolerance_of(schedule.buffers[buffer].dtype)));
  });
}

bool Benchmark::passes_nan_on(size_t step, const Selection& selection) {
  const ir::Strided& x = program_.schedule().steps[step].operands[0];
  const ir::Buffer& buffer = program_.schedule().buffers[x.buffer];
  if (buffer.kind == ir::Buffer::Kind::Constant) return false;  // Requests read it.
  const size_t bytes = element_size(buffer.dtype);
  const CUdeviceptr first = placement_.addresses[x.buffer] + x.at.offset.evaluate(symbols_) * bytes;
  const auto count_nans = [&] {
    run_afresh(step, selection);
    uint64_t nans = 0;
    for (const int written : ir::buffers_written(program_.schedule().steps[step])) {
      nans += compare(written, placement_.addresses[written]).nans;
    }
    return nans;
  };
  std::array<std::byte, 8> kept{};
  SUBITO_CUDA(cuMemcpyDtoHAsync, kept.data(), first, bytes, stream_.get());
  const auto before = count_nans();
  SUBITO_CUDA(cuMemsetD8Async, first, 0xff, bytes, stream_.get());
  const auto after = count_nans();
  SUBITO_CUDA(cuMemcpyHtoDAsync, first, kept.data(), bytes, stream_.get());
  return after > before;
}

}  // namespace subito::cuda
