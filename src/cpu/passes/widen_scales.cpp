#include "cpu/passes/rewrites.h"
#include "ir/build.h"

namespace subito::cpu {

std::optional<ir::Value> with_float32_scales(ir::Value value) {
  if (!value.as<ir::QuantizedMatMul>() || value.operand(2).dtype() == DType::Float32) {
    return std::nullopt;
  }
  ir::Operands operands = value.operands();
  operands[2] = cast(operands[2], DType::Float32);
  return value.graph().add(value.op(), operands);
}

}  // namespace subito::cpu
