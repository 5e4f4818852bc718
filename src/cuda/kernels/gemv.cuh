// The product of a few rows with weights, which takes as long as reading the weights.
//
// A block has a few tiles of 16 columns, and its warps take turns along k. Each lane copies the
// weights that it will use into a ring of its own, so the main loop has no barrier. The first
// copies start while the kernel before is still running.
//
// `Config` adds to what dequantize.cuh needs: kDepth, kMatrices, kTiles (of all matrices), kRows
// (the most of one block), kTensorCores, kConstantWeights and kHasPrologue. kBits is 0 for float
// weights.
#pragma once

#include "cuda/kernels/copies.cuh"
#include "cuda/kernels/gemv_math.cuh"

namespace subito::cuda {

template <class Config>
class GemvBlock {
 public:
  using T = typename Config::Element;
  static constexpr int kColumns = kGemvTileRows * Config::kTiles / Config::kMatrices;

  GemvBlock(const GemvProblem& p, char* shared)
      : first_row(Config::kRows == 1 ? 0 : blockIdx.x % p.row_groups * Config::kRows),
        rows(Config::kRows == 1 ? 1 : min(Config::kRows, p.rows - first_row)),
        first_column((Config::kRows == 1 ? blockIdx.x : blockIdx.x / p.row_groups) * kColumns),
        p_(p),
        shared_(shared),
        ring_bytes_(static_cast<int>(p.slots) * kSlotBytes) {
#pragma unroll
    for (int part = 0; part < 2 * Config::kTiles; ++part) {
      const i64 column = min(column_of(part / 2) + part % 2 * 8 + lane_ / 4, p.columns - 1);
      sources_[part] = static_cast<const char*>(matrix_of(part / 2).weights) + column * kRowBytes;
    }
  }

  /// Where a single row of `x` is to be put.
  T* staged() const { return reinterpret_cast<T*>(shared_ + kParameterBytes); }

  void start_copies() {
    copy_weights(0, warp_);
#pragma unroll
    for (int tile = 0; tile < Config::kTiles; ++tile) {
      if constexpr (Config::kBits != 0)
        copy_parameters<typename Config::Scale>(scales(tile), matrix_of(tile).scales, tile);
      if constexpr (Config::kHasZeroPoints)
        copy_parameters<typename Config::ZeroPoint>(zero_points(tile), matrix_of(tile).zero_points,
                                                    tile);
    }
    commit_copies();
#pragma unroll 1
    for (int stage = 1; stage < p_.stages; ++stage) {
      copy_weights(stage, warp_ + stage * warps_);
      commit_copies();
    }
  }

  void stage_row() const {
    using Vector = Pack<unsigned, 4>;
#pragma unroll 4
    for (int i = threadIdx.x; i < kStagedBytes / 16; i += blockDim.x) {
      reinterpret_cast<Vector*>(staged())[i] = static_cast<const Vector*>(p_.x)[i];
    }
  }

  /// Leaves each warp's sums in its ring.
  template <class Math>
  void multiply() {
    Math math(Config::kRows == 1 ? staged() : static_cast<const T*>(p_.x) + first_row * p_.x_pitch,
              p_.x_pitch, rows);
    math.prefetch(unit_of(warp_), unit_of(warp_) < kUnits);
    await_oldest();
    __syncthreads();
#pragma unroll 1
    for (int chunk = warp_, stage = 0; chunk * 4 < kUnits; chunk += warps_) {
      const int unit = unit_of(chunk);
      const int next = unit_of(chunk + warps_);
      Unit weights[Config::kTiles][2];
#pragma unroll
      for (int part = 0; part < 2 * Config::kTiles; ++part) {
        weights[part / 2][part % 2] =
            read(stage, part, kUnits % 4 == 0 ? unit : min(unit, kUnits - 1));
      }
      math.add(weights, unit, kUnits % 4 == 0 || unit < kUnits, next, next < kUnits);
      copy_weights(stage, chunk + p_.stages * warps_);
      commit_copies();
      stage = (stage + 1) & (p_.stages - 1);
      await_oldest();
    }
    __syncwarp();
    math.leave(reinterpret_cast<float*>(ring(warp_)));
    __syncthreads();
  }

  /// Adds up the warps' sums, always in the same order.
  void collect(float (&sums)[Config::kMatrices], int row, int column) const {
#pragma unroll 4
    for (int warp = 0; warp < warps_; ++warp) {
      const float* partials =
          reinterpret_cast<const float*>(ring(warp)) + row * Config::kTiles * kGemvTileRows;
#pragma unroll
      for (int i = 0; i < Config::kMatrices; ++i) sums[i] += partials[i * kColumns + column];
    }
  }

  const int first_row;
  const int rows;
  const int first_column;

 private:
  using Unit = WeightUnit<Config>;
  static constexpr int kUnits = Config::kDepth / Unit::kElements;
  static constexpr int kRowBytes = 16 * kUnits;
  static constexpr int kSlotBytes = Config::kTiles * kGemvTileRows * kGemvChunkBytes;
  static constexpr int kBlocks = Config::kDepth / Config::kBlock;
  template <class Parameter>
  static constexpr int kPitch = gemv_parameter_pitch(kBlocks * sizeof(Parameter));
  static constexpr int kScaleBytes =
      Config::kBits != 0 ? kGemvTileRows * kPitch<typename Config::Scale> : 0;
  static constexpr int kZeroPointBytes =
      Config::kHasZeroPoints ? kGemvTileRows * kPitch<typename Config::ZeroPoint> : 0;
  static constexpr int kParameterBytes = Config::kTiles * (kScaleBytes + kZeroPointBytes);
  static constexpr int kStagedBytes = Config::kRows == 1 ? Config::kDepth * sizeof(T) : 0;

