// Compiles only if the constants and structs of src/ort/c_api/abi.h are ONNX Runtime's.

#include <onnxruntime_c_api.h>

#include <cstddef>
#include <cstdint>

namespace ours {
#include "ort/c_api/abi.h"
}

#define SAME_VALUE(name) static_assert(int{ours::name} == int{name})
#define SAME_MEMBER(type, member)                                         \
  static_assert(offsetof(ours::type, member) == offsetof(type, member) && \
                sizeof(ours::type::member) == sizeof(type::member))

SAME_VALUE(ORT_OK);
SAME_VALUE(ORT_FAIL);
SAME_VALUE(ORT_INVALID_ARGUMENT);
SAME_VALUE(ORT_NO_SUCHFILE);
SAME_VALUE(ORT_RUNTIME_EXCEPTION);
SAME_VALUE(ORT_INVALID_PROTOBUF);
SAME_VALUE(ORT_NOT_IMPLEMENTED);
SAME_VALUE(ORT_INVALID_GRAPH);
SAME_VALUE(ORT_EP_FAIL);
SAME_VALUE(ORT_MODEL_LOAD_CANCELED);
SAME_VALUE(INPUT_OUTPUT_REQUIRED);
SAME_VALUE(INPUT_OUTPUT_VARIADIC);
SAME_VALUE(ONNX_TYPE_MAP);
SAME_VALUE(ONNX_TYPE_UNKNOWN);
SAME_VALUE(ONNX_TYPE_TENSOR);
SAME_VALUE(ONNX_TYPE_SEQUENCE);
SAME_VALUE(ONNX_TYPE_OPTIONAL);
SAME_VALUE(OrtDeviceAllocator);
SAME_VALUE(OrtMemTypeCPUInput);
SAME_VALUE(OrtMemTypeCPUOutput);
SAME_VALUE(OrtDeviceMemoryType_DEFAULT);
SAME_VALUE(OrtDeviceMemoryType_HOST_ACCESSIBLE);
SAME_VALUE(OrtHardwareDeviceType_CPU);
SAME_VALUE(OrtHardwareDeviceType_GPU);
SAME_VALUE(OrtMemTypeDefault);
SAME_VALUE(OrtMemoryInfoDeviceType_CPU);
SAME_VALUE(OrtMemoryInfoDeviceType_GPU);

SAME_MEMBER(OrtAllocator, Alloc);
SAME_MEMBER(OrtAllocator, Free);
SAME_MEMBER(OrtAllocator, Info);
SAME_MEMBER(OrtAllocator, GetStats);
SAME_MEMBER(OrtAllocator, AllocOnStream);
SAME_MEMBER(OrtCustomOp, CreateKernel);
SAME_MEMBER(OrtCustomOp, GetName);
SAME_MEMBER(OrtCustomOp, GetExecutionProviderType);
SAME_MEMBER(OrtCustomOp, GetInputType);
SAME_MEMBER(OrtCustomOp, GetInputTypeCount);
SAME_MEMBER(OrtCustomOp, GetOutputType);
SAME_MEMBER(OrtCustomOp, GetOutputTypeCount);
SAME_MEMBER(OrtCustomOp, KernelCompute);
SAME_MEMBER(OrtCustomOp, KernelDestroy);
SAME_MEMBER(OrtCustomOp, GetInputCharacteristic);
SAME_MEMBER(OrtCustomOp, GetInputMemoryType);
SAME_MEMBER(OrtCustomOp, GetVariadicInputMinArity);
SAME_MEMBER(OrtCustomOp, CreateKernelV2);
SAME_MEMBER(OrtCustomOp, KernelComputeV2);
SAME_MEMBER(OrtCustomOp, GetStartVersion);
SAME_MEMBER(OrtCustomOp, GetEndVersion);
SAME_MEMBER(OrtCUDAProviderOptions, device_id);
SAME_MEMBER(OrtCUDAProviderOptions, gpu_mem_limit);
SAME_MEMBER(OrtCUDAProviderOptions, has_user_compute_stream);
SAME_MEMBER(OrtCUDAProviderOptions, user_compute_stream);
SAME_MEMBER(OrtTensorRTProviderOptions, device_id);
SAME_MEMBER(OrtTensorRTProviderOptions, has_user_compute_stream);
SAME_MEMBER(OrtTensorRTProviderOptions, user_compute_stream);
SAME_MEMBER(OrtTensorRTProviderOptions, trt_fp16_enable);
SAME_MEMBER(OrtTensorRTProviderOptions, trt_engine_cache_enable);
SAME_MEMBER(OrtTensorRTProviderOptions, trt_engine_cache_path);
