#include "cuda/codegen/gemm.h"

#include <algorithm>

#include "base/checked.h"
#include "cuda/codegen/tensor_maps.h"

namespace subito::cuda {
namespace {

using ir::Dim;
using CopyAxis = Planner::CopyAxis;

MathUnit best_unit(const Planner& planner, DType dtype, bool exact) {
  if (!planner.options().uses_tensor_cores(dtype, exact)) return MathUnit::Plain;
  return planner.gpu().has_wgmma() ? MathUnit::Wgmma : MathUnit::Mma;
}

/// An axis that several operands move along.
struct SharedAxis {
  Dim size;
  Dim a;
  Dim b;
};

/// Without axes of size 1, and with neighbours merged where both operands' strides allow.
std::vector<SharedAxis> merged(const std::vector<SharedAxis>& axes) {
  std::vector<SharedAxis> result;
  for (const SharedAxis& axis : axes) {
    if (axis.size == 1) continue;
    if (!result.empty() && result.back().a == axis.a * axis.size &&
        result.back().b == axis.b * axis.size) {
      result.back() = {result.back().size * axis.size, axis.a, axis.b};
    } else {
      result.push_back(axis);
    }
  }
  return result;
}

/// The first `count` axes of a MatMul's operands. B stands still along M.
std::vector<SharedAxis> leading_axes(const ir::Strided& a, const ir::Strided& b, size_t count) {
  std::vector<SharedAxis> axes;
  for (size_t i = 0; i < count; ++i) {
    axes.push_back({a.shape[i], a.at.strides[i], i + 2 < a.shape.size() ? b.at.strides[i] : 0});
  }
  return merged(axes);
}

/// Whether M could be longer if A were dense, and A is worth a copy for that: its rows lie across
/// those of the batch, or are too few for a tile.
bool has_scattered_rows(const std::vector<SharedAxis>& axes, Symbols examples) {
  constexpr int64_t kFewRows = 64;
  if (axes.size() < 2) return false;
  const SharedAxis& outer = axes[axes.size() - 2];
  const SharedAxis& rows = axes.back();
  return outer.b == 0 && rows.b == 0 && outer.a != 0 && rows.a != 0 &&
         (rows.size.upper_bound() < kFewRows ||
          rows.a.evaluate(examples) > outer.a.evaluate(examples));
}

void describe_matmul(Planner& planner, ir::Step& step, Gemm& gemm) {
  ir::Strided& a = step.operands[0];
  ir::Strided& b = step.operands[1];
  const size_t rows = a.shape.size() - 2;
  std::swap(b.shape[rows], b.shape[rows + 1]);
  std::swap(b.at.strides[rows], b.at.strides[rows + 1]);
  a = planner.with_aligned_rows(a, rows);
  b = planner.with_aligned_rows(b, rows);
  if (leading_axes(a, b, rows).size() > 2) {
    a = planner.copy_with_aligned_rows(a, 0);
    b = planner.copy_with_aligned_rows(b, 0);
  } else if (has_scattered_rows(leading_axes(a, b, rows + 1), planner.examples())) {
    a = planner.copy_with_aligned_rows(a, 0);
  }

  // Batch axes that B stands still along join M, if A's rows run on through them.
  std::vector<SharedAxis> batch = leading_axes(a, b, rows + 1);
  SharedAxis m{1, 0, 0};
  if (!batch.empty() && batch.back().b == 0 && batch.back().a != 0) {
    m = batch.back();
    batch.pop_back();
  }
  batch.insert(batch.begin(), 2 - batch.size(), SharedAxis{1, 0, 0});
  gemm.a = {a.buffer, a.at.offset, a.shape.back(), m.a, {batch[0].a, batch[1].a}};
  gemm.b = {b.buffer, b.at.offset, b.shape.back(), b.at.strides[rows], {batch[0].b, batch[1].b}};
  gemm.m = m.size;
  gemm.n = b.shape[rows];
  gemm.batch = {batch[0].size, batch[1].size};
  gemm.rows_per_batch = m.size;
}

/// Makes x's pixels, and with groups each group's channels, start on the boundaries that loads
/// need. Returns the distance between groups.
int64_t align_pixels(Planner& planner, ir::Strided& x, int64_t groups) {
  const auto element = static_cast<int64_t>(element_size(planner.dtype(x)));
  const int64_t channels = x.shape[1].constant() / groups;
  const int64_t padded = round_up(channels, (groups > 1 ? 32 : 16) / element);
  if (planner.has_aligned_rows(x, 1, 0) && (groups == 1 || padded == channels)) return channels;

  std::vector<CopyAxis> axes;
  ir::Shape stored;
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    if (axis == 1) continue;
    axes.push_back({x.shape[axis], x.at.strides[axis]});
    stored.push_back(x.shape[axis]);
  }
  axes.push_back({groups, x.at.strides[1] * channels});
  axes.push_back({padded, x.at.strides[1], channels});
  stored.emplace_back(groups * padded);
  x.buffer = planner.add_copy(planner.gather(x, axes));
  x.at = {0, ir::dense_strides(stored)};
  std::rotate(x.at.strides.begin() + 1, x.at.strides.end() - 1, x.at.strides.end());
  return padded;
}

/// A transposed convolution's output `o` has phase `(o + pad) % stride`, and meets the inputs from
/// `(o + pad) / stride` downwards. So all phases are one ordinary convolution with more outputs.
Gemm::Axis describe_axis(const ir::WindowAxis& window, bool transposed) {
  Gemm::Axis axis{.positions = window.output, .taps = window.taps, .outputs = window.output};
  if (!transposed) {
    axis.stride = window.stride;
    axis.dilation = window.dilation;
    axis.first = -window.pad_before;
    return axis;
  }
  axis.phases = window.stride;
  if (window.stride == 1) {
    axis.dilation = window.dilation;
  } else {
    axis.taps = checked_mul(window.taps - 1, window.dilation) / window.stride + 1;
  }
  const Dim lowest = floor_div(window.pad_before, window.stride);
  axis.positions = floor_div(window.output - 1 + window.pad_before, window.stride) - lowest + 1;
  axis.first = lowest - (axis.taps - 1) * axis.dilation;
  axis.first_output = lowest * window.stride - window.pad_before;
  return axis;
}

/// Larger chunks take fewer copies, and smaller ones less padding. Groups must not meet in a chunk.
int64_t choose_chunk(const Gemm& gemm, int64_t bytes, int64_t group_bytes) {
  if (gemm.unit != MathUnit::Wgmma) return 16;
  int64_t best = 32;
  const auto cost = [&](int64_t chunk) { return ceil_div(bytes, chunk) * (chunk + 24); };
  for (const int64_t chunk : {64, 128}) {
    if (group_bytes % chunk == 0 && (gemm.taps == 1 || cost(chunk) <= cost(best))) best = chunk;
  }
  return best;
}

/// Makes the load of a transposed convolution's weights pick the tap that `phase_axis` and
/// `tap_axis` of the region stand for, or zero where there is none.
void look_up_tap(ir::Region& region, size_t phase_axis, size_t tap_axis,
                 const ir::WindowAxis& window, const Dim& stride) {
  ir::Instruction load = region.code.back();
  region.code.pop_back();
  const auto add = [&](auto what, std::vector<int> operands = {}, DType dtype = DType::Int64) {
    region.code.push_back({what, dtype, std::move(operands)});
    return static_cast<int>(region.code.size()) - 1;
  };
  ir::Affine distance{(region.shape[tap_axis] - 1) * window.stride,
                      ir::Shape(region.shape.size(), 0)};
  distance.strides[phase_axis] = 1;
  distance.strides[tap_axis] = -window.stride;
  int tap = add(distance);
  if (window.stride > 1 && window.dilation > 1) {
    const int dilation = add(ir::Instruction::Literal{.integer = window.dilation});
    const int whole = add(ir::Fn::Div, {tap, dilation});
    const int exact = add(ir::Fn::Equal, {add(ir::Fn::Mul, {whole, dilation}), tap}, DType::Bool);
    tap = add(ir::Fn::Select, {exact, whole, add(ir::Instruction::Literal{.integer = -1})});
  }
  std::get<ir::Access>(load.what).lookups.push_back({tap, window.taps, stride});
  region.code.push_back(load);
}

/// Lays the weights out as [group, phases..., output, taps..., padded channels].
int pack_weights(Planner& planner, const ir::Strided& w, const ir::Conv& conv, const Gemm& gemm,
                 int64_t padded_channels) {
  const size_t spatial = conv.window.size();
  std::vector<CopyAxis> axes{{w.shape[0], w.at.strides[0]}};
  for (const Gemm::Axis& axis : gemm.axes) axes.push_back({axis.phases, 0});
  axes.push_back({gemm.columns_per_phase, w.at.strides[1], w.shape[1]});
  for (size_t a = 0; a < spatial; ++a) {
    axes.push_back({gemm.axes[a].taps, conv.transposed ? 0 : w.at.strides[a + 3]});
  }
  axes.push_back({padded_channels, w.at.strides[2], w.shape[2]});
  ir::Region region = planner.gather(w, axes);
  for (size_t a = 0; conv.transposed && a < spatial; ++a) {
    look_up_tap(region, 1 + a, 2 + spatial + a, conv.window[a], w.at.strides[a + 3]);
  }
  return planner.add_copy(std::move(region));
}

/// The distance between pixels, if the windows are just the pixels, evenly spaced.
std::optional<Dim> pixel_pitch(const Gemm& gemm) {
  std::vector<SharedAxis> pixels{{gemm.images, gemm.a.pitch, 0}};
  for (const Gemm::Axis& axis : gemm.axes) {
    if (axis.taps != 1 || axis.stride != 1 || axis.first != 0 || axis.positions != axis.size) {
      return std::nullopt;
    }
    pixels.push_back({axis.size, axis.pitch, 0});
  }
  pixels = merged(pixels);
  if (gemm.transposed || pixels.size() > 1) return std::nullopt;
  return pixels.empty() ? 0 : pixels[0].a;
}

void describe_conv(Planner& planner, ir::Step& step, int width, Gemm& gemm) {
  const auto& conv = std::get<ir::Conv>(step.anchor);
  ir::Strided& x = step.operands[0];
  ir::Strided& w = step.operands[1];
  const int64_t groups = w.shape[0].constant();
  const int64_t depth = w.shape[2].constant();
  const int64_t group_pitch = align_pixels(planner, x, groups);
  gemm.a = {x.buffer, x.at.offset, depth, x.at.strides[0], {0, groups > 1 ? group_pitch : 0}};
  gemm.transposed = conv.transposed;
  gemm.m = gemm.images = x.shape[0];
  gemm.channels = w.shape[1].constant();
  gemm.columns_per_phase = round_up(gemm.channels, conv.transposed ? width : 1);
  gemm.n = gemm.columns_per_phase;
  gemm.batch = {1, groups};
  gemm.columns_per_batch = gemm.channels;
  for (size_t a = 0; a < conv.window.size(); ++a) {
    Gemm::Axis& axis = gemm.axes.emplace_back(describe_axis(conv.window[a], conv.transposed));
    axis.size = x.shape[a + 2];
    axis.pitch = x.at.strides[a + 2];
    gemm.m *= axis.positions;
    gemm.n *= axis.phases;
    gemm.taps = checked_mul(gemm.taps, axis.taps);
  }

  const std::optional<Dim> pixels = pixel_pitch(gemm);
  if (gemm.unit == MathUnit::Wgmma && !pixels && !tma_can_gather(gemm.axes)) {
    gemm.unit = MathUnit::Mma;
  }
  const auto element = static_cast<int64_t>(element_size(gemm.dtype));
  gemm.chunk_bytes =
      pixels ? 16 : choose_chunk(gemm, depth * element, groups > 1 ? group_pitch * element : 0);
  gemm.chunks_per_tap = ceil_div(depth * element, gemm.chunk_bytes);
  const int64_t padded = gemm.chunks_per_tap * gemm.chunk_bytes / element;
  const Dim k = Dim(gemm.taps) * padded;
  w = {pack_weights(planner, w, conv, gemm, padded), {groups, gemm.n, k}, {0, {gemm.n * k, k, 1}}};
  gemm.b = {w.buffer, 0, k, k, {0, groups > 1 ? gemm.n * k : 0}};
  if (pixels) {
    gemm.axes.clear();
    gemm.a.pitch = *pixels;
    gemm.chunk_bytes = kStageBytes;
  }
}

}  // namespace

Gemm describe_gemm(Planner& planner, ir::Step& step, int width) {
  Gemm gemm;
  gemm.dtype = planner.dtype(step.operands[0]);
  if (const auto* conv = std::get_if<ir::Conv>(&step.anchor)) {
    gemm.unit = best_unit(planner, gemm.dtype, conv->exact);
    describe_conv(planner, step, width, gemm);
  } else {
    gemm.unit = best_unit(planner, gemm.dtype, std::get<ir::MatMul>(step.anchor).exact);
    describe_matmul(planner, step, gemm);
  }
  // A persistent kernel reads B in whole groups of rows, so there must be memory under the last.
  const int group = 4 * lane_columns(width);
  const Dim end = gemm.b.offset + ceil_div(gemm.n, group) * group * gemm.b.pitch;
  gemm.width = width;
  gemm.can_persist = gemm.unit == MathUnit::Wgmma && gemm.batch[0] == 1 && gemm.batch[1] == 1 &&
                     end.is_constant() && planner.extend_weights(gemm.b.buffer, end.constant());
  return gemm;
}

}  // namespace subito::cuda
