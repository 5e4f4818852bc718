// Any bytes are a model or a `subito::Error`. Every other exception is a finding.
#include "onnx/model.h"
#include "onnx/reader/read_model.h"
#include "target.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  subito::onnx::read_model({{{reinterpret_cast<const char*>(data), size}, nullptr}, {}});
  return 0;
} catch (const subito::Error& error) {
  if (error.code() == subito::ErrorCode::Internal) throw;
  if (error.code() == subito::ErrorCode::OutOfMemory) throw;
  return 0;
}
