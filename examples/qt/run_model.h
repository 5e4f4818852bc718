#pragma once

#include <QString>

/// Asks for the GPU, runs autoencoder.onnx, and says where it ran. Throws a `std::exception`.
QString run_model(const QString& path);
