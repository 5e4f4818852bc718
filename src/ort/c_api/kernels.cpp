// What the kernel of a custom operator can ask, when it is made and when it runs.

#include <algorithm>
#include <utility>

#include "ort/c_api/custom_operators.h"
#include "ort/c_api/table.h"
#include "subito/device.h"

namespace subito::ort {
namespace {

using Info = const OrtKernelInfo*;
using Context = const OrtKernelContext*;

template <class T>
const T& attribute(Info info, const char* name) {
  const auto found = info->node.attributes.find(required(name, "the attribute's name"));
  const T* value = found != info->node.attributes.end() ? std::get_if<T>(&found->second) : nullptr;
  if (!value) reject("the node has no attribute \"{}\" of that type", name);
  return *value;
}

template <class T>
void write_list(const std::vector<T>& list, T* out, size_t* size) {
  const size_t room = std::exchange(*size, list.size());
  if (!out) return;
  if (room < list.size())
    reject("the list has {} entries, but the buffer has {}", list.size(), room);
  std::ranges::copy(list, out);
}

const CustomNode::Port& port_at(const std::vector<CustomNode::Port>& ports, size_t index) {
  if (index >= ports.size()) reject("index {} is out of range for {} values", index, ports.size());
  return ports[index];
}

void define_attributes(Table& api) {
  using enum Slot;
  api.define<KernelInfoGetAttribute_float>(
      [](Info it, const char* name, float* out) { *out = attribute<float>(it, name); });
  api.define<KernelInfoGetAttribute_int64>(
      [](Info it, const char* name, int64_t* out) { *out = attribute<int64_t>(it, name); });
  api.define<KernelInfoGetAttribute_string>([](Info it, const char* name, char* out, size_t* size) {
    write_text(attribute<std::string>(it, name), out, size);
  });
  api.define<KernelInfoGetAttributeArray_float>(
      [](Info it, const char* name, float* out, size_t* size) {
        write_list(attribute<std::vector<float>>(it, name), out, size);
      });
  api.define<KernelInfoGetAttributeArray_int64>(
      [](Info it, const char* name, int64_t* out, size_t* size) {
        write_list(attribute<std::vector<int64_t>>(it, name), out, size);
      });
  api.define<KernelInfoGetAttributeArray_string>(
      [](Info it, const char* name, OrtAllocator* allocator, char*** out, size_t* size) {
        const auto& texts = attribute<std::vector<std::string>>(it, name);
        *size = texts.size();
        if (!out) return;
        *out = allocate_array<char*>(allocator, texts.size());
        std::ranges::transform(texts, *out,
                               [&](const auto& text) { return copy_string(text, allocator); });
      });
  api.define<KernelInfoGetAttribute_tensor>(
      [](Info it, const char* name, OrtAllocator* allocator, OrtValue** out) {
        *out = new OrtValue(copy_tensor(attribute<Tensor>(it, name), allocator));
      });
}

void define_info(Table& api) {
  using enum Slot;
  api.define<CopyKernelInfo>([](Info it, OrtKernelInfo** out) { *out = new OrtKernelInfo(*it); });
  api.define_release<ReleaseKernelInfo, OrtKernelInfo>();
  api.define<KernelInfo_GetInputCount>([](Info it, size_t* out) { *out = it->node.inputs.size(); });
  api.define<KernelInfo_GetOutputCount>(
      [](Info it, size_t* out) { *out = it->node.outputs.size(); });
  api.define<KernelInfo_GetInputName>([](Info it, size_t index, char* out, size_t* size) {
    write_text(port_at(it->node.inputs, index).name, out, size);
  });
  api.define<KernelInfo_GetOutputName>([](Info it, size_t index, char* out, size_t* size) {
    write_text(port_at(it->node.outputs, index).name, out, size);
  });
  api.define<KernelInfo_GetInputTypeInfo>([](Info it, size_t index, OrtTypeInfo** out) {
    port_at(it->node.inputs, index);
    *out = new_tensor_type(it->input_type(index));
  });
  api.define<KernelInfo_GetOutputTypeInfo>([](Info it, size_t index, OrtTypeInfo** out) {
    port_at(it->node.outputs, index);
    *out = new_tensor_type(it->output_type(index));
  });
  api.define<KernelInfoGetConstantInput_tensor>(
      [](Info it, size_t index, int* is_constant, const OrtValue** out) {
        *out = index < it->constants.size() ? it->constants[index].get() : nullptr;
        *is_constant = *out ? 1 : 0;
      });
  api.define<KernelInfo_GetNodeName>(
      [](Info it, char* out, size_t* size) { write_text(it->node.name, out, size); });
  api.define<KernelInfo_GetOperatorDomain>(
      [](Info it, char* out, size_t* size) { write_text(it->domain, out, size); });
  api.define<KernelInfo_GetOperatorType>(
      [](Info it, char* out, size_t* size) { write_text(it->op->GetName(it->op), out, size); });
  api.define<KernelInfo_GetOperatorSinceVersion>(
      [](Info it, int* out) { *out = std::max(it->node.opset, 1); });
  api.define<KernelInfo_GetConfigEntries>(
      [](Info it, OrtKeyValuePairs** out) { *out = new OrtKeyValuePairs(it->session_entries); });
  api.define<KernelInfoGetAllocator>([](Info it, OrtMemType type, OrtAllocator** out) {
    *out =
        shared_allocator(OrtMemoryInfo::of(type == OrtMemTypeDefault ? it->device : Device::cpu()));
  });
}

void define_logging(Table& api) {
  using enum Slot;
  api.define<KernelInfo_GetLogger>([](Info it, const OrtLogger** out) { *out = &it->logger; });
  api.define<KernelContext_GetLogger>(
      [](Context it, const OrtLogger** out) { *out = &it->info.logger; });
  api.define<Logger_LogMessage>([](const OrtLogger* it, OrtLoggingLevel level, const char* message,
                                   const PathChar*, int, const char*) {
    const auto severity = static_cast<Severity>(level);
    if (severity >= it->threshold) it->write(severity, required(message, "the message"));
  });
  api.define<Logger_GetLoggingSeverityLevel>([](const OrtLogger* it, OrtLoggingLevel* out) {
    *out = static_cast<OrtLoggingLevel>(it->threshold);
  });
}

/// An output that may have any type has that of the first input that may.
DType output_type(const OrtKernelContext& context, size_t index) {
  if (const std::optional<DType> declared = context.info.output_type(index)) return *declared;
  const OrtCustomOp* op = context.info.op;
  for (size_t at = 0; at < std::min(op->GetInputTypeCount(op), context.inputs.size()); ++at) {
    const std::optional<OrtValue>& input = context.inputs[at];
    if (input && static_cast<int>(op->GetInputType(op, at)) == 0) return input->tensor().dtype();
  }
  reject("neither the operator nor the model declares the type of its output {}", index);
}

/// By their numbers in ONNX Runtime's cuda_resource.h. Subito shares no handle of a library.
void* cuda_resource(const KernelContext& call, int id) {
  constexpr int kStream = 10000, kDeviceId = 10004, kLast = 10012;
  if (call.device().kind != DeviceKind::Cuda || id < kStream || id > kLast) {
    reject("a kernel on {} has no resource {}", to_string(call.device()), id);
  }
  if (id == kDeviceId) return reinterpret_cast<void*>(static_cast<intptr_t>(call.device().index));
  return id == kStream ? call.stream() : nullptr;
}

void define_context(Table& api) {
  using enum Slot;
  api.define<KernelContext_GetInputCount>(
      [](Context it, size_t* out) { *out = it->inputs.size(); });
  api.define<KernelContext_GetOutputCount>(
      [](Context it, size_t* out) { *out = it->outputs.size(); });
  api.define<KernelContext_GetInput>([](Context it, size_t index, const OrtValue** out) {
    *out = nullptr;
    if (index >= it->inputs.size()) return;
    if (const std::optional<OrtValue>& input = it->inputs[index]) *out = &*input;
  });
  api.define<KernelContext_GetOutput>(
      [](OrtKernelContext* it, size_t index, const int64_t* sizes, size_t rank, OrtValue** out) {
        *out = nullptr;
        if (index >= it->outputs.size()) return;
        const std::vector shape(sizes, sizes + rank);
        std::optional<OrtValue>& output = it->outputs[index];
        if (!output) output.emplace(it->call.output(index, output_type(*it, index), shape));
        if (output->tensor().shape() != shape)
          reject("the output {} already has another shape", index);
        *out = &*output;
      });
  api.define<KernelContext_GetGPUComputeStream>(
      [](Context it, void** out) { *out = it->call.stream(); });
  api.define<KernelContext_GetResource>(
      [](Context it, int, int id, void** out) { *out = cuda_resource(it->call, id); });
  api.define<KernelContext_GetAllocator>(
      [](Context, const OrtMemoryInfo* memory, OrtAllocator** out) {
        *out = new_allocator(*required(memory, "the memory info"));
      });
  api.define<KernelContext_GetScratchBuffer>(
      [](Context it, const OrtMemoryInfo* memory, size_t bytes, void** out) {
        if (required(memory, "the memory info")->device() != it->call.device()) {
          reject("the kernel's scratch memory is on {}", to_string(it->call.device()));
        }
        *out = it->call.scratch(bytes);
      });
  api.define<KernelContext_ParallelFor>([](Context it, void (*body)(void*, size_t), size_t count,
                                           size_t, void* data) {
    it->call.parallel_for(static_cast<int64_t>(count), [&](int64_t index) { body(data, index); });
  });
}

}  // namespace

void define_kernels(Table& api) {
  define_attributes(api);
  define_info(api);
  define_logging(api);
  define_context(api);
}

}  // namespace subito::ort
