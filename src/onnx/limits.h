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
/// Their names, lists of inputs, and attributes other than tensors.
inline constexpr size_t kMaxGraphBytes = size_t{1} << 30;
/// A model's sparse tensors, once they are dense, may take this many bytes together, and
/// `kSparseGrowth` times their size in the file on top.
inline constexpr int64_t kSparseBytes = int64_t{1} << 26;
inline constexpr int64_t kSparseGrowth = 1024;
/// External tensors may name the same bytes, and each may be copied. Together they may take this
/// many bytes, and `kExternalReuse` times the size of their files on top.
inline constexpr int64_t kExternalBytes = int64_t{1} << 26;
inline constexpr int64_t kExternalReuse = 64;

}  // namespace subito::onnx
