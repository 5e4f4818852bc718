// Runs autoencoder.onnx on inputs of several lengths.

#include <subito/subito.h>

#include <algorithm>
#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: example autoencoder.onnx\n";
    return 2;
  }
  try {
    const subito::Session session(argv[1]);
    std::cout << "running on " << to_string(session.device()) << '\n';
    for (const int64_t frames : {100, 252}) {
      const subito::Tensor x(subito::DType::Float32, {1, 80, frames});
      std::ranges::fill(x.values<float>(), 0.5F);
      const auto y = std::get<subito::Tensor>(session.run({{"x", x}}).front());
      std::cout << y.shape()[2] << " frames, starting with " << y.values<float>()[0] << '\n';
    }
  } catch (const subito::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
