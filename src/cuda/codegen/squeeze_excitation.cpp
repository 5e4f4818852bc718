// The kernel of kernels/squeeze_excitation.cuh. At a small batch the block's four steps are bound
// by their launches. It is planned twice, and the batch decides which steps run.
#include <algorithm>
#include <array>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/text.h"
#include "cuda/codegen/planner.h"
#include "cuda/codegen/region_writer.h"
#include "ir/region_code.h"

namespace subito::cuda {
namespace {

using ir::Dim;
using ir::Instruction;

constexpr size_t kSteps = 4;
constexpr std::array<const char*, kSteps> kEpilogueNames{"pooled", "squeezed", "excited", "scaled"};
/// Of an image's pixels, and of each matrix. One cluster reads more too slowly.
constexpr int64_t kMostBytes = 1 << 20;
/// Each cluster reads all the weights, so with more the GEMMs are as fast.
constexpr int64_t kMostImages = 8;
constexpr int kThreads = 512;

/// What the steps have in common.
struct Sizes {
  Dim images;
  int64_t channels = 0;
  int64_t hidden = 0;
  int64_t unit = 0;  ///< The elements in 16 bytes.

  int64_t slice() const { return round_up(ceil_div(channels, kMostSplitK), unit); }
  int64_t blocks() const { return ceil_div(channels, slice()); }
  int64_t padded_hidden() const { return round_up(hidden, unit); }
  int64_t padded_channels() const { return blocks() * slice(); }
};

/// Whether the access has one dense vector for each image, along the last axis, whatever the pixel.
bool is_vector_of_image(const ir::Access& access, const ir::Shape& shape, const Dim& images,
                        int64_t size) {
  const std::vector<Dim>& strides = access.at.strides;
  if (!access.lookups.empty() || access.at.offset != 0 || shape.back() != size ||
      strides.back() != 1)
    return false;
  if (images != 1 && (shape.size() < 2 || shape[0] != images || strides[0] != size)) return false;
  for (size_t axis = images != 1 ? 1 : 0; axis + 1 < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != 0) return false;
  }
  return true;
}

std::vector<const ir::Access*> loads_of(const ir::Region& region, int buffer) {
  std::vector<const ir::Access*> loads;
  for (const Instruction& instruction : region.code) {
    const auto* load = std::get_if<ir::Access>(&instruction.what);
    if (load != nullptr && load->buffer == buffer) loads.push_back(load);
  }
  return loads;
}

/// Whether the step makes just one such vector, which only one step reads.
bool hands_on(const Planner& planner, const ir::Step& step, const Dim& images, int64_t size) {
  if (step.region.stores.size() != 1) return false;
  const ir::Access& to = step.region.stores[0].to;
  const ir::Buffer& buffer = planner.buffers()[to.buffer];
  return is_vector_of_image(to, step.region.shape, images, size) &&
         planner.readers(to.buffer) == 1 && buffer.kind == ir::Buffer::Kind::Temporary &&
         buffer.elements == images * size;
}

int result_of(const ir::Step& step) { return step.region.stores[0].to.buffer; }

/// Whether it is a 1x1 convolution of one pixel, which is all that `before` has stored.
bool multiplies_result(const Planner& planner, const ir::Step& step, const ir::Step& before,
                       DType dtype) {
  const ir::Strided& x = step.operands[0];
  const auto is_one_pixel = [](const ir::WindowAxis& axis) {
    return axis.taps == 1 && axis.output == 1 && axis.pad_before == 0;
  };
  const auto& conv = std::get<ir::Conv>(step.anchor);
  return !conv.transposed && std::ranges::all_of(conv.window, is_one_pixel) &&
         step.operands[1].shape[0] == 1 && planner.is_constant(step.operands[1].buffer) &&
         planner.dtype(x) == dtype &&
         hands_on(planner, before, x.shape[0], x.shape[1].constant()) &&
         x.buffer == result_of(before) && x.at.offset == 0 && x.at.strides[1] == 1 &&
         (x.shape[0] == 1 || x.at.strides[0] == x.shape[1]) &&
         loads_of(step.region, x.buffer).empty();
}

/// A sum over the pixels of a tensor, and the epilogue of that sum.
struct Pooling {
  ir::Strided x;  ///< [images, pixels, channels].
  ir::Step rest;
};

std::optional<Pooling> match_pooling(const Planner& planner, ir::Step step, const Dim& images) {
  ir::Region& region = step.region;
  const size_t pixels = images != 1 ? 1 : 0;
  const auto is_fold = [](const Instruction& it) {
    return std::holds_alternative<Instruction::Reduce>(it.what);
  };
  if (region.shape.size() != pixels + 2 || region.reduced != 1U << pixels ||
      !region.shape[pixels].is_constant() || std::ranges::count_if(region.code, is_fold) != 1) {
    return std::nullopt;
  }
  Instruction& fold = *std::ranges::find_if(region.code, is_fold);
  const Instruction* term = &region.code[fold.operands[0]];
  if (const auto* cast = std::get_if<ir::Cast>(&term->what);
      cast != nullptr && *cast == ir::Cast{DType::Float32}) {
    term = &region.code[term->operands[0]];
  }
  const auto* load = std::get_if<ir::Access>(&term->what);
  if (std::get<Instruction::Reduce>(fold.what).fn != ir::Fn::Add || load == nullptr ||
      !load->lookups.empty())
    return std::nullopt;
  ir::Strided x{load->buffer, region.shape, load->at};
  if (pixels == 0) {
    x.shape.insert(x.shape.begin(), 1);
    x.at.strides.insert(x.at.strides.begin(), 0);
  }
  if (!planner.has_aligned_rows(x, 2, 0)) return std::nullopt;
  fold = {Instruction::Anchor{}, DType::Float32};
  region.shape[pixels] = 1;
  region.reduced = 0;
  ir::drop_dead_code(region);
  return Pooling{std::move(x), std::move(step)};
}

/// Has the region keep a buffer's vector at `offset` in shared memory.
void keep_in_shared(RegionSpec& spec, int buffer, int64_t offset) {
  ir::for_each_access(spec.region, [&](ir::Access& access) {
    if (access.buffer != buffer) return;
    access.at = {offset, ir::Shape(access.at.strides.size(), 0)};
    access.at.strides.back() = 1;
  });
  for (RegionSpec::BufferUse& use : spec.buffers) {
    if (use.buffer == buffer)
      use = {.buffer = buffer, .dtype = DType::Float32, .constant = false, .shared = true};
  }
}

class SqueezeExcitationKernel : public Kernel {
 public:
  /// `steps` have the four epilogues. The operands are the pixels and the two packed matrices.
  SqueezeExcitationKernel(const Planner& planner, std::span<const ir::Step> steps,
                          std::vector<ir::Strided> operands, Sizes sizes)
      : operands_(std::move(operands)),
        dtype_(planner.dtype(operands_[0])),
        sizes_(std::move(sizes)) {
    for (size_t i = 0; i < kSteps; ++i) {
      const bool is_last = i + 1 == kSteps;
      RegionSpec spec(steps[i], planner.buffers());
      spec.bake = false;
      spec.quick = element_size(dtype_) == 2;
      keep_in_shared(spec, result_of(steps[is_last ? i - 1 : i]),
                     i == 1 ? sizes_.padded_channels() : 0);
      spec.merge_rows();
      epilogues_.push_back(
          write_epilogue(spec, is_last ? spec.vector_width(static_cast<int>(sizes_.unit)) : 1));
    }
  }

