// The sliding windows of convolutions and pools, over any number of spatial axes.
#pragma once

#include <string_view>
#include <vector>

#include "onnx/node_importer.h"

namespace subito::onnx {

using Window = std::vector<ir::WindowAxis>;

/// The most spatial axes that the core ops `Conv` and `Pool` take.
inline constexpr size_t kMaxCoreWindowRank = 3;

/// The node's window over an input with these spatial sizes: `strides`, `dilations`, `pads`,
/// `auto_pad` and `ceil_mode`.
Window sliding_window(NodeImporter& node, const Shape& input, const std::vector<int64_t>& taps);
/// A pool's. With `may_skip`, `SAME_*` may start past the first element. With `pads_overhang`, what
/// a kernel reaches past a short input counts as padding.
Window pooling_window(NodeImporter& node, const Shape& input, bool may_skip, bool pads_overhang);
/// The same for a transposed convolution, with `output_padding` and `output_shape`.
Window transposed_window(NodeImporter& node, const Shape& input, const std::vector<int64_t>& taps);

Shape output_sizes(const Window& window);
Shape tap_counts(const Window& window);

/// Where each output's taps meet the input on one axis. It broadcasts to [output..., taps...].
Value tap_positions(ir::Graph& graph, const Window& window, size_t axis);

/// [N, C, spatial...] to [N, C, output..., taps...], with zero for taps outside x.
Value unfold(Value x, const Window& window);
/// [N, C, spatial..., taps...] to [N, C, output...]: each element is added where a transposed
/// convolution would put it.
Value fold(Value patches, const Window& window);

}  // namespace subito::onnx
