#include "cpu/conv_weights.h"

#include "base/dtype.h"

namespace subito::cpu {

namespace {

bool is_depthwise(const ir::Strided& weights, DType dtype) {
  const ir::Shape& shape = weights.shape;
  if (shape[0] == 1 || shape[1] != shape[2] || !ir::in_float32_family(dtype)) return false;
  return shape[1] == 1 || (shape[1] == 4 && four_channel_kernel() != nullptr &&
                           weights.at.strides[0] == 4 * weights.at.strides[1]);
}

}  // namespace

ConvWeights::ConvWeights(const ir::Conv& conv, const ir::Strided& operand, DType dtype)
    : depthwise(is_depthwise(operand, dtype)),
      matrices(depthwise ? 1 : operand.shape[0].constant()),
      depth(operand.shape[2].constant()),
      columns((operand.shape[1] * (depthwise ? operand.shape[0] : 1)).constant()),
      size(to_point(ir::evaluate(std::span(operand.shape).subspan(3), {}), 1)),
      kernel(dtype == DType::Int8 ? byte_kernel()
             : !depthwise         ? gemm_kernel(register_type(dtype), depth, columns)
                                  : (depth == 1 ? depthwise_kernel() : *four_channel_kernel())),
      packing(kernel, checked_mul(checked_product(size), depth), columns),
      conv_(conv) {}

void ConvWeights::list_taps() const {
  const std::scoped_lock lock(mutex_);
  if (!taps_.empty() || depth == 0 || columns == 0 || matrices == 0) return;
  std::vector<Tap> taps;
  taps.reserve(checked_product(size));
  const size_t absent = kWindowAxes - conv_.window.size();
  for (int64_t t = 0; t < checked_product(size); ++t) {
    Tap tap{{}, {}, {t / size[2] / size[1], t / size[2] % size[1], t % size[2]}};
    for (size_t a = absent; a < kWindowAxes; ++a) {
      const ir::WindowAxis& axis = conv_.window[a - absent];
      const int64_t reach = checked_mul(tap.index[a], axis.dilation);
      tap.residue[a] = conv_.transposed ? reach % axis.stride : 0;
      tap.shift[a] = conv_.transposed ? -(reach / axis.stride) : reach;
    }
    taps.push_back(tap);
  }
  if (conv_.transposed) std::ranges::stable_sort(taps, {}, &Tap::residue);
  taps_ = std::move(taps);
}

std::span<const ConvWeights::Tap> ConvWeights::taps_with(const Point& residue) const {
  return std::ranges::equal_range(taps_, residue, {}, &Tap::residue);
}

void ConvWeights::pack(const Workspace& workspace, const Operand& weights, std::byte* to) const {
  list_taps();
  const Point tap_pitches = to_point(std::span(weights.pitches).subspan(3), 0);
  const int64_t panels = ceil_div(columns, kernel.columns);
  // The taps of one panel interleave in the source, so it is read from memory only once.
  workspace.for_each(
      matrices * panels, static_cast<double>(bytes()) / 2, [&](int64_t task, std::byte*) {
        const int64_t matrix = task / panels;
        const int64_t column = task % panels * kernel.columns;
        for (size_t t = 0; t < taps_.size(); ++t) {
          Tile source{weights.data(workspace) + matrix * weights.pitches[0], weights.pitches[2],
                      weights.pitches[depthwise && depth == 1 ? 0 : 1]};
          for (int a = 0; a < kWindowAxes; ++a) source.data += taps_[t].index[a] * tap_pitches[a];
          packing.pack(source.from(0, column), weights.dtype, depth,
                       std::min(kernel.columns, columns - column),
                       to + matrix * packing.bytes() +
                           packing.offset(static_cast<int64_t>(t) * depth, column));
        }
      });
}

}  // namespace subito::cpu
