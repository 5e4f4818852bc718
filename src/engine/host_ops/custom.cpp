// Nodes whose kernels the program supplies.
#include <algorithm>
#include <deque>
#include <mutex>

#include "base/error.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "engine/host_ops/host_kernel.h"
#include "onnx/ops/registry.h"
#include "subito/custom_operator.h"

namespace subito::engine {
namespace {

CustomNode::Port describe_port(const onnx::Model& model, Slot slot) {
  if (slot == kOmitted) return {};
  CustomNode::Port port{model.names[slot]};
  for (const auto* ports : {&model.graph.inputs, &model.graph.outputs, &model.overridable}) {
    for (const onnx::Port& it : *ports) {
      if (it.slot == slot && it.has_dtype) port.dtype = it.info.dtype;
    }
  }
  const auto constant = model.constants.find(slot);
  if (constant != model.constants.end() &&
      std::ranges::count(model.overridable, slot, &onnx::Port::slot) == 0) {
    port.dtype = constant->second.dtype();
    port.constant = constant->second;
  }
  return port;
}

CustomNode describe_node(const onnx::Model& model, const onnx::Node& node) {
  CustomNode result{node.name, node.opset};
  for (const Slot slot : node.inputs) result.inputs.push_back(describe_port(model, slot));
  for (const Slot slot : node.outputs) result.outputs.push_back(describe_port(model, slot));
  for (const auto& attribute : node.attributes) {
    std::visit(
        [&]<class T>(const T& value) {
          if constexpr (std::is_constructible_v<CustomNode::Attribute, std::in_place_type_t<T>,
                                                T>) {
            result.attributes.emplace(attribute->name, value);
          }
        },
        attribute->value);
  }
  return result;
}

/// Calls the program's code, whose exceptions may be of any type.
template <class Work>
void calling_out(const Work& work) {
  try {
    work();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fail(ErrorCode::OperatorFailure, "{}", error.what());
  }
}

class Call final : public KernelContext {
 public:
  Call(HostNode& node, Device device) : node_(node), device_(device) {}

  Device device() const override { return device_; }
  void* stream() const override { return stream_; }
  const std::vector<std::optional<Tensor>>& inputs() const override { return inputs_; }

  Tensor output(size_t index, DType dtype, std::vector<int64_t> shape) override {
    if (index >= outputs_.size()) {
      fail(ErrorCode::InvalidArgument, "the node has no output {}", index);
    }
    return outputs_[index].emplace(allocate(dtype, std::move(shape)));
  }

  void* scratch(size_t bytes) override {
    return scratch_.emplace_back(allocate(DType::UInt8, {static_cast<int64_t>(bytes)})).data();
  }

  void parallel_for(int64_t count, const std::function<void(int64_t)>& body) override {
    if (ThreadPool* pool = node_.frame().thread_pool()) {
      return pool->for_each(count, [&](int64_t task, int /*worker*/) { body(task); });
    }
    for (int64_t task = 0; task < count; ++task) body(task);
  }

  void run(const CustomKernel& kernel, std::vector<std::optional<Tensor>> inputs) {
    inputs_ = std::move(inputs);
    if (device_.kind == DeviceKind::Cpu) {
      calling_out([&] { kernel(*this); });
    } else {
      Sequence read;
      for (const auto& input : inputs_) read.push_back(input.value_or(Tensor()));
      node_.frame().context().enqueue(read, [&](void* stream) {
        stream_ = stream;
        calling_out([&] { kernel(*this); });
      });
    }
    for (size_t index = 0; index < outputs_.size(); ++index) {
      // A kernel may leave out an optional output. A node that reads it then fails.
      const std::optional<Tensor>& output = outputs_[index];
      node_.set(index, output ? SlotValue{*output} : SlotValue{});
    }
  }

 private:
  Tensor allocate(DType dtype, std::vector<int64_t> shape) {
    if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
      fail(ErrorCode::OperatorFailure, "its kernel asks for a tensor of a negative size");
    }
    if (device_ == node_.frame().device()) return node_.frame().allocate(dtype, std::move(shape));
    return {dtype, std::move(shape)};
  }

  HostNode& node_;
  Device device_;
  void* stream_ = nullptr;
  std::vector<std::optional<Tensor>> inputs_;
  std::vector<std::optional<Tensor>> outputs_{node_.output_count()};
  Sequence scratch_;
};

/// The operators that one node may take. Which it does may depend on types that only a run knows.
class Overloads {
 public:
  Overloads(CustomNode node, const std::vector<const CustomOperator*>& operators)
      : node_(std::move(node)) {
    for (const CustomOperator* it : operators) candidates_.emplace_back(*it);
    // So that a bad attribute fails the load.
    const auto is_rival = [&](const CustomOperator* it) {
      return it->device == operators[0]->device;
    };
    if (std::ranges::count_if(operators, is_rival) == 1) kernel_of(candidates_.front());
  }

