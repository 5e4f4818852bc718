#include "onnx/ops/neural.h"

namespace subito::onnx {

std::vector<Operator> neural_operators() {
  std::vector<Operator> all;
  for (const std::span<const Operator> family : {
           convolution_operators(),
           normalization_operators(),
           pooling_operators(),
           resize_operators(),
       }) {
    all.insert(all.end(), family.begin(), family.end());
  }
  return all;
}

}  // namespace subito::onnx
