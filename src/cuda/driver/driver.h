#pragma once

#include <cuda.h>

#include <string>

#include "subito/diagnosis.h"

// CUDA 13's header renames this to a symbol that drivers before 12.8 lack. The first still works.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float*, CUevent, CUevent);  // NOLINT: the driver's name.

namespace subito::cuda {

// cuda.h turns many of these names into versioned ones, both here and where they are called.
// clang-format off
#define SUBITO_DRIVER_FUNCTIONS(X)                                                                 \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString) X(cuDeviceGet)             \
  X(cuDeviceGetCount) X(cuDeviceGetAttribute) X(cuDeviceGetName) X(cuDeviceTotalMem)               \
  X(cuDevicePrimaryCtxRetain) X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuCtxSynchronize)            \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent)                 \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize)                        \
  X(cuEventElapsedTime) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost)              \
  X(cuMemcpyAsync) X(cuEventQuery) X(cuStreamIsCapturing) X(cuThreadExchangeStreamCaptureMode)     \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpy2DAsync) X(cuMemsetD8Async)                  \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncGetAttribute)               \
  X(cuFuncSetAttribute) X(cuLaunchKernelEx) X(cuGraphCreate) X(cuGraphDestroy)                     \
  X(cuGraphAddKernelNode) X(cuGraphKernelNodeSetAttribute) X(cuGraphInstantiateWithFlags)          \
  X(cuGraphExecDestroy) X(cuGraphExecKernelNodeSetParams) X(cuGraphLaunch) X(cuGraphUpload)        \
  X(cuTensorMapEncodeTiled) X(cuTensorMapEncodeIm2col) X(cuPointerGetAttributes)
// clang-format on

/// The driver's entry points, from libcuda.so.1 or nvcuda.dll.
struct Driver {
#define SUBITO_DECLARE(name) \
  decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  SUBITO_DRIVER_FUNCTIONS(SUBITO_DECLARE)
  /// Null before CUDA 12.3.
  SUBITO_DECLARE(cuGraphAddDependencies_v2)
#undef SUBITO_DECLARE
  int version = 0;  ///< 12040 for CUDA 12.4.
};

/// Opens and initialises the driver on the first call. Throws `DeviceUnavailable` with the cause.
const Driver& driver();

Finding inspect_driver();
/// The driver's version, as `Driver::version`, without starting CUDA. Throws `DeviceUnavailable` if
/// it is plain even so that there is no GPU to use.
int peek_at_driver();

[[noreturn]] void fail_driver_call(CUresult result, const char* call);

#define SUBITO_CUDA(name, ...)                                                 \
  do {                                                                         \
    const CUresult subito_result = ::subito::cuda::driver().name(__VA_ARGS__); \
    if (subito_result != CUDA_SUCCESS) fail_driver_call(subito_result, #name); \
  } while (false)

}  // namespace subito::cuda
