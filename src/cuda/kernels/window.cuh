// Pooling and depthwise convolution. A thread has a vector of channels for a strip of neighbouring
// outputs, which share their loads.
//
// `Config` has Element, kKind, kSpatial, kStrip, and
// `taps`, `stride` and `dilation` of each of three axes.
#pragma once

#include "cuda/kernels/common.cuh"

namespace subito::cuda {

enum class WindowKind { Max, Average, AverageWithPads, Depthwise };

/// How many taps of the window at `output` the average counts along one axis.
template <class Config>
int counted_taps(const WindowProblem::Axis& axis, int a, i64 output) {
  constexpr bool kPads = Config::kKind == WindowKind::AverageWithPads;
  const i64 first = output * Config::stride(a) - axis.pad_before;
  const i64 low = kPads ? first : 0;
  const i64 high = axis.size + (kPads ? axis.pad_after : 0);
  const auto taps_below = [&](i64 end) {
    return end <= first ? 0
                        : least<i64>((end - first - 1) / Config::dilation(a) + 1, Config::taps(a));
  };
  return taps_below(high) - taps_below(low);
}

template <class Config, class Epilogue>
void window(const WindowProblem& p, const Epilogue& epilogue) {
  using T = typename Config::Element;
  using Sum = Register<T>;
  constexpr int kWidth = Epilogue::kWidth;
  constexpr int kStrip = Config::kStrip;
  constexpr bool kMax = Config::kKind == WindowKind::Max;
  constexpr bool kDepthwise = Config::kKind == WindowKind::Depthwise;
  constexpr int kTaps = Config::taps(2);
  // Rows of taps are unrolled in runs, so that a long window does not make a long kernel.
  constexpr int kRun = kTaps <= 11 ? kTaps : 1;
  constexpr int kUnrolledRows = kStrip == 1 && Config::taps(1) * kTaps <= 25 ? Config::taps(1) : 1;
  constexpr int kSpan = (kStrip - 1) * Config::stride(2) + (kRun - 1) * Config::dilation(2) + 1;

  const i64 block = p.runs_backward ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  i64 image = block * blockDim.x + threadIdx.x;
  if (image >= p.threads) return await_inputs();
  const i64 channel = peel(image, p.vectors) * kWidth;
  const int count = Epilogue::kWhole ? kWidth : least<i64>(kWidth, p.channels - channel);
  i64 output[3];
  i64 first[3];
#pragma unroll
  for (int a = 2; a >= 0; --a) {
    output[a] = a < 3 - Config::kSpatial ? 0 : peel(image, p.axes[a].items) * (a == 2 ? kStrip : 1);
    first[a] = output[a] * Config::stride(a) - p.axes[a].pad_before;
  }
  const auto inside = [&](int a, int offset) {
    return a < 3 - Config::kSpatial || static_cast<u64>(first[a] + offset) < p.axes[a].size;
  };
  const T* x = static_cast<const T*>(p.x) + image * p.image_pitch + channel;
#pragma unroll
  for (int a = 3 - Config::kSpatial; a < 3; ++a) x += first[a] * p.axes[a].pitch;
  const i64 row = ((image * p.axes[0].outputs + output[0]) * p.axes[1].outputs + output[1]) *
                      p.axes[2].outputs +
                  output[2];
  const auto weights = [&](int tap) {
    return load<kWidth>(static_cast<const T*>(p.weights) + tap * ((p.channels + 7) / 8 * 8) +
                        channel);
  };

  Sum sums[kStrip][kWidth];
#pragma unroll
  for (auto& strip : sums) {
#pragma unroll
    for (Sum& sum : strip) sum = identity<kMax ? Fn::Max : Fn::Add, Sum>();
  }
  await_inputs();
  const auto of_column = epilogue.fetch_column(row, channel, count);
#pragma unroll 1
  for (int d = 0; d < Config::taps(0); ++d) {
#pragma unroll kUnrolledRows
    for (int h = 0; h < Config::taps(1); ++h) {
      const bool row_inside =
          inside(0, d * Config::dilation(0)) && inside(1, h * Config::dilation(1));
      const T* line =
          x + d * Config::dilation(0) * p.axes[0].pitch + h * Config::dilation(1) * p.axes[1].pitch;
#pragma unroll 4
      for (int run = 0; run < kTaps; run += kRun) {
        Pack<T, kWidth> inputs[kStrip > 1 ? kSpan : kRun] = {};
        constexpr int kGap = kStrip > 1 ? 1 : Config::dilation(2);
        bool present[kStrip > 1 ? kSpan : kRun];
#pragma unroll
        for (int i = 0; i < (kStrip > 1 ? kSpan : kRun); ++i) {
          const int offset = run * Config::dilation(2) + i * kGap;
          present[i] = row_inside && inside(2, offset);
          const T* at = line + offset * p.axes[2].pitch;
          if (present[i]) inputs[i] = load<kWidth>(at, count);
        }
#pragma unroll
        for (int t = 0; t < kRun; ++t) {
          Pack<T, kWidth> weight{};
          if (kDepthwise) weight = weights((d * Config::taps(1) + h) * kTaps + run + t);
#pragma unroll
          for (int s = 0; s < kStrip; ++s) {
            const int i = s * Config::stride(2) + t * Config::dilation(2) / kGap;
#pragma unroll
            for (int v = 0; v < kWidth; ++v) {
              Sum& sum = sums[s][v];
              if (kMax && present[i]) sum = exact<Fn::Max>(sum, inputs[i][v]);
              if (!kMax) sum += kDepthwise ? inputs[i][v] * weight[v] : inputs[i][v];
            }
          }
        }
      }
    }
  }

#pragma unroll
  for (int s = 0; s < kStrip; ++s) {
    if (output[2] + s >= p.axes[2].outputs) break;
    if constexpr (!kMax && !kDepthwise) {
      Sum taps = 1;
#pragma unroll
      for (int a = 3 - Config::kSpatial; a < 3; ++a) {
        taps *= counted_taps<Config>(p.axes[a], a, output[a] + (a == 2 ? s : 0));
      }
#pragma unroll
      for (Sum& sum : sums[s]) sum /= taps;
    }
    epilogue.finish(row + s, channel, count, of_column, epilogue.fetch_row(row + s, channel, count),
                    sums[s]);
  }
}

}  // namespace subito::cuda
