// A squeeze-and-excitation block in one launch: a sum over the pixels, two small products, and the
// scaling of the channels. A cluster has an image, and each of its blocks a slice of the channels.
// So only the first product's partial sums cross between blocks.
//
// `Config` has Element, kThreads and the sizes: kPixels, kChannels, kSlice, kBlocks, kHidden, and
// kPaddedHidden, which is whole vectors. `Epilogues` has one for each of the four parts. They hand
// their results on in shared memory: the channels' at its start, and the hidden units' after those.
#pragma once

#include "cuda/kernels/hopper.cuh"
#include "cuda/kernels/region.cuh"

namespace subito::cuda {

/// Deals `Rows` rows to the block's threads. Each gets as many lanes as there are.
template <int Threads, int Rows>
struct RowLanes {
  static constexpr int kLanes = [] {
    int lanes = 32;
    while (lanes * Rows > Threads) lanes /= 2;
    return lanes;
  }();
  static int row() { return threadIdx.x / kLanes; }
  static int lane() { return threadIdx.x % kLanes; }

  static float total(float part) {
#pragma unroll
    for (int mask = kLanes / 2; mask > 0; mask /= 2) part += exchange(part, mask);
    return part;
  }
};

/// A thread's share of a matrix of weights, which it fetches into registers at once.
template <class T, int Threads, int Rows, int Columns>
class HeldRows : public RowLanes<Threads, Rows> {
 public:
  HeldRows(const T* first, int pitch, int rows, int columns) {
    const T* const weights = first + this->row() * pitch;
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (this->row() < rows && column(i) < columns) held_[i] = load<kUnit>(weights + column(i));
    }
  }

  /// The row times `x`, in each of its lanes. `x` has zeros past the matrix's columns.
  float times(const float* x) const {
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if ((i + 1) * kStep > Columns && column(i) >= Columns) break;
      const Pack<float, kUnit> terms = load<kUnit>(x + column(i));
#pragma unroll
      for (int v = 0; v < kUnit; ++v) sums[v % 2] += held_[i][v] * terms[v];
    }
    return this->total(sums[0] + sums[1]);
  }

 private:
  static constexpr int kUnit = 16 / sizeof(T);
  static constexpr int kStep = HeldRows::kLanes * kUnit;
  static constexpr int kVectors = (Columns + kStep - 1) / kStep;

  static int column(int i) { return HeldRows::lane() * kUnit + i * kStep; }

  Pack<T, kUnit> held_[kVectors] = {};
};

/// One result of a thread on its way through an epilogue, whose operands it fetches at once.
template <class Epilogue>
class Pending {
 public:
  Pending(const Epilogue& epilogue, bool is_own, int column)
      : epilogue_(epilogue), is_own_(is_own), column_(column) {
    if (!is_own) return;
    of_column_ = epilogue.fetch_column(blockIdx.x, column, 1);
    of_row_ = epilogue.fetch_row(blockIdx.x, column, 1);
  }

  /// The whole block then sees it.
  void finish(float sum) const {
    const float sums[] = {sum};
    if (is_own_) epilogue_.finish(blockIdx.x, column_, 1, of_column_, of_row_, sums);
    __syncthreads();
  }

 private:
  const Epilogue& epilogue_;
  const bool is_own_;
  const int column_;
  typename Epilogue::OfColumn of_column_;
  typename Epilogue::OfRow of_row_;
};

/// Deals the pixels of a slice to the block's threads, each with one vector of `Width` channels.
template <class Config, int Width>
struct PixelLanes {
  static constexpr int kLanes = least(Config::kThreads / (Config::kSlice / Width), Config::kPixels);
  static constexpr int kEach = (Config::kPixels + kLanes - 1) / kLanes;
  static constexpr int kInFlight = least(kEach, 8);
  static int lane() { return threadIdx.x / (Config::kSlice / Width); }
  static int channel() { return threadIdx.x % (Config::kSlice / Width) * Width; }

  /// Calls `use(pixel, fetch(pixel))` for each of this thread's.
  static void for_each(auto fetch, auto use) {
#pragma unroll 1
    for (int done = 0; done < kEach; done += kInFlight) {
      const auto pixel = [&](int i) { return lane() + (done + i) * kLanes; };
      decltype(fetch(0)) fetched[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) fetched[i] = fetch(min(pixel(i), Config::kPixels - 1));
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (pixel(i) < Config::kPixels) use(pixel(i), fetched[i]);
      }
    }
  }
};

