// `OrtCompileApi`. Compiling a model loads it, which fills the kernel cache, and saves it as ONNX.

#include <algorithm>
#include <array>

#include "ort/c_api/objects.h"
#include "ort/c_api/table.h"

namespace subito::ort {
namespace {

struct Compilation {
  OrtSessionOptions options;
  std::optional<ModelSource> model{};
  SavedModel target{};
  uint32_t flags = 0;

  void run() const {
    constexpr uint32_t kErrorIfNoNodesCompiled = 1, kErrorIfOutputExists = 2;
    if (!model) reject("no model is given to compile");
    if ((flags & kErrorIfNoNodesCompiled) != 0) {
      throw Error(ErrorCode::NotImplemented, "Subito writes no compiled nodes into a model");
    }
    OrtSessionOptions saving = options;
    SavedModel& saved = saving.config.saved_model.emplace(target);
    if (!saved.write && saved.path.empty()) {
      const auto* path = std::get_if<std::filesystem::path>(&*model);
      if (!path) reject("no place is given for the compiled model");
      saved.path = std::filesystem::path(*path).replace_extension().concat("_ctx.onnx");
    }
    if ((flags & kErrorIfOutputExists) != 0 && std::filesystem::exists(saved.path)) {
      reject("{} exists already", saved.path.string());
    }
    open_session(*model, &saving);
  }
};

using Self = Compilation*;
using Function = void (*)();

template <class Lambda>
Function guarded(Lambda /*stateless*/) {
  return reinterpret_cast<Function>(returning_status<Lambda>(&Lambda::operator()));
}

/// In ONNX Runtime's order. .NET reads every member at start, so later ones are there too.
std::array<Function, 64> make_table() {
  const Function known[] = {
      reinterpret_cast<Function>(+[](Self it) { delete it; }),
      guarded([](const OrtEnv*, const OrtSessionOptions* options, Self* out) {
        *out = new Compilation{*required(options, "the session options")};
      }),
      guarded([](Self it, const PathChar* path) {
        it->model = std::filesystem::path(required(path, "the path"));
      }),
      guarded([](Self it, const std::byte* data, size_t size) {
        it->model = std::span(required(data, "the model"), size);
      }),
      guarded([](Self it, const PathChar* path) {
        it->target.path = required(path, "the path");
        it->target.write = nullptr;
      }),
      guarded([](Self it, const PathChar* path, size_t least_bytes) {
        it->target.data_file = required(path, "the path");
        it->target.least_external_bytes = least_bytes;
      }),
      guarded([](Self it, OrtAllocator* allocator, void** data, size_t* size) {
        it->target.write = [=](std::string_view bytes) {
          *data = copy_string(bytes, allocator);
          *size = bytes.size();
        };
      }),
      guarded([](Self, bool /*embed_context*/) {}),
      guarded([](const OrtEnv*, Self it) { it->run(); }),
      guarded([](Self it, uint32_t flags) { it->flags = flags; }),
      guarded([](Self, const PathChar* /*context_folder*/, const PathChar* /*name*/) {}),
      guarded([](Self it, GraphOptimizationLevel level) {
        it->options.config.optimization_level = static_cast<int>(level);
      }),
      guarded([](Self it, OrtStatus* (*write)(void*, const void*, size_t), void* state) {
        required(write, "the function");
        it->target.write = [=](std::string_view bytes) {
          throw_if_failed(write(state, bytes.data(), bytes.size()));
        };
      }),
  };
  std::array<Function, 64> table{};
  table.fill(guarded([] {
    throw Error(ErrorCode::NotImplemented,
                "Subito does not implement this option of a compilation");
  }));
  std::ranges::copy(known, table.begin());
  return table;
}

}  // namespace

void define_compile_api(Table& api) {
  api.define_plain<Slot::GetCompileApi>([] {
    static const auto table = make_table();
    return reinterpret_cast<const OrtCompileApi*>(table.data());
  });
}

}  // namespace subito::ort
