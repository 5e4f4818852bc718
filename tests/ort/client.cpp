// A program written for ONNX Runtime, which knows nothing of Subito. What it prints on the real
// library is what it must print on ours. tests/python/test_c_api.py makes its models.
//
// Usage: client AUTOENCODER MIXED [cuda-function | cuda-v1 | cuda-v2 | tensorrt]

#include <dlfcn.h>
#include <onnxruntime_cxx_api.h>

#include <cmath>
#include <cstdio>
#include <fstream>
#include <future>
#include <iterator>
#include <string>
#include <vector>

namespace {

const char* const kX[] = {"x"};
const char* const kY[] = {"y"};

/// ONNX Runtime's CPU builds lack these functions, so they are looked up late.
void append_by_function(Ort::SessionOptions& options, const char* name) {
  auto* append =
      reinterpret_cast<OrtStatus* (*)(OrtSessionOptions*, int)>(dlsym(RTLD_DEFAULT, name));
  Ort::ThrowOnError(append(options, 0));
}

Ort::SessionOptions make_options(const std::string& way) {
  const OrtApi& api = Ort::GetApi();
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(2).SetGraphOptimizationLevel(ORT_ENABLE_ALL).DisableMemPattern();
  options.AddConfigEntry("session.intra_op.allow_spinning", "0");
  if (way == "tensorrt")
    append_by_function(options, "OrtSessionOptionsAppendExecutionProvider_Tensorrt");
  if (way == "cuda-function" || way == "tensorrt") {
    append_by_function(options, "OrtSessionOptionsAppendExecutionProvider_CUDA");
  }
  if (way == "cuda-v1") options.AppendExecutionProvider_CUDA(OrtCUDAProviderOptions());
  if (way == "cuda-v2") {
    OrtCUDAProviderOptionsV2* cuda = nullptr;
    const char* keys[] = {"device_id", "use_tf32", "cudnn_conv_algo_search"};
    const char* values[] = {"0", "0", "HEURISTIC"};
    Ort::ThrowOnError(api.CreateCUDAProviderOptions(&cuda));
    Ort::ThrowOnError(api.UpdateCUDAProviderOptions(cuda, keys, values, 3));
    options.AppendExecutionProvider_CUDA_V2(*cuda);
    api.ReleaseCUDAProviderOptions(cuda);
  }
  return options.Clone();
}

Ort::Value make_input(std::vector<int64_t> shape) {
  auto value = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(),
                                               shape.size());
  const size_t count = value.GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t i = 0; i < count; ++i) value.GetTensorMutableData<float>()[i] = std::sin(0.1 * i);
  return value;
}

void print_tensor(const char* label, const Ort::Value& value) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  std::printf("%s in %s, shape", label, value.GetTensorMemoryInfo().GetAllocatorName().c_str());
  for (const int64_t size : info.GetShape()) std::printf(" %ld", size);
  std::printf("\nvalues");
  for (size_t i = 0; i < info.GetElementCount(); ++i)
    std::printf(" %g", value.GetTensorData<float>()[i]);
  std::printf("\n");
}

void print_type(const char* name, const Ort::TypeInfo& type) {
  std::printf("%s: kind %d", name, type.GetONNXType());
  if (type.GetONNXType() == ONNX_TYPE_SEQUENCE) {
    return print_type(" of", type.GetSequenceTypeInfo().GetSequenceElementType());
  }
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  const std::vector<int64_t> shape = tensor.GetShape();
  std::vector<const char*> names(shape.size());
  Ort::ThrowOnError(Ort::GetApi().GetSymbolicDimensions(tensor, names.data(), names.size()));
  std::printf(", element %d,", tensor.GetElementType());
  for (size_t i = 0; i < shape.size(); ++i) std::printf(" %ld(%s)", shape[i], names[i]);
  std::printf("\n");
}