/// The sum of the channel that is this thread's row, among the `count` from `x` on.
template <class Config, class T>
float sum_pixels(const T* x, int pixel_pitch, int count) {
  constexpr int kUnit = 16 / sizeof(T);
  using Pixels = PixelLanes<Config, kUnit>;
  using Channels = RowLanes<Config::kThreads, Config::kSlice>;
  __shared__ float parts[Config::kSlice][Pixels::kLanes | 1];
  if (Pixels::lane() < Pixels::kLanes && Pixels::channel() < count) {
    float sums[kUnit] = {};
    Pixels::for_each(
        [&](int pixel) { return load<kUnit>(x + pixel * pixel_pitch + Pixels::channel()); },
        [&](int, const Pack<T, kUnit>& terms) {
#pragma unroll
          for (int v = 0; v < kUnit; ++v) sums[v] += terms[v];
        });
#pragma unroll
    for (int v = 0; v < kUnit; ++v) parts[Pixels::channel() + v][Pixels::lane()] = sums[v];
  }
  __syncthreads();
  float sum = 0;
#pragma unroll
  for (int i = 0; i < Pixels::kLanes; i += Channels::kLanes) {
    if (Channels::row() < count && i + Channels::lane() < Pixels::kLanes)
      sum += parts[Channels::row()][i + Channels::lane()];
  }
  return Channels::total(sum);
}

template <class Config, class Epilogue>
void scale_pixels(const Epilogue& epilogue, int first, int count) {
  constexpr int kWidth = Epilogue::kWidth;
  using Pixels = PixelLanes<Config, kWidth>;
  if (Pixels::lane() >= Pixels::kLanes || Pixels::channel() >= count) return;
  const int row = blockIdx.x * Config::kPixels;
  const int column = first + Pixels::channel();
  const auto of_column = epilogue.fetch_column(row, column, kWidth);
  const float no_anchor[kWidth] = {};
  Pixels::for_each([&](int pixel) { return epilogue.fetch_row(row + pixel, column, kWidth); },
                   [&](int pixel, const auto& of_row) {
                     epilogue.finish(row + pixel, column, kWidth, of_column, of_row, no_anchor);
                   });
}

template <class Config, class Epilogues>
void squeeze_excitation(const ExcitationProblem& p, const Epilogues& epilogues) {
  using T = typename Config::Element;
  constexpr int kSlice = Config::kSlice;
  constexpr int kHidden = Config::kHidden;
  constexpr int kBlocks = Config::kBlocks;
  __shared__ float partials[kBlocks][kHidden];
  __shared__ u64 barrier;
  const Barrier arrived{shared_address(&barrier)};
  const int first = blockIdx.z * kSlice;
  const int count = min(kSlice, Config::kChannels - first);
  const int unit = threadIdx.x;
  float* const of_slice = in_shared() + first;
  float* const of_hidden = in_shared() + kBlocks * kSlice;
  if (unit == 0) {
    arrived.init(1);
    arrived.arrive_expecting(sizeof partials);
    publish_barriers();
  }
  if (unit < kSlice) of_slice[unit] = 0;
  if (unit < Config::kPaddedHidden) of_hidden[unit] = 0;
  arrive_in_cluster();
  const HeldRows<T, Config::kThreads, kHidden, kSlice> squeeze(
      static_cast<const T*>(p.squeeze) + first, p.squeeze_pitch, kHidden, count);
  const HeldRows<T, Config::kThreads, kSlice, Config::kPaddedHidden> excite(
      static_cast<const T*>(p.excite) + first * p.excite_pitch, p.excite_pitch, count,
      Config::kPaddedHidden);
  await_cluster();
  await_inputs();
  const bool has_channel = excite.row() < count && excite.lane() == 0;
  const Pending pooled(epilogues.pooled, has_channel, first + excite.row());
  const Pending squeezed(epilogues.squeezed, unit < kHidden, unit);
  const Pending excited(epilogues.excited, has_channel, first + excite.row());

  const T* const x = static_cast<const T*>(p.x) + blockIdx.x * p.image_pitch + first;
  pooled.finish(sum_pixels<Config>(x, p.pixel_pitch, count));
  const float partial = squeeze.times(of_slice);
  const unsigned own = shared_address(&partials[blockIdx.z][squeeze.row()]);
#pragma unroll
  for (int i = 0; i < kBlocks; i += squeeze.kLanes) {
    const int rank = i + squeeze.lane();
    if (squeeze.row() < kHidden && rank < kBlocks)
      send(in_block(own, rank), {in_block(arrived.address, rank)}, partial);
  }
  arrived.wait(0);
  float sum = 0;
#pragma unroll
  for (int rank = 0; rank < kBlocks; ++rank) sum += partials[rank][min(unit, kHidden - 1)];
  squeezed.finish(sum);
  excited.finish(excite.times(of_hidden));
  scale_pixels<Config>(epilogues.scaled, first, count);
}

}  // namespace subito::cuda