  std::string source(int /*variant*/) const override {
    std::string text = fmt::format(R"(struct Config {{
using Element = {};
static constexpr int kThreads = {}, kPixels = {}, kChannels = {}, kSlice = {}, kBlocks = {};
static constexpr int kHidden = {}, kPaddedHidden = {};
}};
)",
                                   memory_type(dtype_), kThreads, operands_[0].shape[1].constant(),
                                   sizes_.channels, sizes_.slice(), sizes_.blocks(), sizes_.hidden,
                                   sizes_.padded_hidden());
    std::string members;
    for (size_t i = 0; i < kSteps; ++i) {
      text += fmt::format("namespace of_{} {{\n{}}}\n", kEpilogueNames.at(i), epilogues_[i].source);
      members += fmt::format("of_{0}::Body {0};\n", kEpilogueNames.at(i));
    }
    text += fmt::format("struct Body {{\n{}}};\nusing Argument = Body;\n", members);
    return anchor_module("squeeze_excitation", "ExcitationProblem", text, kThreads, 1);
  }

  std::string describe(Symbols symbols) const override {
    return fmt::format("squeeze-excitation {} {}",
                       to_string(ir::evaluate(operands_[0].shape, symbols)), sizes_.hidden);
  }

  std::string describe(const Choice& /*choice*/) const override { return "squeeze-excitation"; }

  Launch bind(const Choice& /*choice*/, const Bindings& bindings) const override {
    const ir::Strided& x = operands_[0];
    Launch launch{
        .blocks = bindings(sizes_.images),
        .split_k = static_cast<int>(sizes_.blocks()),
        .clustered = true,
        .width = kThreads,
        .shared_bytes = checked_int((sizes_.padded_channels() + sizes_.padded_hidden()) * 4)};
    for (const Body& epilogue : epilogues_)
      std::ranges::copy(epilogue.bind(bindings), std::back_inserter(launch.body));
    launch.set_problem(ExcitationProblem{
        .x = bindings.pointer(x.buffer, bindings(x.at.offset) * (16 / sizes_.unit)),
        .squeeze = bindings.pointer(operands_[1].buffer),
        .excite = bindings.pointer(operands_[2].buffer),
        .image_pitch = bindings(x.at.strides[0]),
        .pixel_pitch = checked_int(bindings(x.at.strides[1])),
        .squeeze_pitch = checked_int(bindings(operands_[1].at.strides[1])),
        .excite_pitch = checked_int(bindings(operands_[2].at.strides[1]))});
    return launch;
  }

 private:
  std::vector<ir::Strided> operands_;
  DType dtype_;
  Sizes sizes_;
  std::vector<Body> epilogues_;
};