void describe(const Ort::Session& session) {
  Ort::AllocatorWithDefaultOptions allocator;
  for (size_t i = 0; i < session.GetInputCount(); ++i) {
    print_type(session.GetInputNameAllocated(i, allocator).get(), session.GetInputTypeInfo(i));
  }
  for (size_t i = 0; i < session.GetOverridableInitializerCount(); ++i) {
    print_type(session.GetOverridableInitializerNameAllocated(i, allocator).get(),
               session.GetOverridableInitializerTypeInfo(i));
  }
  for (size_t i = 0; i < session.GetOutputCount(); ++i) {
    print_type(session.GetOutputNameAllocated(i, allocator).get(), session.GetOutputTypeInfo(i));
  }
  const Ort::ModelMetadata metadata = session.GetModelMetadata();
  std::printf("%s, %s, %s, %s, %ld\n", metadata.GetProducerNameAllocated(allocator).get(),
              metadata.GetGraphNameAllocated(allocator).get(),
              metadata.GetDomainAllocated(allocator).get(),
              metadata.GetDescriptionAllocated(allocator).get(), metadata.GetVersion());
  for (const auto& key : metadata.GetCustomMetadataMapKeysAllocated(allocator)) {
    std::printf("%s=%s\n", key.get(),
                metadata.LookupCustomMetadataMapAllocated(key.get(), allocator).get());
  }
  std::printf("absent key: %d\n", !metadata.LookupCustomMetadataMapAllocated("absent", allocator));
}

void run_plainly(Ort::Session& session) {
  for (const int64_t frames : {4, 13, 4}) {
    const Ort::Value x = make_input({1, 80, frames});
    print_tensor("result", session.Run(Ort::RunOptions(nullptr), kX, &x, 1, kY, 1).front());
  }
  const Ort::Value x = make_input({1, 80, 8});
  std::vector<float> memory(80 * 8);
  const int64_t shape[] = {1, 80, 8};
  Ort::Value y =
      Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault),
                               memory.data(), memory.size(), shape, 3);
  session.Run(Ort::RunOptions(), kX, &x, 1, kY, &y, 1);
  std::printf("in place: %d\n", y.GetTensorData<float>() == memory.data());
  print_tensor("preallocated", y);
}

/// Feeds a result back in without its leaving `memory`, and fetches the second result.
void run_bound(Ort::Session& session, const char* memory) {
  const Ort::MemoryInfo device(memory, OrtDeviceAllocator, 0, OrtMemTypeDefault);
  const Ort::Value x = make_input({2, 80, 4});
  Ort::IoBinding binding(session);
  binding.BindInput("x", x);
  binding.BindOutput("y", device);
  session.Run(Ort::RunOptions(), binding);
  const std::vector<Ort::Value> first = binding.GetOutputValues();
  std::fprintf(stderr, "bound in %s\n", first[0].GetTensorMemoryInfo().GetAllocatorName().c_str());

  Ort::Allocator allocator(session, device);
  const int64_t shape[] = {2, 80, 4};
  const Ort::Value second = Ort::Value::CreateTensor<float>(allocator, shape, 3);
  binding.BindInput("x", first[0]);
  binding.BindOutput("y", second);
  binding.SynchronizeInputs();
  session.Run(Ort::RunOptions(), binding);
  binding.SynchronizeOutputs();
  std::printf("bound name: %s\n", binding.GetOutputNames().at(0).c_str());
  print_tensor("third", session.Run(Ort::RunOptions(), kX, &second, 1, kY, 1).front());
  binding.ClearBoundInputs();
  binding.ClearBoundOutputs();
  std::printf("after clearing: %zu\n", binding.GetOutputNames().size());
}

void run_in_background([[maybe_unused]] Ort::Session& session) {
#if ORT_API_VERSION >= 16
  const Ort::Value x = make_input({1, 80, 4});
  const Ort::RunOptions options;
  Ort::Value y(nullptr);
  std::promise<size_t> count;
  const auto done = [](void* promise, OrtValue**, size_t outputs, OrtStatus*) {
    static_cast<std::promise<size_t>*>(promise)->set_value(outputs);
  };
  session.RunAsync(options, kX, &x, 1, kY, &y, 1, done, &count);
  std::printf("called back with %zu\n", count.get_future().get());
  print_tensor("background", y);
#endif
}