  const QuantizedMatrix& matrix_of(int tile) const {
    return p_.matrices[tile * Config::kMatrices / Config::kTiles];
  }
  int column_of(int tile) const { return first_column + tile * kGemvTileRows % kColumns; }
  int unit_of(int chunk) const { return chunk * 4 + lane_ % 4; }

  char* scales(int tile) const { return shared_ + tile * (kScaleBytes + kZeroPointBytes); }
  char* zero_points(int tile) const { return scales(tile) + kScaleBytes; }
  char* ring(int warp) const {
    return shared_ + kParameterBytes + kStagedBytes + warp * ring_bytes_;
  }
  char* slot(int stage, int part) const {
    return ring(warp_) + stage * kSlotBytes + (part * 32 + lane_) * 16;
  }

  /// Copies `bytes` of an aligned 16, and zeroes the rest. It must have no eviction policy: for
  /// some addresses, CUDA 13.0 assembles that into an instruction that is illegal on sm_90.
  void copy(char* to, const char* from, int bytes) const {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes)
                 : "memory");
#else
    *reinterpret_cast<Pack<char, 16>*>(to) = load<16>(from, bytes);
#endif
  }

  void copy_weights(int stage, int chunk) const {
    if (chunk * 4 >= kUnits) return;
    const bool inside = kUnits % 4 == 0 || unit_of(chunk) < kUnits;
#pragma unroll
    for (int part = 0; part < 2 * Config::kTiles; ++part) {
      copy(slot(stage, part), sources_[part] + (inside ? unit_of(chunk) * 16 : 0), inside ? 16 : 0);
    }
  }

  /// A tile's rows follow each other in memory.
  template <class Parameter>
  void copy_parameters(char* to, const void* all, int tile) const {
    constexpr int kBytes = kBlocks * sizeof(Parameter);
    const int present = max(0, min(kGemvTileRows, p_.columns - column_of(tile))) * kBytes;
    const char* const first = static_cast<const char*>(all);
    for (int byte = threadIdx.x * 16; byte < kGemvTileRows * kBytes; byte += blockDim.x * 16) {
      copy(to + byte + byte / kBytes * (kPitch<Parameter> - kBytes),
           byte < present ? first + static_cast<i64>(column_of(tile)) * kBytes + byte : first,
           max(0, min(16, present - byte)));
    }
  }

  void await_oldest() const {
    if (p_.stages == 8) return await_copies<7>();
    p_.stages == 4 ? await_copies<3>() : await_copies<1>();
  }

  Unit read(int stage, int part, int unit) const {
    Unit weights{*reinterpret_cast<const Pack<unsigned, 4>*>(slot(stage, part))};
    if constexpr (Config::kBits != 0) {
      using Scale = typename Config::Scale;
      const int row = part % 2 * 8 + lane_ / 4;
#pragma unroll
      for (int i = 0; i < Unit::kBlocks; ++i) {
        const unsigned block = static_cast<unsigned>(unit * Unit::kElements) / Config::kBlock + i;
        weights.scales[i] =
            reinterpret_cast<const Scale*>(scales(part / 2) + row * kPitch<Scale>)[block];
        weights.zero_points[i] = zero_point_at<Config>(
            zero_points(part / 2) + row * kPitch<typename Config::ZeroPoint>, block);
      }
    }
    return weights;
  }

  const GemvProblem& p_;
  char* const shared_;
  const int ring_bytes_;
  const int lane_ = threadIdx.x % 32;
  const int warp_ = threadIdx.x / 32;
  const int warps_ = blockDim.x / 32;
  const char* sources_[2 * Config::kTiles];
};

template <class Config, class Problem, class Epilogue>
void gemv(const Problem& p, const Epilogue& epilogue) {
  extern __shared__ __align__(16) char shared[];
  using Block = GemvBlock<Config>;
  Block block(p, shared);
  if (!Config::kConstantWeights) await_inputs();
  block.start_copies();

  // A thread finishes the same column of every so many rows. The first one's loads start early.
  const int column = block.first_column + threadIdx.x % Block::kColumns;
  int row = column < p.columns ? threadIdx.x / Block::kColumns : block.rows;
  typename Epilogue::OfColumn of_column;
  typename Epilogue::OfRow of_row;
  const auto begin = [&] {
    await_inputs();
    if (row >= block.rows) return;
    of_column = epilogue.fetch_column(block.first_row + row, column, 1);
    of_row = epilogue.fetch_row(block.first_row + row, column, 1);
  };
  if constexpr (Config::kHasPrologue) {
    p.prologue.run(block.staged(), begin);
  } else {
    begin();
    block.stage_row();
  }
  if constexpr (Config::kTensorCores) {
    block.template multiply<TensorCoreGemvMath<Config>>();
  } else {
    block.template multiply<PlainGemvMath<Config>>();
  }
  while (row < block.rows) {
    float sums[Config::kMatrices] = {};
    block.collect(sums, row, column - block.first_column);
    epilogue.finish(block.first_row + row, column, 1, of_column, of_row, sums);
    row += blockDim.x / Block::kColumns;
    if (row < block.rows) of_row = epilogue.fetch_row(block.first_row + row, column, 1);
  }
}

}  // namespace subito::cuda
