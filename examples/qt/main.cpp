// Asks for the GPU, runs autoencoder.onnx, and shows where it ran.

#include <QApplication>
#include <QCommandLineParser>
#include <QLabel>
#include <QTextStream>
#include <QTimer>
#include <exception>

#include "run_model.h"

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
  } catch (const std::exception& error) {
    label.setText(error.what());
  }
  label.show();
  if (parser.isSet("print")) {
    QTextStream(stdout) << label.text() << '\n';
    QTimer::singleShot(0, &QApplication::quit);
  }
  return QApplication::exec();
}
