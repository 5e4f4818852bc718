#pragma once

#include "ir/graph.h"

namespace subito::cuda {

/// A convolution over a few channels, such as an image's three, would spend its loads and its
/// tensor cores on padding. In channels-last memory its taps along the last axis lie side by side,
/// so this makes them channels: an overlapping view of the padded input, with nothing repeated.
/// If its windows do not overlap, as in a transformer's patches, all of its taps become channels.
void fold_conv_taps(ir::Graph& graph);

}  // namespace subito::cuda
