// The types whose values and layouts ONNX Runtime's C API fixes.
//
// The tests compile this folder with ONNX Runtime's own header in place of this one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ort/c_api/slots.h"

struct OrtArenaCfg;
struct OrtApi;
struct OrtCompileApi;
struct OrtCustomHandleType;
struct OrtEpDevice;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtKeyValuePairs;
struct OrtMemoryInfo;
struct OrtStatus;
struct OrtSyncStream;
struct OrtValue;

enum OrtErrorCode : unsigned {
  ORT_OK = 0,
  ORT_FAIL = 1,
  ORT_INVALID_ARGUMENT = 2,
  ORT_NO_SUCHFILE = 3,
  ORT_RUNTIME_EXCEPTION = 6,
  ORT_INVALID_PROTOBUF = 7,
  ORT_NOT_IMPLEMENTED = 9,
  ORT_INVALID_GRAPH = 10,
  ORT_EP_FAIL = 11,
  ORT_MODEL_LOAD_CANCELED = 12,
};

enum ONNXType : unsigned {
  ONNX_TYPE_UNKNOWN = 0,
  ONNX_TYPE_TENSOR = 1,
  ONNX_TYPE_SEQUENCE = 2,
  ONNX_TYPE_MAP = 3,
  ONNX_TYPE_OPTIONAL = 6,
};

enum OrtAllocatorType : int { OrtDeviceAllocator = 0 };
enum OrtMemType : int { OrtMemTypeCPUInput = -2, OrtMemTypeCPUOutput = -1, OrtMemTypeDefault = 0 };
enum OrtDeviceMemoryType : unsigned {
  OrtDeviceMemoryType_DEFAULT = 0,
  OrtDeviceMemoryType_HOST_ACCESSIBLE = 5,
};
enum OrtHardwareDeviceType : unsigned {
  OrtHardwareDeviceType_CPU = 0,
  OrtHardwareDeviceType_GPU = 1,
};
enum OrtMemoryInfoDeviceType : unsigned {
  OrtMemoryInfoDeviceType_CPU = 0,
  OrtMemoryInfoDeviceType_GPU = 1,
};

enum OrtCustomOpInputOutputCharacteristic : unsigned {
  INPUT_OUTPUT_REQUIRED = 0,
  INPUT_OUTPUT_VARIADIC = 2,
};

// We only pass these on, or read them as numbers.
enum ExecutionMode : unsigned {};
enum GraphOptimizationLevel : unsigned {};
enum ONNXTensorElementDataType : unsigned {};
enum OrtCudnnConvAlgoSearch : unsigned {};
enum OrtExecutionProviderDevicePolicy : unsigned {};
enum OrtLanguageProjection : unsigned {};
enum OrtLoggingLevel : unsigned {};

using OrtLoggingFunction = void (*)(void* parameter, OrtLoggingLevel severity, const char* category,
                                    const char* id, const char* location, const char* message);
using RunAsyncCallbackFn = void (*)(void* user_data, OrtValue** outputs, size_t count,
                                    OrtStatus* status);
using EpSelectionDelegate = OrtStatus* (*)(const OrtEpDevice** devices, size_t count,
                                           const OrtKeyValuePairs* model_metadata,
                                           const OrtKeyValuePairs* runtime_metadata,
                                           const OrtEpDevice** chosen, size_t room,
                                           size_t* chosen_count, void* state);

using OrtCustomCreateThreadFn = const OrtCustomHandleType* (*)(void* options, void (*work)(void*),
                                                               void* parameter);
using OrtCustomJoinThreadFn = void (*)(const OrtCustomHandleType* thread);

/// Up to the last member that we read. `version` says which of them are there.
struct OrtCustomOp {
  using Self = const OrtCustomOp*;
  uint32_t version;
  void* (*CreateKernel)(Self, const OrtApi*, const OrtKernelInfo*);
  const char* (*GetName)(Self);
  const char* (*GetExecutionProviderType)(Self);
  ONNXTensorElementDataType (*GetInputType)(Self, size_t);
  size_t (*GetInputTypeCount)(Self);
  ONNXTensorElementDataType (*GetOutputType)(Self, size_t);
  size_t (*GetOutputTypeCount)(Self);
  void (*KernelCompute)(void* kernel, OrtKernelContext*);
  void (*KernelDestroy)(void* kernel);
  OrtCustomOpInputOutputCharacteristic (*GetInputCharacteristic)(Self, size_t);
  OrtCustomOpInputOutputCharacteristic (*GetOutputCharacteristic)(Self, size_t);
  OrtMemType (*GetInputMemoryType)(Self, size_t);
  int (*GetVariadicInputMinArity)(Self);
  int (*GetVariadicInputHomogeneity)(Self);
  int (*GetVariadicOutputMinArity)(Self);
  int (*GetVariadicOutputHomogeneity)(Self);
  OrtStatus* (*CreateKernelV2)(Self, const OrtApi*, const OrtKernelInfo*, void** kernel);
  OrtStatus* (*KernelComputeV2)(void* kernel, OrtKernelContext*);
  void (*InferOutputShapeFn)();
  int (*GetStartVersion)(Self);
  int (*GetEndVersion)(Self);
};

/// Later versions add members, which clients use only if `version` says that they are there.
struct OrtAllocator {
  uint32_t version;
  void* (*Alloc)(OrtAllocator* self, size_t size);
  void (*Free)(OrtAllocator* self, void* memory);
  const OrtMemoryInfo* (*Info)(const OrtAllocator* self);
  void* (*Reserve)(OrtAllocator* self, size_t size);
  OrtStatus* (*GetStats)(const OrtAllocator* self, OrtKeyValuePairs** out) noexcept;
  void* (*AllocOnStream)(OrtAllocator* self, size_t size, OrtSyncStream* stream);
};

/// Only the part that every release has: nothing says how long the caller's struct is.
struct OrtCUDAProviderOptions {
  int device_id;
  OrtCudnnConvAlgoSearch cudnn_conv_algo_search;
  size_t gpu_mem_limit;
  int arena_extend_strategy;
  int do_copy_in_default_stream;
  int has_user_compute_stream;
  void* user_compute_stream;
};

/// Likewise, up to the last member that we read.
struct OrtTensorRTProviderOptions {
  int device_id;
  int has_user_compute_stream;
  void* user_compute_stream;
  int trt_max_partition_iterations;
  int trt_min_subgraph_size;
  size_t trt_max_workspace_size;
  int trt_fp16_enable;
  int trt_int8_enable;
  const char* trt_int8_calibration_table_name;
  int trt_int8_use_native_calibration_table;
  int trt_dla_enable;
  int trt_dla_core;
  int trt_dump_subgraphs;
  int trt_engine_cache_enable;
  const char* trt_engine_cache_path;
};

namespace subito::ort {

/// Whether a slot has this signature. Only ONNX Runtime's header knows better.
template <Slot, class Signature>
inline constexpr bool kSlotHasSignature = true;

}  // namespace subito::ort
