// Loads a model on the CPU and, if it is small, runs it. Besides crashes, the findings are an
// internal error, an exception that is no `subito::Error`, and a load that runs out of memory.
#include <algorithm>
#include <condition_variable>
#include <optional>
#include <thread>

#include "allowance.h"
#include "base/dtype.h"
#include "mutator.h"
#include "onnx/reader/tensor_reader.h"
#include "subito/subito.h"
#include "target.h"
#include "tree.h"

namespace subito::fuzz {
namespace {

constexpr int64_t kMostElements = 4096;

/// The model's version chooses them.
SessionOptions options_for(Field& model) {
  const auto choice = static_cast<uint64_t>(model.at(model::kVersion).integer);
  return {.device = DeviceKind::Cpu,
          .precision = static_cast<Precision>(std::max<int>(choice / 4 % 5, 2) - 2),
          .optimization = static_cast<Optimization>(3 - choice % 4),
          .threads = 1};
}

std::map<std::string, Tensor> feeds_of(Field& model) {
  std::map<std::string, Tensor> feeds;
  for (const Field* feed : model.at(model::kGraph).all(graph::kFeed)) {
    try {
      const std::string bytes = serialize(*feed);
      const auto [name, tensor] = onnx::TensorReader(nullptr, {}).dense(bytes);
      feeds.emplace(name, tensor);
    } catch (const std::runtime_error&) {
      continue;
    }
  }
  return feeds;
}

/// The feed if it fits the declaration, else zeros and ones that do. Nothing if that is too large.
std::optional<Tensor> value_for(const ValueInfo& info, const Tensor& feed) {
  std::vector<int64_t> shape = feed.shape();
  if (info.shape) shape.resize(info.shape->size(), 2);
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t* fixed = info.shape ? std::get_if<int64_t>(&(*info.shape)[axis]) : nullptr;
    if (fixed != nullptr) shape[axis] = *fixed;
    if (shape[axis] > kMostElements || (count *= shape[axis]) > kMostElements) return std::nullopt;
  }
  if (shape == feed.shape() && (info.dtype == feed.dtype() || !info.shape)) return feed;
  if (info.dtype == DType::String) return Tensor(info.dtype, shape);
  std::vector<int64_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = (i + 1) % 2;
  return make_tensor(info.dtype, shape, values);
}

std::jthread stop_soon(const std::stop_source& run) {
  return std::jthread([run](const std::stop_token& finished) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_for(lock, finished, std::chrono::milliseconds(50),
                                           [] { return false; });
    run.request_stop();
  });
}

void run(const Session& session, std::map<std::string, Tensor> feeds, bool has_loop) try {
  Inputs inputs;
  for (const ValueInfo& info : session.inputs()) {
    const std::optional<Tensor> tensor = value_for(info, feeds[info.name]);
    if (!tensor) return;
    inputs[info.name] = info.is_sequence ? Value(Sequence{*tensor, *tensor}) : Value(*tensor);
  }
  const Allowance allowance;
  const std::stop_source stop;
  const std::jthread watchdog = has_loop ? stop_soon(stop) : std::jthread();
  session.run(inputs, {.stop = stop.get_token()});
} catch (const Error& error) {
  if (error.code() == ErrorCode::Internal) throw;
}

void load_and_run(std::string_view bytes) try {
  Field model = parse(bytes);
  run(Session::from_bytes(std::as_bytes(std::span(bytes)), options_for(model)), feeds_of(model),
      bytes.find("Loop") != std::string_view::npos || bytes.find("Scan") != std::string_view::npos);
} catch (const Error& error) {
  if (error.code() == ErrorCode::Internal || error.code() == ErrorCode::OutOfMemory) throw;
}

std::string_view view(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// Returns the size written, which is 0 if there is no room.
size_t write(const std::string& model, uint8_t* out, size_t room) {
  return model.size() <= room ? std::ranges::copy(model, out).out - out : 0;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  load_and_run(view(data, size));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  return write(mutate(view(data, size), seed), data, room);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* first, size_t first_size,
                                            const uint8_t* second, size_t second_size, uint8_t* out,
                                            size_t room, unsigned seed) {
  // libFuzzer crosses over as often as it mutates, and long chains seldom fit together.
  const std::string_view model = view(first, first_size);
  return write(seed % 8 == 0 ? chain(model, view(second, second_size), seed) : mutate(model, seed),
               out, room);
}

}  // namespace subito::fuzz
