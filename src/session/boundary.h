// What the functions of the public API have in common.
#pragma once

#include <map>
#include <new>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "engine/engine.h"

namespace subito {

/// Calls `work`, and turns the standard library's allocation failures into an `Error`.
template <class Work>
auto reporting_out_of_memory(Work work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw Error(ErrorCode::OutOfMemory, "out of host memory");
  } catch (const std::length_error&) {
    throw Error(ErrorCode::OutOfMemory, "out of host memory");
  }
}

/// A model's inputs and outputs by name.
class Ports {
 public:
  explicit Ports(const onnx::Model& model);

  /// Throws if an input is unknown or does not fit its declaration.
  std::vector<engine::Binding> bind(const Inputs& inputs, Device device) const;
  std::vector<onnx::Slot> slots_of(std::span<const OutputRequest> requests) const;

 private:
  const onnx::Graph& graph_;
  std::map<std::string_view, const onnx::Port*> inputs_;
  std::map<std::string_view, const onnx::Port*> outputs_;
};

}  // namespace subito
