#include "session/load.h"

#include <random>

#include "base/error.h"
#include "base/os/shared_library.h"
#include "engine/host_ops/host_kernel.h"
#include "engine/host_ops/registry.h"
#include "onnx/nms_limits.h"
#include "session/backends.h"
#include "subito/custom_operator.h"

namespace subito {
namespace {

void give_seeds(onnx::Graph& graph, std::mt19937& seeds) {
  for (onnx::Node& node : graph.nodes) {
    for (auto& [name, subgraph] : node.subgraphs) give_seeds(subgraph, seeds);
    if (!engine::is_random(node) || node.find_attribute("seed") != nullptr) continue;
    node.attributes.push_back(
        std::make_shared<onnx::Attribute>("seed", static_cast<int64_t>(seeds())));
  }
}

}  // namespace

onnx::Model load_model(const onnx::ModelFile& file, const SessionOptions& options) {
  check_load_stop(options);
  onnx::Model model = onnx::read_model(file, options.overrides);
  check_load_stop(options);
  if (options.seed) {
    std::mt19937 seeds(static_cast<uint32_t>(*options.seed));
    give_seeds(model.graph, seeds);
  }
  engine::make_host_kernels(model, options, device_for(options));
  onnx::tighten_nms_limits(model);
  check_load_stop(options);
  return model;
}

LibraryFunction load_function(const std::filesystem::path& library, const char* name) {
  const std::optional<SharedLibrary> opened =
      SharedLibrary::open(library.has_parent_path() ? std::filesystem::absolute(library) : library);
  if (!opened) {
    const std::string reason = SharedLibrary::why_open_failed();
    fail(ErrorCode::NoSuchFile, "cannot load {:?}: {}", library.string(),
         std::filesystem::exists(library) ? reason : "there is no such file");
  }
  LibraryFunction function{opened->native_handle(), nullptr};
  if (!opened->find(name, function.address)) {
    fail(ErrorCode::InvalidArgument, "{} has no function {}",
         library.empty() ? "the program" : library.string(), name);
  }
  return function;
}

void check_load_stop(const SessionOptions& options) {
  if (options.stop.stop_requested()) fail(ErrorCode::Cancelled, "the load was cancelled");
}

}  // namespace subito
