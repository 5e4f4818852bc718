// What a model may ask of the reader. docs/limits.md lists these.
#pragma once

#include <cstddef>
#include <cstdint>

namespace subito::onnx {

inline constexpr int kNewestOpset = 28;
inline constexpr size_t kMaxRank = 16;
/// Of subgraphs and function calls together.
inline constexpr int kMaxNesting = 64;
/// Nodes and values, after functions are inlined.
inline constexpr size_t kMaxGraphSize = 4'000'000;
/// Of a sparse tensor once it is dense.
inline constexpr int64_t kMaxSparseBytes = int64_t{1} << 32;

}  // namespace subito::onnx
