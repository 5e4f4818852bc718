#include "engine/execute/random_state.h"

#include <bit>
#include <random>

namespace subito::engine {
namespace {

/// One step of SplitMix64.
uint64_t split_mix(uint64_t& state) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30U) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27U) * 0x94d049bb133111eb;
  return bits ^ bits >> 31U;
}

uint64_t first_state(const onnx::Node& node) {
  const onnx::Attribute* seed = node.find_attribute("seed");
  if (seed == nullptr) {
    std::random_device entropy;
    return uint64_t{entropy()} << 32U | entropy();
  }
  const auto* real = std::get_if<float>(&seed->value);
  uint64_t state = real != nullptr ? std::bit_cast<uint32_t>(*real)
                                   : static_cast<uint64_t>(node.attribute<int64_t>("seed"));
  state = split_mix(state) + static_cast<uint64_t>(node.outputs[0]);
  return split_mix(state);
}

}  // namespace

uint64_t RandomState::next(const onnx::Node& node) {
  const std::scoped_lock lock(mutex_);
  if (!states_.contains(&node)) states_.emplace(&node, first_state(node));
  return split_mix(states_.at(&node));
}

}  // namespace subito::engine
