#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "subito/tensor.h"

namespace subito {

/// A node of a custom operator, as the model has it.
struct CustomNode {
  using Attribute = std::variant<int64_t, float, std::string, Tensor, std::vector<int64_t>,
                                 std::vector<float>, std::vector<std::string>>;
  struct Port {
    std::string name;  ///< Empty if it is omitted.
    /// Known for a constant, and for the model's own inputs and outputs.
    std::optional<DType> dtype{};
    std::optional<Tensor> constant{};
  };

  std::string name;
  int opset = 0;
  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  std::map<std::string, Attribute, std::less<>> attributes{};
};

/// One call of a custom kernel.
class KernelContext {
 public:
  /// Where the tensors are, apart from strings and `CustomOperator::host_inputs`.
  virtual Device device() const = 0;
  /// The `cudaStream_t` on which a GPU kernel queues its work. It need not wait for it.
  virtual void* stream() const = 0;
  /// One for each of the node's inputs, without a value if that is omitted.
  virtual const std::vector<std::optional<Tensor>>& inputs() const = 0;
  /// Makes an output, for the kernel to fill.
  virtual Tensor output(size_t index, DType dtype, std::vector<int64_t> shape) = 0;
  /// Memory on the device that lasts until the kernel's work is done.
  virtual void* scratch(size_t bytes) = 0;
  /// Calls `body` for each number below `count`, on the session's threads.
  virtual void parallel_for(int64_t count, const std::function<void(int64_t)>& body) = 0;

 protected:
  ~KernelContext() = default;
};

/// Several threads may call it at once. What it throws is that request's error.
using CustomKernel = std::function<void(KernelContext& context)>;

/// An operator that the program supplies. Several may share a name: a node takes the one that fits
/// its opset and its inputs' types, and is for the session's device, or else for the CPU.
struct CustomOperator {
  std::string domain;
  std::string name;
  /// Called once for each node.
  std::function<CustomKernel(const CustomNode& node)> create;
  DeviceKind device = DeviceKind::Cpu;
  /// Of the first inputs. Without a value, any type fits.
  std::vector<std::optional<DType>> input_types{};
  /// The inputs that a GPU kernel reads on the host.
  std::vector<size_t> host_inputs{};
  int first_opset = 0;
  int last_opset = std::numeric_limits<int>::max();
};

/// A function of a shared library, which stays loaded.
struct LibraryFunction {
  void* library;  ///< The system's handle.
  void (*address)();
};
/// An empty path is the program itself. Throws if there is no such library or function.
SUBITO_API LibraryFunction load_function(const std::filesystem::path& library, const char* name);

}  // namespace subito
