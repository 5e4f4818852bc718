// A library of custom operators, which ONNX Runtime and Subito both load. Compiled as CUDA, it has
// a kernel for the GPU too.

#include <cstdlib>
#include <string>
#include <vector>

#include "ort/c_api/abi.h"

namespace {

using subito::ort::Slot;

constexpr auto kAny = static_cast<ONNXTensorElementDataType>(0);
constexpr auto kFloat = static_cast<ONNXTensorElementDataType>(1);
constexpr auto kInt64 = static_cast<ONNXTensorElementDataType>(7);
constexpr auto kString = static_cast<ONNXTensorElementDataType>(8);

void* const* table = nullptr;

template <class... Args>
OrtStatus* call(Slot slot, Args... args) {
  return reinterpret_cast<OrtStatus* (*)(Args...)>(table[static_cast<size_t>(slot)])(args...);
}

template <class Result, class... Args>
Result get(Slot slot, Args... args) {
  Result result{};
  call(slot, args..., &result);
  return result;
}

struct Array {
  explicit Array(OrtValue* given) : value(given) {
    void* info = get<void*>(Slot::GetTensorTypeAndShape, value);
    shape.resize(get<size_t>(Slot::GetDimensionsCount, info));
    call(Slot::GetDimensions, info, shape.data(), shape.size());
    size = get<size_t>(Slot::GetTensorShapeElementCount, info);
    call(Slot::ReleaseTensorTypeAndShapeInfo, info);
  }

  template <class T>
  T* data() const {
    return get<T*>(Slot::GetTensorMutableData, value);
  }

  OrtValue* value;
  std::vector<int64_t> shape;
  size_t size;
};

Array input(OrtKernelContext* context, size_t index) {
  return Array(get<OrtValue*>(Slot::KernelContext_GetInput, context, index));
}

Array output(OrtKernelContext* context, const std::vector<int64_t>& shape) {
  return Array(get<OrtValue*>(Slot::KernelContext_GetOutput, context, size_t{0}, shape.data(),
                              shape.size()));
}

struct Attributes {
  float factor = 1;
  std::string suffix;
  std::vector<int64_t> offsets;
};

OrtStatus* read_attributes(const OrtCustomOp*, const OrtApi*, const OrtKernelInfo* info,
                           void** kernel) {
  Attributes it;
  if (OrtStatus* status = call(Slot::KernelInfoGetAttribute_float, info, "factor", &it.factor))
    return status;
  size_t size = 0;
  call(Slot::ReleaseStatus,
       call(Slot::KernelInfoGetAttributeArray_int64, info, "offsets", nullptr, &size));
  it.offsets.resize(size);
  if (size > 0)
    call(Slot::KernelInfoGetAttributeArray_int64, info, "offsets", it.offsets.data(), &size);
  *kernel = new Attributes(it);
  return nullptr;
}

/// An operator of the second generation, whose inputs and output have one type.
template <ONNXTensorElementDataType kType, size_t kInputs = 1>
OrtCustomOp describe(const char* (*name)(const OrtCustomOp*),
                     OrtStatus* (*compute)(void*, OrtKernelContext*)) {
  OrtCustomOp op{};
  op.version = 16;
  op.GetName = name;
  op.GetExecutionProviderType = [](const OrtCustomOp*) -> const char* { return nullptr; };
  op.GetInputType = op.GetOutputType = [](const OrtCustomOp*, size_t) { return kType; };
  op.GetInputTypeCount = [](const OrtCustomOp*) { return kInputs; };
  op.GetOutputTypeCount = [](const OrtCustomOp*) { return size_t{1}; };
  op.GetInputCharacteristic =
      op.GetOutputCharacteristic = [](const OrtCustomOp*, size_t) { return INPUT_OUTPUT_REQUIRED; };
  op.GetInputMemoryType = [](const OrtCustomOp*, size_t) { return OrtMemTypeDefault; };
  op.GetVariadicInputMinArity = op.GetVariadicInputHomogeneity = op.GetVariadicOutputMinArity =
      op.GetVariadicOutputHomogeneity = [](const OrtCustomOp*) { return 1; };
  op.CreateKernelV2 = read_attributes;
  op.KernelComputeV2 = compute;
  op.KernelDestroy = [](void* kernel) { delete static_cast<Attributes*>(kernel); };
  return op;
}

/// `x * factor + sum(offsets)`. It refuses a negative number.
template <class T>
OrtStatus* stretch(void* kernel, OrtKernelContext* context) {
  const auto& attributes = *static_cast<Attributes*>(kernel);
  const Array x = input(context, 0);
  T* y = output(context, x.shape).data<T>();
  for (size_t i = 0; i < x.size; ++i) {
    if (x.data<T>()[i] < 0) return call(Slot::CreateStatus, ORT_FAIL, "a number is negative");
    y[i] = x.data<T>()[i] * static_cast<T>(attributes.factor);
    for (const int64_t offset : attributes.offsets) y[i] += static_cast<T>(offset);
  }
  return nullptr;
}

/// The first element of an input of any type of four bytes.
OrtStatus* first_element(void* /*kernel*/, OrtKernelContext* context) {
  *output(context, {}).data<int32_t>() = *input(context, 0).data<int32_t>();
  return nullptr;
}

/// Of the first generation: appends `suffix` to each string.
OrtCustomOp append() {
  OrtCustomOp op = describe<kString>([](const OrtCustomOp*) { return "Append"; }, nullptr);
  op.version = 8;
  op.CreateKernelV2 = nullptr;
  op.CreateKernel = [](const OrtCustomOp*, const OrtApi*, const OrtKernelInfo* info) -> void* {
    size_t size = get<size_t>(Slot::KernelInfoGetAttribute_string, info, "suffix", nullptr);
    std::vector<char> suffix(size);
    call(Slot::KernelInfoGetAttribute_string, info, "suffix", suffix.data(), &size);
    return new Attributes{1, suffix.data(), {}};
  };
  op.KernelCompute = [](void* kernel, OrtKernelContext* context) {
    const Array x = input(context, 0);
    const Array y = output(context, x.shape);
    for (size_t i = 0; i < x.size; ++i) {
      std::string text(get<size_t>(Slot::GetStringTensorElementLength, x.value, i), ' ');
      call(Slot::GetStringTensorElement, x.value, text.size(), i, text.data());
      text += static_cast<Attributes*>(kernel)->suffix;
      call(Slot::FillStringTensorElement, y.value, text.c_str(), i);
    }
  };
  return op;
}

const char* axpy_name(const OrtCustomOp* /*op*/) { return "Axpy"; }

/// `factor * x + y`.
OrtStatus* axpy(void* kernel, OrtKernelContext* context) {
  const Array x = input(context, 0);
  const float* y = input(context, 1).data<float>();
  float* z = output(context, x.shape).data<float>();
  for (size_t i = 0; i < x.size; ++i)
    z[i] = static_cast<Attributes*>(kernel)->factor * x.data<float>()[i] + y[i];
  return nullptr;
}

#ifdef __CUDACC__
/// It starts late, so that work which does not wait for its stream reads nothing of use.
__global__ void late_axpy(float factor, const float* x, const float* y, float* z, size_t size) {
  for (const long long start = clock64(); clock64() - start < 2'000'000;) {
  }
  const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < size) z[i] = factor * x[i] + y[i];
}