void run_strings_and_sequences(Ort::Session& session) {
  Ort::AllocatorWithDefaultOptions allocator;
  const char* texts[] = {"één", "", "three"};
  const int64_t count = 3;
  std::vector<Ort::Value> items;
  items.push_back(make_input({2}));
  items.push_back(make_input({3}));
  std::vector<Ort::Value> inputs;
  inputs.push_back(
      Ort::Value::CreateTensor(allocator, &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING));
  inputs[0].FillStringTensor(texts, 3);
  inputs.push_back(Ort::Value::CreateSequence(items));
  const char* input_names[] = {"text", "items"};
  const char* output_names[] = {"more_items", "same_text"};
  const auto outputs =
      session.Run(Ort::RunOptions(), input_names, inputs.data(), 2, output_names, 2);
  for (size_t i = 0; i < outputs[0].GetCount(); ++i)
    print_tensor("item", outputs[0].GetValue(i, allocator));
  std::string joined(outputs[1].GetStringTensorDataLength(), ' ');
  size_t offsets[3];
  outputs[1].GetStringTensorContent(joined.data(), joined.size(), offsets, 3);
  std::printf("%s at %zu %zu %zu, ending in %s\n", joined.c_str(), offsets[0], offsets[1],
              offsets[2], outputs[1].GetStringTensorElement(2).c_str());
}

template <class Action>
void print_error(const char* label, Action action) {
  try {
    action();
    std::printf("%s: no error\n", label);
  } catch (const Ort::Exception& error) {
    std::printf("%s: code %d\n", label, error.GetOrtErrorCode());
  }
}

void fail_in_many_ways(const Ort::Env& env, Ort::Session& session) {
  const Ort::SessionOptions options;
  Ort::RunOptions run;
  const Ort::Value good = make_input({1, 80, 4});
  const Ort::Value flat = make_input({80});
  const Ort::Value narrow = make_input({1, 79, 4});
  const int64_t shape[] = {1, 80, 4};
  const Ort::Value ints =
      Ort::Value::CreateTensor<int32_t>(Ort::AllocatorWithDefaultOptions(), shape, 3);
  float one = 0;
  print_error("no file", [&] { Ort::Session(env, "no such model.onnx", options); });
  print_error("no model", [&] { Ort::Session(env, "\xff\xff\xff\xff", 4, options); });
  print_error("input name", [&] { session.Run(run, kY, &good, 1, kY, 1); });
  print_error("output name", [&] { session.Run(run, kX, &good, 1, kX, 1); });
  print_error("rank", [&] { session.Run(run, kX, &flat, 1, kY, 1); });
  print_error("size", [&] { session.Run(run, kX, &narrow, 1, kY, 1); });
  print_error("dtype", [&] { session.Run(run, kX, &ints, 1, kY, 1); });
  print_error("short buffer",
              [&] { Ort::Value::CreateTensor(good.GetTensorMemoryInfo(), &one, 1, shape, 3); });
  print_error("cancelled", [&] { session.Run(run.SetTerminate(), kX, &good, 1, kY, 1); });
  print_error("resumed", [&] { session.Run(run.UnsetTerminate(), kX, &good, 1, kY, 1); });
}

std::string read_file(const char* path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// A profiled session from bytes, which its result outlives.
Ort::Value run_briefly(const Ort::Env& env, const char* path, Ort::SessionOptions options) {
  const std::string bytes = read_file(path);
  options.EnableProfiling("trace");
  Ort::Session session(env, bytes.data(), bytes.size(), options);
  const Ort::Value x = make_input({1, 80, 4});
  Ort::Value y = std::move(session.Run(Ort::RunOptions(), kX, &x, 1, kY, 1).front());
  const std::string trace =
      read_file(session.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions()).get());
  std::printf("profiled: %d\n", trace.find("model_run") != std::string::npos);
  return y;
}

void log(void*, OrtLoggingLevel, const char*, const char* id, const char*, const char* message) {
  std::fprintf(stderr, "log %s: %s\n", id, message);
}

// Released while the process exits, as many programs do.
const Ort::Env env(ORT_LOGGING_LEVEL_INFO, "client", log, nullptr);

}  // namespace

int main(int argc, char** argv) try {
  const std::string way = argc > 3 ? argv[3] : "";
  std::fprintf(stderr, "library: %s\n", Ort::GetBuildInfoString().c_str());
  Ort::Session autoencoder(env, argv[1], make_options(way));
  Ort::Session mixed(env, argv[2], make_options(way));
  describe(autoencoder);
  describe(mixed);
  fail_in_many_ways(env, autoencoder);
  run_plainly(autoencoder);
  run_bound(autoencoder, way.empty() ? "Cpu" : "Cuda");
  run_in_background(autoencoder);
  run_strings_and_sequences(mixed);
  print_tensor("survivor", run_briefly(env, argv[1], make_options(way)));
} catch (const Ort::Exception& error) {
  std::fprintf(stderr, "failed with code %d: %s\n", error.GetOrtErrorCode(), error.what());
  return 1;
}
