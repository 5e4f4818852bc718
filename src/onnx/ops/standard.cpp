#include "onnx/ops/standard.h"

namespace subito::onnx {

std::vector<Operator> standard_operators() {
  std::vector<Operator> all;
  for (const std::span<const Operator> family :
       {activation_operators(), cast_operators(), einsum_operators(), elementwise_operators(),
        flex_attention_operators(), generator_operators(), indexing_operators(), matrix_operators(),
        ngram_operators(), quantization_operators(), random_operators(), reduction_operators(),
        selection_operators(), shape_operators(), slicing_operators()}) {
    all.insert(all.end(), family.begin(), family.end());
  }
  return all;
}

}  // namespace subito::onnx