bool suits_kernel(const Sizes& sizes, int64_t pixels) {
  return sizes.channels % sizes.unit == 0 && sizes.channels > 0 && sizes.hidden > 0 && pixels > 0 &&
         std::max(sizes.slice(), sizes.hidden) <= kThreads &&
         std::max(pixels, sizes.hidden) <= kMostBytes / 16 * sizes.unit / sizes.channels;
}

/// Whether it is a map over the same pixels, with a gate for each channel from `excite`.
bool scales_channels(const ir::Step& step, const ir::Step& excite, const ir::Strided& x) {
  const ir::Region& region = step.region;
  const std::vector<const ir::Access*> gates = loads_of(region, result_of(excite));
  const auto is_gate = [&](const ir::Access* load) {
    return is_vector_of_image(*load, region.shape, x.shape[0], x.shape[2].constant());
  };
  const auto is_plain = [](const ir::Store& store) {
    return store.to.lookups.empty() && !store.combine;
  };
  return std::holds_alternative<std::monostate>(step.anchor) && region.reduced == 0 &&
         ir::product(region.shape) == ir::product(x.shape) && !gates.empty() &&
         std::ranges::all_of(gates, is_gate) && std::ranges::all_of(region.stores, is_plain);
}

}  // namespace

size_t plan_squeeze_excitation(Planner& planner, std::span<const ir::Step> steps) {
  const auto is_conv = [](const ir::Step& step) {
    return std::holds_alternative<ir::Conv>(step.anchor);
  };
  if (!planner.gpu().has_wgmma() || planner.options().for_library || steps.size() < kSteps ||
      !is_conv(steps[1]) || !is_conv(steps[2])) {
    return 0;
  }
  const Dim images = steps[1].operands[0].shape[0];
  const std::optional<Pooling> pooling = match_pooling(planner, steps[0], images);
  if (!pooling) return 0;
  const DType dtype = planner.dtype(pooling->x);
  const Sizes sizes{images, steps[1].operands[0].shape[1].constant(),
                    steps[2].operands[0].shape[1].constant(),
                    static_cast<int64_t>(16 / element_size(dtype))};
  if (!ir::in_float32_family(dtype) || sizes.unit > 8 ||
      !suits_kernel(sizes, pooling->x.shape[1].constant()) ||
      !multiplies_result(planner, steps[1], pooling->rest, dtype) ||
      !multiplies_result(planner, steps[2], steps[1], dtype) ||
      !hands_on(planner, steps[2], images, sizes.channels) ||
      !scales_channels(steps[3], steps[2], pooling->x)) {
    return 0;
  }
  const Dim many = exceeds(images, kMostImages);
  if (many == 1) return 0;

  const std::array parts{pooling->rest, steps[1], steps[2], steps[3]};
  ir::Step joined = steps[3];
  joined.condition = 1 - many;
  joined.operands = {pooling->x};
  joined.origins.clear();
  for (size_t i = 0; i < kSteps; ++i) {
    const ir::Step planned = planner.add_if(many, steps[i]);
    if (is_conv(planned)) joined.operands.push_back(planned.operands[1]);
    absorb_origins(joined, planned);
    if (i + 1 < kSteps)
      joined.absorbed.push_back(
          {.region = {.shape = parts.at(i).region.shape, .code = parts.at(i).region.code}});
  }
  auto kernel = std::make_unique<SqueezeExcitationKernel>(planner, parts, joined.operands, sizes);
  planner.add(std::move(joined), std::move(kernel));
  return kSteps;
}

}  // namespace subito::cuda
