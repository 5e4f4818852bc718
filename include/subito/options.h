#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "subito/tensor.h"

namespace subito {

/// The type in which a float32 model keeps its weights and activations. Its inputs and outputs
/// keep their types, and sums accumulate in float32.
enum class Precision { Fp32, Fp16, Bf16 };

/// ONNX Runtime's four levels. All give the same answer, to rounding.
enum class Optimization { None, Basic, Extended, All };

/// Whose kernels tuning may choose. A library that is named gets every step that it accepts.
enum class KernelFamily { Fastest, Own, Cudnn, Cublaslt };

/// What tuning asks of cuDNN.
struct CudnnOptions {
  /// How many of cuDNN's plans for a step are timed: four, two, or its first choice.
  enum class Search { Exhaustive, Heuristic, Default };
  Search search = Search::Exhaustive;
  /// Activations are always channels-last, so without this cuDNN gets no convolutions.
  bool prefer_nhwc = true;
  /// Whether cuDNN also does what follows a convolution: bias, residual and activation.
  bool fuse_conv_bias = true;
  /// Whether a 1-D convolution is given as [N, C, 1, D], not [N, C, D, 1].
  bool conv1d_pad_to_nc1d = false;
  /// Whether a plan may take 32 MiB of workspace, not 4 MiB.
  bool use_max_workspace = true;
};

/// Settings that apply when the session runs on a GPU.
struct CudaOptions {
  int device_index = 0;
  /// Whether float32 MatMul, Conv and attention may round their operands to TF32.
  bool use_tf32 = true;
  /// Whether a shape that recurs is replayed as a CUDA graph.
  bool use_graphs = true;
  /// Whether a request gives the same bits every time. If not, a thread looks for faster kernels
  /// for a shape that recurs, which may move the last bits.
  bool deterministic = false;
  /// The `cudaStream_t` to run on. Without one the session makes its own.
  std::optional<void*> stream{};
  /// Caps the bytes that the session holds on the GPU. 0 is no cap.
  size_t memory_limit = 0;
  KernelFamily kernels = KernelFamily::Fastest;
  CudnnOptions cudnn{};
};

/// What takes the place of parts of a model's files. The tensors are on the host.
struct ModelOverrides {
  /// Fix the sizes of the inputs' axes that have these names, or these denotations.
  std::map<std::string, int64_t> sizes_by_name{};
  std::map<std::string, int64_t> sizes_by_denotation{};
  /// By name. Each has the dtype and shape of the one that it replaces, and must not change.
  std::map<std::string, Tensor> initializers{};
  /// The bytes of files of external data, by the name that the model has for them.
  std::map<std::filesystem::path, Tensor> data_files{};
};

/// Where to save the model, with its overrides, as an ONNX file that needs none of the old ones.
struct SavedModel {
  std::filesystem::path path{};
  /// If set, it is given the model's bytes, which then go to no file.
  std::function<void(std::string_view bytes)> write{};
  /// Beside `path`, for the initializers. Without a name, only a very large model has one.
  std::filesystem::path data_file{};
  size_t least_external_bytes = 1024;
};

/// Starts a thread that calls `work`, and returns a function that joins it.
using ThreadStarter = std::function<std::function<void()>(std::function<void()> work)>;

struct CustomOperator;

struct SessionOptions {
  /// Without a value: the GPU if one is usable, else the CPU. `Session::device` tells which.
  std::optional<DeviceKind> device{};
  Precision precision = Precision::Fp32;
  Optimization optimization = Optimization::All;
  /// The CPU threads of one run. 0 is one for each core that the process may use.
  int threads = 0;
  /// Where compiled kernels are kept. Empty is $SUBITO_CACHE_DIR, else the user's cache folder.
  std::filesystem::path cache_directory{};
  CudaOptions cuda{};
  ModelOverrides overrides{};
  std::optional<SavedModel> saved_model{};
  std::vector<std::shared_ptr<const CustomOperator>> custom_operators{};
  /// If set, it starts the CPU back end's threads.
  ThreadStarter start_thread{};
  /// A stop request ends the load with `ErrorCode::Cancelled`, once its current stage is over.
  std::stop_token stop{};
  /// Makes the random operators that have no seed of their own give the same in every session.
  std::optional<int64_t> seed{};
};

}  // namespace subito
