// Asks for the GPU, runs autoencoder.onnx, and shows where it ran.

#include <subito/subito.h>

#include <QApplication>
#include <QCommandLineParser>
#include <QElapsedTimer>
#include <QLabel>
#include <QTextStream>
#include <QTimer>
#include <algorithm>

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

}  // namespace

int main(int argc, char** argv) {
  const QApplication application(argc, argv);
  QCommandLineParser parser;
  parser.addHelpOption();
  parser.addPositionalArgument("model", "The path of autoencoder.onnx");
  parser.addOption({"print", "Print the window's text and quit"});
  parser.process(application);
  if (parser.positionalArguments().size() != 1) parser.showHelp(2);

  QLabel label;
  label.setTextFormat(Qt::PlainText);
  label.setWordWrap(true);
  label.setMargin(24);
  try {
    label.setText(run_model(parser.positionalArguments().front()));
  } catch (const subito::Error& error) {
    label.setText(error.what());
  }
  label.show();
  if (parser.isSet("print")) {
    QTextStream(stdout) << label.text() << '\n';
    QTimer::singleShot(0, &QApplication::quit);
  }
  return QApplication::exec();
}
