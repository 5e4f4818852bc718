#include "self_test.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>
#include <random>

#include "report.h"

namespace subito::cli {
namespace {

constexpr int64_t kChannels = 16;
constexpr int64_t kTaps = 3;
constexpr int64_t kWidth = 64;
constexpr int64_t kLength = kWidth + kTaps - 1;

/// `MatMul(Conv(x, w), m)`. The numbers in onnx.proto of each message's fields are named in place.
std::string make_model() {
  using protozero::pbf_writer;
  std::string bytes;
  pbf_writer model(bytes);
  model.add_int64(/*ir_version*/ 1, 8);
  pbf_writer(model, /*opset_import*/ 8).add_int64(/*version*/ 2, 17);
  pbf_writer graph(model, /*graph*/ 7);
  const auto add_node = [&](const char* op_type, const char* a, const char* b, const char* result) {
    pbf_writer node(graph, /*node*/ 1);
    for (const char* input : {a, b}) node.add_string(/*input*/ 1, input);
    node.add_string(/*output*/ 2, result);
    node.add_string(/*op_type*/ 4, op_type);
  };
  add_node("Conv", "x", "w", "c");
  add_node("MatMul", "c", "m", "y");
  for (const char* input : {"x", "w", "m"}) {
    pbf_writer(graph, /*input*/ 11).add_string(/*name*/ 1, input);
  }
  pbf_writer(graph, /*output*/ 12).add_string(/*name*/ 1, "y");
  graph.commit();
  return bytes;
}

/// Integers so small that every sum is exact, in TF32 too.
Tensor small_integers(std::vector<int64_t> shape, std::mt19937& random) {
  Tensor tensor(DType::Float32, std::move(shape));
  for (float& value : tensor.values<float>()) value = static_cast<float>(random() % 7) - 3;
  return tensor;
}

std::vector<float> expected_answer(std::span<const float> x, std::span<const float> w,
                                   std::span<const float> m) {
  std::vector<float> y(kChannels * kWidth);
  for (int64_t filter = 0; filter < kChannels; ++filter) {
    for (int64_t position = 0; position < kWidth; ++position) {
      float sum = 0;
      for (int64_t i = 0; i < kChannels * kTaps; ++i) {
        sum += w[filter * kChannels * kTaps + i] * x[i / kTaps * kLength + position + i % kTaps];
      }
      for (int64_t j = 0; j < kWidth; ++j) y[filter * kWidth + j] += sum * m[position * kWidth + j];
    }
  }
  return y;
}

bool answers_right(Device device) {
  std::mt19937 random;
  const Tensor x = small_integers({1, kChannels, kLength}, random);
  const Tensor w = small_integers({kChannels, kChannels, kTaps}, random);
  const Tensor m = small_integers({kWidth, kWidth}, random);
  const std::string model = make_model();
  const Session session =
      Session::from_bytes(std::as_bytes(std::span(model)),
                          {.device = device.kind, .cuda = {.device_index = device.index}});
  const Tensor y = std::get<Tensor>(session.run({{"x", x}, {"w", w}, {"m", m}})[0]);
  return std::ranges::equal(
      y.values<float>(), expected_answer(x.values<float>(), w.values<float>(), m.values<float>()));
}

/// What shows the cause. No one command mends these.
std::string next_step(Device device, bool lacks_memory) {
  if (device.kind == DeviceKind::Cpu) return lacks_memory ? "free -h; ulimit -a" : "./dev test";
  return fmt::format("nvidia-smi -q -d {}", lacks_memory ? "MEMORY,PIDS" : "COMPUTE,ECC");
}

}  // namespace

report::SelfTest try_device(Device device) {
  report::SelfTest self_test{device};
  bool lacks_memory = false;
  self_test.milliseconds = milliseconds_of([&] {
    try {
      if (!answers_right(device)) self_test.problem = "the answer was wrong";
    } catch (const Error& error) {
      self_test.problem = error.what();
      lacks_memory = error.code() == ErrorCode::OutOfMemory;
    }
  });
  if (!self_test.problem.empty()) self_test.remedy = next_step(device, lacks_memory);
  return self_test;
}

}  // namespace subito::cli
