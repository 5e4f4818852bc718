#include "onnx/ops/neural.h"

namespace subito::onnx {

std::vector<Operator> neural_operators() {
  std::vector<Operator> all;
  for (const std::span<const Operator> family : {
           attention_operators(),
           contrib_attention_operators(),
           contrib_layer_operators(),
           contrib_qlinear_operators(),
           contrib_quantized_operators(),
           convolution_operators(),
           detection_operators(),
           grid_operators(),
           linear_attention_operators(),
           loss_operators(),
           normalization_operators(),
           pooling_operators(),
           recurrent_operators(),
           resize_operators(),
           signal_operators(),
       }) {
    all.insert(all.end(), family.begin(), family.end());
  }
  return all;
}

}  // namespace subito::onnx
