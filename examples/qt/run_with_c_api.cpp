// ONNX Runtime's C++ header is a wrapper of its C API, so this works with any compiler's Qt.

#include <onnxruntime_cxx_api.h>

#include <QElapsedTimer>
#include <array>
#include <filesystem>
#include <vector>

#include "run_model.h"

namespace {

/// Subito never moves to the CPU unasked, so the program decides, and tells its user why.
Ort::Session open_model(const Ort::Env& env, const std::filesystem::path& path, QString& note) {
  try {
    Ort::SessionOptions options;
    options.AppendExecutionProvider_CUDA(OrtCUDAProviderOptions());
    return {env, path.c_str(), options};
  } catch (const Ort::Exception& error) {
    if (error.GetOrtErrorCode() != ORT_EP_FAIL) throw;
    note = error.what();
    return {env, path.c_str(), Ort::SessionOptions()};
  }
}

}  // namespace

QString run_model(const QString& path) {
  const Ort::Env env;
  QString note;
  Ort::Session session = open_model(env, path.toStdU16String(), note);
  const std::array<int64_t, 3> shape{1, 80, 500};
  std::vector<float> halves(shape[1] * shape[2], 0.5F);
  const Ort::Value x =
      Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault),
                               halves.data(), halves.size(), shape.data(), shape.size());
  const char* input = "x";
  const char* output = "y";
  QElapsedTimer timer;
  timer.start();
  session.Run(Ort::RunOptions(), &input, &x, 1, &output, 1);
  return QString("The model ran on %1 in %2 ms.\n%3")
      .arg(note.isEmpty() ? "cuda:0" : "cpu")
      .arg(static_cast<double>(timer.nsecsElapsed()) / 1e6, 0, 'f', 2)
      .arg(note);
}
