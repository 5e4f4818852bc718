#include "cuda/samples.h"

#include <algorithm>
#include <stdexcept>

#include "cuda/passes/fold_conv_taps.h"

namespace subito::cuda {
namespace {

using namespace ir;
using ir::Value;
using passes::Net;

constexpr DType kHalf = DType::Float16;

/// Padded so that a size of 1 still gives an output.
std::vector<WindowAxis> window(Value x, int64_t taps, int64_t stride, int64_t dilation = 1) {
  std::vector<WindowAxis> axes;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const int64_t pad = taps / 2 * dilation;
    axes.push_back({taps, stride, dilation, pad, pad, ir::ceil_div(x.dim(axis), stride)});
  }
  return axes;
}

Value convolve(Net& net, Value x, const Conv& op, int64_t outputs, int64_t groups = 1) {
  std::vector<int64_t> shape{groups, outputs / groups, x.dim(1).constant() / groups};
  for (const WindowAxis& axis : op.window) shape.push_back(axis.taps);
  const Value y = net.graph.add(op, {x, net.weights(shape, x.dtype())});
  return relu(y + net.per_channel(y));
}

Value upsample(Net& net, Value x) {
  Conv op{.transposed = true};
  for (int axis = 2; axis < x.rank(); ++axis) op.window.push_back({4, 2, 1, 1, 1, x.dim(axis) * 2});
  return convolve(net, x, op, 32);
}

Value pool(Value x, Pool::Kind kind) { return x.graph().add(Pool{kind, window(x, 3, 2)}, {x}); }

Value attend(Net& net, const Dim& n, const Dim& length, DType dtype, int64_t head, bool causal) {
  std::vector<Value> operands{net.input({n, 4, length, head}, dtype),
                              net.input({n, 2, length, head}, dtype),
                              net.input({n, 2, length, head}, dtype)};
  if (causal) return net.graph.add(Attention{0.125, 0}, operands);
  operands.push_back(broadcast_to(net.input({n, 1, 1, length}), {n, 4, length, length}));
  return net.graph.add(Attention{0.125, std::nullopt, true}, operands);
}

Value recur(Net& net, const Dim& n, const Dim& length, int64_t hidden) {
  return net.graph.add(
      Recurrent{{{Cell::Lstm}, {Cell::Lstm, true}}},
      {net.input({length, 2, n, 4 * hidden}), net.weights({2, 4 * hidden, hidden}),
       net.weights({2, 3, hidden}), net.input({2, 2, n, hidden}), net.input({n}, DType::Int32)});
}

}  // namespace

KernelPlan Sample::plan(int arch) const {
  Net net;
  const Dim batch = net.symbol(2);
  net.graph.add_output(build(net, batch, net.symbol(20)));
  const PlanOptions options{typical_gpu(arch)};
  const passes::Settings settings{.has_attention = std::bind_front(has_attention_kernel, options),
                                  .adapt = fold_conv_taps};
  return plan_kernels(passes::compile(net.graph, settings), options);
}

const Kernel* Sample::find(const KernelPlan& plan) const {
  const Kernel* last = nullptr;
  for (const auto& kernel : plan.kernels) {
    if (kernel->describe(plan.schedule.examples).starts_with(kind)) last = kernel.get();
  }
  return last;
}

void PrintTo(const Sample& sample, std::ostream* out) { *out << sample.name; }