OrtStatus* axpy_on_gpu(void* kernel, OrtKernelContext* context) {
  const Array x = input(context, 0);
  const auto stream = get<cudaStream_t>(Slot::KernelContext_GetGPUComputeStream, context);
  late_axpy<<<x.size / 256 + 1, 256, 0, stream>>>(static_cast<Attributes*>(kernel)->factor,
                                                  x.data<float>(), input(context, 1).data<float>(),
                                                  output(context, x.shape).data<float>(), x.size);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr
                              : call(Slot::CreateStatus, ORT_FAIL, cudaGetErrorString(error));
}
#endif

std::vector<OrtCustomOp> operators() {
  const auto stretch_name = [](const OrtCustomOp*) { return "Stretch"; };
  std::vector<OrtCustomOp> all{
      describe<kFloat>(stretch_name, stretch<float>),
      describe<kInt64>(stretch_name, stretch<int64_t>),
      describe<kAny>([](const OrtCustomOp*) { return "First"; }, first_element),
      describe<kFloat, 2>(axpy_name, axpy), append()};
  const auto add_for_gpu = [&](OrtCustomOp op) {
    op.GetExecutionProviderType = [](const OrtCustomOp*) { return "CUDAExecutionProvider"; };
    all.push_back(op);
  };
  add_for_gpu(describe<kFloat>([](const OrtCustomOp*) { return "Abort"; },
                               [](void*, OrtKernelContext*) -> OrtStatus* { std::abort(); }));
#ifdef __CUDACC__
  add_for_gpu(describe<kFloat, 2>(axpy_name, axpy_on_gpu));
#endif
  return all;
}

}  // namespace

extern "C" OrtStatus* RegisterCustomOps(void* options, void* const* (*const* get_api)(uint32_t)) {
  table = (*get_api)(16);
  static const std::vector<OrtCustomOp> all = operators();
  void* domain = get<void*>(Slot::CreateCustomOpDomain, "test.custom");
  for (const OrtCustomOp& op : all) call(Slot::CustomOpDomain_Add, domain, &op);
  return call(Slot::AddCustomOpDomain, options, domain);
}
