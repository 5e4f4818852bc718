#include <subito/subito.h>

#include <QElapsedTimer>
#include <algorithm>

#include "run_model.h"

namespace {

/// Subito never moves to the CPU unasked, so the program decides, and tells its user why.
subito::Session open_model(const std::string& path, QString& note) {
  try {
    return subito::Session(path, {.device = subito::DeviceKind::Cuda});
  } catch (const subito::Error& error) {
    if (error.code() != subito::ErrorCode::DeviceUnavailable) throw;
    note = error.what();
    return subito::Session(path, {.device = subito::DeviceKind::Cpu});
  }
}

}  // namespace

QString run_model(const QString& path) {
  QString note;
  const subito::Session session = open_model(path.toStdString(), note);
  const subito::Tensor x(subito::DType::Float32, {1, 80, 500});
  std::ranges::fill(x.values<float>(), 0.5F);
  QElapsedTimer timer;
  timer.start();
  session.run({{"x", x}});
  return QString("The model ran on %1 in %2 ms.\n%3")
      .arg(QString::fromStdString(to_string(session.device())))
      .arg(static_cast<double>(timer.nsecsElapsed()) / 1e6, 0, 'f', 2)
      .arg(note);
}
