#include "ort/c_api/custom_operators.h"

#include <algorithm>
#include <sstream>

#include "base/os/paths.h"
#include "ort/c_api/table.h"

struct OrtCustomOpDomain {
  std::shared_ptr<subito::ort::OperatorDomain> shared;
};

namespace subito::ort {
namespace {

// The first versions of `OrtCustomOp` that have some members.
constexpr uint32_t kCharacteristics = 8;
constexpr uint32_t kMemoryTypes = 13;
constexpr uint32_t kArities = 14;
constexpr uint32_t kStatuses = 16;
constexpr uint32_t kOpsets = 17;

/// The last of `count` declared types serves all later positions, as a variadic one's does.
template <class Getter>
std::optional<DType> declared_type(const OrtCustomOp* op, Getter get, size_t count, size_t index) {
  const auto element = count == 0 ? 0 : static_cast<int>(get(op, std::min(index, count - 1)));
  return element == 0 ? std::nullopt : std::optional(static_cast<DType>(element));
}

/// A kernel may read its required inputs without looking whether they are there.
void check_inputs(const OrtCustomOp* op, const CustomNode& node) {
  const size_t count = op->GetInputTypeCount(op);
  bool is_variadic = false;
  for (size_t index = 0; index < count; ++index) {
    const auto kind = op->version >= kCharacteristics && op->GetInputCharacteristic
                          ? op->GetInputCharacteristic(op, index)
                          : INPUT_OUTPUT_REQUIRED;
    is_variadic = kind == INPUT_OUTPUT_VARIADIC;
    size_t needed = kind == INPUT_OUTPUT_REQUIRED ? 1 : 0;
    if (is_variadic && op->version >= kArities)
      needed = std::max(op->GetVariadicInputMinArity(op), 0);
    for (size_t at = index; at < index + needed; ++at) {
      if (at < node.inputs.size() && !node.inputs[at].name.empty()) continue;
      throw Error(ErrorCode::InvalidModel, fmt::format("its input {} is missing", at));
    }
  }
  if (!is_variadic && node.inputs.size() > count) {
    throw Error(ErrorCode::InvalidModel,
                fmt::format("it has {} inputs, but takes {}", node.inputs.size(), count));
  }
}

class Kernel {
 public:
  explicit Kernel(OrtKernelInfo info) : info_(std::move(info)) {
    const OrtCustomOp* op = info_.op;
    check_inputs(op, info_.node);
    for (const CustomNode::Port& input : info_.node.inputs) {
      info_.constants.push_back(input.constant ? std::make_shared<OrtValue>(*input.constant)
                                               : nullptr);
    }
    if (op->version >= kStatuses && op->CreateKernelV2) {
      throw_if_failed(op->CreateKernelV2(op, the_api(), &info_, &state_));
    } else {
      state_ = op->CreateKernel(op, the_api(), &info_);
    }
  }
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  ~Kernel() { destroy_(state_); }

  void compute(KernelContext& call) const {
    OrtKernelContext context{info_, call};
    for (const std::optional<Tensor>& input : call.inputs()) {
      std::optional<OrtValue>& value = context.inputs.emplace_back();
      if (input) value.emplace(*input);
    }
    context.outputs.resize(info_.node.outputs.size());
    if (info_.op->version >= kStatuses && info_.op->KernelComputeV2) {
      return throw_if_failed(info_.op->KernelComputeV2(state_, &context));
    }
    info_.op->KernelCompute(state_, &context);
  }