  void run(HostNode& node) {
    Candidate& chosen = choose(node);
    const bool on_gpu = chosen.op.device == DeviceKind::Cuda;
    if (!on_gpu && node.frame().device().kind != DeviceKind::Cpu &&
        !node.node().kernel->computes_on_host) {
      ++node.frame().counters().host_nodes;
    }
    std::vector<std::optional<Tensor>> inputs(node.input_count());
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (!node.has_input(index)) continue;
      const bool wants_host = !on_gpu || node.tensor(index).dtype() == DType::String ||
                              std::ranges::count(chosen.op.host_inputs, index) > 0;
      inputs[index] = wants_host ? read_aligned(node, index) : on_device(node, index);
    }
    Call(node, on_gpu ? node.frame().device() : Device::cpu())
        .run(kernel_of(chosen), std::move(inputs));
  }

 private:
  struct Candidate {
    explicit Candidate(CustomOperator given) : op(std::move(given)) {}
    CustomOperator op;
    CustomKernel kernel;
  };

  Candidate& choose(HostNode& node) {
    for (Candidate& candidate : candidates_) {
      const auto& types = candidate.op.input_types;
      bool fits =
          candidate.op.device == DeviceKind::Cpu || node.frame().device().kind == DeviceKind::Cuda;
      for (size_t index = 0; index < types.size(); ++index) {
        fits &=
            !node.has_input(index) || !types[index] || node.tensor(index).dtype() == types[index];
      }
      if (fits) return candidate;
    }
    std::vector<std::string> given;
    for (size_t index = 0; index < node.input_count(); ++index) {
      given.emplace_back(node.has_input(index) ? to_string(node.tensor(index).dtype()) : "none");
    }
    fail(ErrorCode::InvalidModel, "the custom operator takes no inputs of the types {}",
         join(given, ", "));
  }

  const CustomKernel& kernel_of(Candidate& candidate) {
    const std::scoped_lock lock(mutex_);
    if (!candidate.kernel) calling_out([&] { candidate.kernel = candidate.op.create(node_); });
    return candidate.kernel;
  }

  /// A weight is uploaded once.
  Tensor on_device(HostNode& node, size_t index) {
    const Tensor& tensor = node.tensor(index);
    if (!on_host(tensor)) return tensor;
    const std::optional<Tensor>& weight = node_.inputs[index].constant;
    if (!weight) return node.frame().clone(tensor);
    const std::scoped_lock lock(mutex_);
    if (!weights_.contains(index)) {
      const Tensor uploaded = node.frame().clone(tensor);
      node.frame().context().synchronize();  // Other streams will read it.
      weights_.emplace(index, uploaded);
    }
    return weights_.at(index);
  }

  const CustomNode node_;
  std::deque<Candidate> candidates_;
  std::mutex mutex_;
  std::map<size_t, Tensor> weights_;
};

}  // namespace

bool set_up_custom_operator(NodeSetup& setup) {
  const onnx::Node& node = setup.node;
  std::vector<const CustomOperator*> operators;
  bool needs_gpu = false;
  for (const auto& it : setup.options.custom_operators) {
    if (it->name != node.op_type || it->domain != node.domain || node.opset < it->first_opset ||
        node.opset > it->last_opset) {
      continue;
    }
    if (it->device == DeviceKind::Cpu || it->device == setup.device) {
      operators.push_back(it.get());
    } else {
      needs_gpu = true;
    }
  }
  if (operators.empty()) {
    if (needs_gpu && onnx::find_operator(node.domain, node.op_type) == nullptr) {
      fail(ErrorCode::NotImplemented, "the custom operator runs only on a GPU");
    }
    return false;
  }
  if (!node.subgraphs.empty()) {
    fail(ErrorCode::NotImplemented, "a custom operator cannot have a graph as an attribute");
  }
  std::ranges::stable_sort(operators, std::greater(), &CustomOperator::device);
  const bool on_gpu = operators[0]->device == DeviceKind::Cuda;
  const auto overloads = std::make_shared<Overloads>(describe_node(setup.model, node), operators);
  setup.set_kernel({[overloads](HostNode& call) { overloads->run(call); },
                    on_gpu ? "the host calls a custom kernel, which works on the GPU"
                           : "it is a custom operator for the CPU",
                    !on_gpu});
  return true;
}

}  // namespace subito::engine