std::vector<Sample> portable_samples() {
  return {
      {"lookup", "map",
       [](Net& net, const Dim& n, const Dim& length) {
         return tanh(take(net.weights({50, 64}, kHalf), net.input({n, length}, DType::Int64), 0));
       }},
      {"narrow_types", "map",
       [](Net& net, const Dim& n, const Dim& length) {
         const Value x = transpose(net.input({n, length}, DType::Int8), {1, 0});
         return cast(x / 3, DType::Float8E4M3FN, Cast::Mode::Saturate);
       }},
      {"scatter", "map",
       [](Net& net, const Dim& n, const Dim& length) {
         return scatter(net.input({n, 16}, kHalf), net.input({n, length}, kHalf),
                        {net.input({n, length}, DType::Int32)},
                        {{0, kIndexed}, OutOfRange::Fail, Fn::Add});
       }},
      {"short_row_fold", "fold",
       [](Net& net, const Dim& n, const Dim& length) {
         return normalize(net.input({n, length, 768}, kHalf), {2}, 1e-5);
       }},
      {"long_row_fold", "fold",
       [](Net& net, const Dim& n, const Dim& length) {
         return softmax(net.input({n, length}), 1);
       }},
      {"column_fold", "fold",
       [](Net& net, const Dim& n, const Dim& length) {
         return reduce(Fn::Max, net.input({n, length, 40}, DType::Int64), {1});
       }},
      {"depthwise", "Depthwise",
       [](Net& net, const Dim& n, const Dim& length) {
         const Value x = net.input({n, 24, length, length}, kHalf);
         return convolve(net, x, {window(x, 3, 1)}, 24, 24);
       }},
      {"max_pool", "Max",
       [](Net& net, const Dim& n, const Dim& length) {
         return pool(net.input({n, 16, length, length}, DType::BFloat16), Pool::Kind::Max);
       }},
      {"average_pool", "AverageWithPads",
       [](Net& net, const Dim& n, const Dim& length) {
         return pool(net.input({n, 5, length}, DType::Float64), Pool::Kind::AverageWithPads);
       }},
      {"sort", "sort",
       [](Net& net, const Dim& n, const Dim& length) {
         return sorted_positions(net.input({n, length}), 1, min(length, 5), true);
       }},
      {"scan", "scan",
       [](Net& net, const Dim& n, const Dim& length) {
         return scan(Fn::Add, net.input({n, length}, DType::Int64), 1);
       }},
      {"recurrent", "serial",
       [](Net& net, const Dim& n, const Dim& length) { return recur(net, n, length, 24); }},
      {"wide_recurrent", "recurrent",
       [](Net& net, const Dim& n, const Dim& length) { return recur(net, n, length, 200); }},
      {"nms", "nms",
       [](Net& net, const Dim& n, const Dim& length) {
         return net.graph.add(Nms{length}, {net.input({n, length, 4}), net.input({n, 3, length}),
                                            net.input({}), net.input({}, DType::Int64)});
       }},
      {"roi_align", "roi_align",
       [](Net& net, const Dim& n, const Dim& length) {
         return net.graph.add(RoiAlign{7, 7}, {net.input({1, length, length, 8}), net.input({n, 4}),
                                               net.input({n}, DType::Int64)});
       }},
      {"fft", "fft",
       [](Net& net, const Dim& n, const Dim& length) {
         return net.graph.add(Fft{length, length}, {net.input({n, length, 1})});
       }},
      {"integer_matmul", "gemm", [](Net& net, const Dim& n, const Dim& length) {
         return net.linear(net.input({n, length, 40}, DType::Int64), 24);
       }}};
}

std::vector<Sample> gemm_samples() {
  return {{"linear", "gemm",
           [](Net& net, const Dim& n, const Dim& length) {
             return pointwise(Fn::Gelu, {net.linear(net.input({n, length, 1024}, kHalf), 192)});
           }},
          {"conv", "gemm",
           [](Net& net, const Dim& n, const Dim& length) {
             const Value x = net.input({n, 64, length, length}, kHalf);
             return convolve(net, x, {window(x, 3, 2)}, 128);
           }},
          {"dilated_conv", "gemm",
           [](Net& net, const Dim& n, const Dim& length) {
             const Value x = net.input({n, 32, length}, kHalf);
             return convolve(net, x, {window(x, 11, 1, 5)}, 3);
           }},
          {"deep_conv", "gemm",
           [](Net& net, const Dim& n, const Dim& length) {
             const Value x = net.input({n, 256, length, length});
             return convolve(net, x, {window(x, 3, 1)}, 128);
           }},
          {"conv_transpose", "gemm",
           [](Net& net, const Dim& n, const Dim& length) {
             return upsample(net, net.input({n, 64, length}));
           }},
          {"batched_matmul", "gemm",
           [](Net& net, const Dim& n, const Dim& length) {
             return matmul(net.input({n, 3, length, length}, DType::BFloat16),
                           net.input({n, 3, length, 50}, DType::BFloat16));
           }},
          {"stem", "gemm",
           [](Net& net, const Dim& n, const Dim& length) {
             const Value x = net.input({n, 3, length, length});
             return convolve(net, x, {window(x, 7, 2)}, 64);
           }},
          {"grouped_volume", "gemm", [](Net& net, const Dim& n, const Dim& length) {
             const Value x = net.input({n, 24, 4, length, 6}, kHalf);
             return convolve(net, x, {window(x, 3, 1, 2)}, 36, 2);
           }}};
}