 private:
  OrtKernelInfo info_;
  /// Programs often destroy an operator before the session that has its kernels.
  void (*destroy_)(void*) = info_.op->KernelDestroy;
  void* state_ = nullptr;
};

/// Null if it is for a provider that Subito lacks.
std::shared_ptr<CustomOperator> adapt(OrtKernelInfo info) {
  const OrtCustomOp* op = info.op;
  const char* named = op->GetExecutionProviderType ? op->GetExecutionProviderType(op) : nullptr;
  const std::string_view provider = named ? named : kCpuProvider;
  if (provider != kCpuProvider && provider != kCudaProvider) return nullptr;
  auto result = std::make_shared<CustomOperator>();
  result->domain = info.domain == "ai.onnx" ? "" : info.domain;
  result->name = required(op->GetName(op), "an operator's name");
  if (provider == kCudaProvider) {
    result->device = DeviceKind::Cuda;
  } else {
    info.device = Device::cpu();
  }
  const size_t count = op->GetInputTypeCount(op);
  for (size_t index = 0; index < count; ++index) {
    result->input_types.push_back(declared_type(op, op->GetInputType, count, index));
    if (op->version >= kMemoryTypes && op->GetInputMemoryType &&
        op->GetInputMemoryType(op, index) == OrtMemTypeCPUInput) {
      result->host_inputs.push_back(index);
    }
  }
  if (op->version >= kOpsets && op->GetStartVersion && op->GetEndVersion) {
    // A model need not import a custom domain, and its nodes then have the opset 0.
    if (const int first = op->GetStartVersion(op); first > 1) result->first_opset = first;
    result->last_opset = op->GetEndVersion(op);
  }
  result->create = [info](const CustomNode& node) -> CustomKernel {
    OrtKernelInfo own = info;
    own.node = node;
    return [kernel = std::make_shared<Kernel>(std::move(own))](KernelContext& call) {
      kernel->compute(call);
    };
  };
  return result;
}

}  // namespace

std::vector<std::shared_ptr<const CustomOperator>> custom_operators(
    const OrtSessionOptions& options, const Logger& logger) {
  Device gpu = Device::cuda();
  for (const Provider& provider : options.config.providers) {
    const auto index = provider.options.find("device_id");
    if (index != provider.options.end()) std::istringstream(index->second) >> gpu.index;
  }
  std::vector<std::shared_ptr<const CustomOperator>> operators;
  for (const auto& domain : options.domains) {
    for (const OrtCustomOp* op : domain->operators) {
      auto adapted = adapt({op, {}, domain->name, gpu, {logger}, options.config.entries});
      if (adapted) operators.push_back(std::move(adapted));
    }
  }
  return operators;
}

void* register_custom_operators(OrtSessionOptions& options, const std::filesystem::path& library,
                                const char* function) {
  const LibraryFunction found = load_function(library, function);
  using Register = OrtStatus* (*)(OrtSessionOptions*, const void* api_base);
  throw_if_failed(reinterpret_cast<Register>(found.address)(&options, api_base()));
  return found.library;
}

void define_custom_operators(Table& api) {
  using enum Slot;
  using Options = OrtSessionOptions;
  using Domain = OrtCustomOpDomain;
  api.define<CreateCustomOpDomain>([](const char* name, Domain** out) {
    *out =
        new Domain{std::make_shared<OperatorDomain>(OperatorDomain{required(name, "the domain")})};
  });
  api.define_release<ReleaseCustomOpDomain, Domain>();
  api.define<CustomOpDomain_Add>([](Domain* it, const OrtCustomOp* op) {
    it->shared->operators.push_back(required(op, "the operator"));
  });
  api.define<AddCustomOpDomain>([](Options* it, Domain* domain) {
    it->domains.push_back(required(domain, "the domain")->shared);
  });
  api.define<RegisterCustomOpsLibrary>([](Options* it, const char* path, void** handle) {
    *handle = register_custom_operators(*it, path_from_utf8(required(path, "the path")));
  });
  api.define<RegisterCustomOpsLibrary_V2>([](Options* it, const PathChar* path) {
    register_custom_operators(*it, required(path, "the path"));
  });
  api.define<RegisterCustomOpsUsingFunction>([](Options* it, const char* name) {
    register_custom_operators(*it, {}, required(name, "the function's name"));
  });
}

}  // namespace subito::ort

std::optional<subito::DType> OrtKernelInfo::input_type(size_t index) const {
  const auto declared =
      subito::ort::declared_type(op, op->GetInputType, op->GetInputTypeCount(op), index);
  return declared ? declared : node.inputs.at(index).dtype;
}

std::optional<subito::DType> OrtKernelInfo::output_type(size_t index) const {
  const auto declared =
      subito::ort::declared_type(op, op->GetOutputType, op->GetOutputTypeCount(op), index);
  return declared ? declared : node.outputs.at(index).dtype;
}