std::vector<Sample> attention_samples() {
  return {{"masked_attention", "attention",
           [](Net& net, const Dim& n, const Dim& length) {
             return attend(net, n, length, kHalf, 64, false);
           }},
          {"causal_attention", "attention",
           [](Net& net, const Dim& n, const Dim& length) {
             return attend(net, n, length, DType::Float32, 40, true);
           }},
          {"cached_attention", "attention",
           [](Net& net, const Dim& n, const Dim& length) {
             return net.graph.add(
                 Attention{.causal_offset = 0, .has_lengths = true},
                 {net.input({n, 6, 1, 64}, kHalf), net.input({n, 2, length, 64}, kHalf),
                  net.input({n, 2, length, 64}, kHalf), net.input({n}, DType::Int32)});
           }},
          {"wide_attention", "attention", [](Net& net, const Dim& n, const Dim& length) {
             return attend(net, n, length, DType::BFloat16, 256, true);
           }}};
}

std::vector<Sample> decoding_samples() {
  const auto quantized = [](DType dtype, int bits, int64_t block, bool has_zero_points) {
    return [=](Net& net, const Dim& n, const Dim& /*length*/) {
      const Value x = normalize(net.input({n, 512}, dtype), {1}, 1e-5, false);
      const auto product = [&] {
        const std::vector<int64_t> blocks{100, 512 / block};
        const auto zero_points =
            has_zero_points ? std::optional(net.weights(blocks, DType::UInt8)) : std::nullopt;
        return quantized_matmul(x, net.weights({100, int64_t{64} * bits}, DType::UInt8),
                                net.weights(blocks, dtype), zero_points, {bits, block});
      };
      const Value gate = product();
      return sigmoid(gate) * product();
    };
  };
  return {{"int4_gemv", "gemv", quantized(kHalf, 4, 32, true)},
          {"int2_gemv", "gemv", quantized(DType::BFloat16, 2, 16, false)},
          {"int8_expansion", "dequantize", quantized(DType::Float32, 8, 64, true)},
          {"float_gemv", "gemv", [](Net& net, const Dim& n, const Dim& /*length*/) {
             return matmul(net.input({n, 264}, kHalf), net.weights({264, 300}, kHalf));
           }}};
}

std::vector<Sample> byte_samples() {
  const auto layer = [](DType a, DType b, Cast::Mode mode) {
    return [=](Net& net, const Dim& n, const Dim& length) {
      const Value sums =
          net.graph.add(MatMul{}, {net.input({n * length, 200}, a), net.input({200, 72}, b)});
      return cast(cast(sums, DType::Float32) / 300, b, mode);
    };
  };
  return {{"byte_matmul", "gemm", layer(DType::UInt8, DType::Int8, Cast::Mode::Round)},
          {"fp8_matmul", "gemm",
           layer(DType::Float8E4M3FN, DType::Float8E4M3FN, Cast::Mode::Saturate)}};
}

Sample excitation_sample(DType dtype) {
  return {"squeeze_excitation", "squeeze-excitation",
          [=](Net& net, const Dim& n, const Dim& /*length*/) {
            const Value image = net.input({n, 16, 14, 14}, dtype);
            const Value x = convolve(net, image, {window(image, 1, 1)}, 200);
            const Value mean = reduce(Fn::Add, x, {2, 3}) / 196;
            const Value hidden = convolve(net, mean, {window(mean, 1, 1)}, 10);
            const Value scaled = x * convolve(net, hidden, {window(hidden, 1, 1)}, 200);
            return convolve(net, scaled, {window(scaled, 1, 1)}, 16);
          }};
}

Sample sample_named(const std::string& name) {
  for (const auto& samples : {portable_samples(), gemm_samples(), attention_samples(),
                              decoding_samples(), byte_samples()}) {
    const auto found = std::ranges::find(samples, name, &Sample::name);
    if (found != samples.end()) return *found;
  }
  throw std::invalid_argument("no sample is called " + name);
}

}  // namespace subito::cuda
