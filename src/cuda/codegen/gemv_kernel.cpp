// The kernels of kernels/gemv.cuh and kernels/dequantize.cuh.
#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "base/dtype.h"
#include "cuda/codegen/gemv.h"
#include "cuda/codegen/region_writer.h"

namespace subito::cuda {
namespace {

using Format = Gemv::Format;

constexpr int kMostWarps = 16;
constexpr int kMostRowGroups = 4;

int64_t bytes_of(DType dtype) { return static_cast<int64_t>(element_size(dtype)); }

bool uses_tensor_cores(const Format& format, const GpuInfo& gpu) {
  return gpu.has_async_copies() && bytes_of(format.element) == 2;
}

int rows_per_block(const Format& format, const GpuInfo& gpu) {
  return uses_tensor_cores(format, gpu) ? 16 : 4;
}

int64_t row_bytes(const Format& format) {
  return format.depth * (format.bits != 0 ? format.bits : 8 * bytes_of(format.element)) / 8;
}

/// A thread of a prologue keeps this much of the row in registers.
int prologue_width(const Format& format) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(ceil_div(format.depth, 256), 8))));
}

struct Block {
  bool has_one_row = false;
  int tiles = 1;  ///< Of all matrices.
  int warps = 1;
  int stages = 2;

  int64_t chunks(const Format& format) const {
    return ceil_div(ceil_div(row_bytes(format), kGemvChunkBytes), warps);
  }
  int64_t slots(const Format& format) const { return std::min<int64_t>(stages, chunks(format)); }

  /// As `GemvBlock` lays it out.
  int64_t shared_bytes(const Format& format) const {
    const auto parameters = [&](DType dtype) {
      return kGemvTileRows *
             gemv_parameter_pitch(checked_int(format.depth / format.block_size * bytes_of(dtype)));
    };
    int64_t per_tile = warps * slots(format) * kGemvTileRows * kGemvChunkBytes;
    if (format.bits != 0) per_tile += parameters(format.scale);
    if (format.zero_point) per_tile += parameters(*format.zero_point);
    return tiles * per_tile + (has_one_row ? format.depth * bytes_of(format.element) : 0);
  }

  bool fits(const Format& format, const GpuInfo& gpu) const {
    return shared_bytes(format) + kReservedBytes <= gpu.shared_per_block;
  }
};

int least_warps(const Format& format, bool has_prologue) {
  return has_prologue ? static_cast<int>(ceil_div(format.depth / prologue_width(format), 32)) : 1;
}

std::string format_text(const Format& format) {
  return fmt::format(
      "using Element = {};\nusing Scale = {};\nusing ZeroPoint = {};\nstatic constexpr int kBits = "
      "{}, "
      "kBlock = {};\nstatic constexpr bool kHasZeroPoints = {};\n",
      memory_type(format.element), memory_type(format.scale),
      memory_type(format.zero_point.value_or(DType::UInt8)), format.bits,
      std::max<int64_t>(format.block_size, 1), format.zero_point.has_value());
}

QuantizedMatrix matrix_of(std::span<const ir::Strided> operands, const Format& format,
                          const Bindings& bindings) {
  const int64_t offset = bindings(operands[0].at.offset) * bytes_of(format.element);
  return {bindings.pointer(operands[0].buffer, offset),
          format.bits != 0 ? bindings.pointer(operands[1].buffer) : nullptr,
          format.zero_point ? bindings.pointer(operands[2].buffer) : nullptr};
}

/// `run(staged, begin)` leaves the row in shared memory. It calls `begin` before it reads an input.
Body write_prologue(const RegionSpec& spec, const Format& format) {
  const ir::Region& region = spec.region;
  const int last = static_cast<int>(region.shape.size()) - 1;
  RegionWriter writer(spec, prologue_width(format));
  writer.block("template <class T, class Begin>\nvoid run(T* staged, Begin begin) const", [&] {
    const int64_t lanes = writer.extent(last).constant();
    writer.line("const bool has_part = threadIdx.x < {};", lanes);
    for (int axis = 0; axis < last; ++axis) writer.line("constexpr i64 i{} = 0;", axis);
    writer.coordinates(fmt::format("least<i64>(threadIdx.x, {})", lanes - 1), {&last, 1});
    writer.define_constants();
    writer.line("begin();");
    for (const std::vector<int>& folds : fold_rounds(region)) {
      for (const int fold : folds) {
        const ir::Instruction& instruction = region.code[fold];
        const std::string fn =
            function_name(std::get<ir::Instruction::Reduce>(instruction.what).fn);
        writer.define(instruction.operands);
        writer.line("auto f{} = identity<{}, {}>();", fold, fn, register_name(instruction.dtype));
        writer.for_lanes(fmt::format("if (has_part) f{0} = exact<{1}>(f{0}, {2});", fold, fn,
                                     writer.value(instruction.operands[0])));
        writer.line("const auto r{0} = fold_row<{1}>(f{0}, blockDim.x);", fold, fn);
        writer.mark_defined(fold);
      }
    }
    writer.define(stored_values(region.stores));
    writer.line("Pack<T, kWidth> made{{}};");
    writer.for_lanes(
        fmt::format("made.set(v, narrow<T>({}));", writer.value(region.stores[0].value)));
    writer.line("if (has_part) *reinterpret_cast<Pack<T, kWidth>*>(staged + i{}) = made;", last);
  });
  return std::move(writer).finish();
}

/// A variant's bit 0 says whether it takes several rows, and bit 1 whether it has two tiles of one
/// matrix. `Choice::split_k` is the number of warps.
class GemvKernel : public Kernel {
 public:
  GemvKernel(const Planner& planner, const ir::Step& step, const Gemv& gemv)
      : format_(gemv.format),
        matrices_(gemv.matrices),
        gpu_(planner.gpu()),
        operands_(step.operands),
        has_constant_weights_(std::all_of(operands_.begin() + 1, operands_.end(),
                                          [&](auto& x) { return planner.is_constant(x.buffer); })),
        may_have_one_row_(rows().evaluate(std::vector<int64_t>(planner.examples().size(), 1)) <=
                          1) {
    RegionSpec spec(step, planner.buffers());
    spec.bake = false;
    spec.quick = bytes_of(format_.element) == 2;
    spec.merge_rows();
    epilogue_ = write_epilogue(spec, 1);
    if (gemv.prologue) prologue_ = write_prologue({*gemv.prologue, planner.buffers()}, format_);
  }

  std::string source(int variant) const override {
    const Block block = block_of({variant});
    const bool has_prologue = block.has_one_row && prologue_;
    const std::string definitions = fmt::format(
        R"(struct Config {{
{}static constexpr int kDepth = {}, kMatrices = {}, kTiles = {}, kRows = {};
static constexpr bool kTensorCores = {}, kConstantWeights = {}, kHasPrologue = {};
}};
namespace prologue {{
{}}}
struct Problem : GemvProblem {{ {} }};
)",
        format_text(format_), format_.depth, matrices_, block.tiles,
        block.has_one_row ? 1 : rows_per_block(format_, gpu_), uses_tensor_cores(format_, gpu_),
        has_constant_weights_, has_prologue, has_prologue ? prologue_->source : "",
        has_prologue ? "prologue::Body prologue;" : "");
    return anchor_module("gemv", "Problem", definitions + epilogue_.source, 32 * kMostWarps,
                         block.has_one_row ? 2 : 1);
  }

  std::vector<int> generic_variants() const override {
    std::vector<int> variants;
    if (may_have_one_row_) variants.push_back(generic_variant(true));
    if (rows() != 1) variants.push_back(generic_variant(false));
    return variants;
  }

  Choice choose(Symbols symbols) const override {
    Choice choice{generic_variant(may_have_one_row_ && rows().evaluate(symbols) <= 1), 1, 2};
    // As many warps as the registers allow at once, as far as each gets a few chunks.
    const bool has_one_row = block_of(choice).has_one_row;
    const int64_t blocks = std::max<int64_t>(blocks_of(block_of(choice), symbols), 1);
    const int64_t chunks = ceil_div(row_bytes(format_), kGemvChunkBytes);
    const int64_t resident = int64_t{gpu_.multiprocessors} * kMostWarps * (has_one_row ? 2 : 1);
    const auto wanted =
        static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(
            resident / blocks, has_one_row ? 4 : 2, chunks < 64 ? kMostWarps / 2 : kMostWarps))));
    choice.split_k = static_cast<int>(
        std::max<int64_t>(ceil_div(chunks, ceil_div(chunks, wanted)), least_warps_of(choice)));
    while (!block_of(choice).fits(format_, gpu_)) --choice.split_k;
    // As many stages as leave room for the other blocks, and for one of the next kernel's. Several
    // rows are read through L1, which has what the stages leave.
    const int64_t sharers = std::min<int64_t>(ceil_div(blocks, gpu_.multiprocessors), 4) + 1;
    for (const int stages : {4, 8}) {
      const Block deeper = block_of({choice.variant, choice.split_k, stages});
      const int64_t room = gpu_.shared_per_multiprocessor / sharers / (has_one_row ? 1 : 2);
      if (deeper.shared_bytes(format_) + kReservedBytes <= room) choice.stages = stages;
    }
    return choice;
  }

  std::vector<Choice> candidates(Symbols symbols) const override {
    const Choice generic = choose(symbols);
    std::vector<Choice> choices;
    for (int variant = generic.variant % 2; variant < (matrices_ == 1 ? 4 : 2); variant += 2) {
      for (const int warps : {2, 4, 8, kMostWarps}) {
        for (const int stages : {2, 4, 8}) {
          const Choice choice{variant, warps, stages};
          const Block block = block_of(choice);
          if (warps >= least_warps_of(choice) && block.fits(format_, gpu_) &&
              (stages == 2 || stages / 2 < block.chunks(format_)) &&
              block.shared_bytes(format_) <= gpu_.shared_per_multiprocessor / 2) {
            choices.push_back(choice);
          }
        }
      }
    }
    return choices;
  }

  std::string describe(Symbols symbols) const override {
    return fmt::format("gemv {}x{}x{}x{}", matrices_, rows().evaluate(symbols), format_.columns,
                       format_.depth);
  }

  std::string describe(const Choice& choice) const override {
    return fmt::format("gemv tiles {} warps {} stages {}", block_of(choice).tiles, choice.split_k,
                       choice.stages);
  }

  Launch bind(const Choice& choice, const Bindings& bindings) const override {
    const Block block = block_of(choice);
    const ir::Strided& x = operands_[0];
    const size_t per_matrix = (operands_.size() - 1) / matrices_;
    GemvProblem problem{};
    for (int i = 0; i < matrices_; ++i) {
      problem.matrices[i] =
          matrix_of(std::span(operands_).subspan(1 + i * per_matrix), format_, bindings);
    }
    problem.x = bindings.pointer(x.buffer, bindings(x.at.offset) * bytes_of(format_.element));
    problem.x_pitch = bindings(x.at.strides[0]);
    problem.rows = checked_int(bindings(rows()));
    problem.columns = checked_int(format_.columns);
    problem.row_groups = checked_int(row_groups(bindings.symbols));
    problem.stages = block.stages;
    problem.slots = static_cast<int>(block.slots(format_));
    Launch launch{.blocks = blocks_of(block, bindings.symbols),
                  .width = 32 * block.warps,
                  .shared_bytes = static_cast<int>(block.shared_bytes(format_)),
                  .body = epilogue_.bind(bindings)};
    launch.set_problem(problem);
    if (block.has_one_row && prologue_) {
      std::ranges::copy(prologue_->bind(bindings), std::back_inserter(launch.problem));
    }
    return launch;
  }

 private:
  const ir::Dim& rows() const { return operands_[0].shape[0]; }
  int64_t row_groups(Symbols symbols) const {
    return ceil_div(rows().evaluate(symbols), rows_per_block(format_, gpu_));
  }

  Block block_of(const Choice& choice) const {
    return {choice.variant % 2 == 0, choice.variant >= 2 ? 2 : matrices_, choice.split_k,
            choice.stages};
  }
  int64_t blocks_of(const Block& block, Symbols symbols) const {
    return ceil_div(format_.columns, kGemvTileRows * block.tiles / matrices_) * row_groups(symbols);
  }
  int least_warps_of(const Choice& choice) const {
    return least_warps(format_, prologue_ && choice.variant % 2 == 0);
  }

  /// Two tiles share the loads of the rows, and need many columns to fill the GPU.
  int generic_variant(bool has_one_row) const {
    const int64_t blocks = format_.columns / (2 * kGemvTileRows);
    const bool doubles =
        matrices_ == 1 && blocks >= (has_one_row ? 40 : 9) * gpu_.multiprocessors / 10 &&
        Block{has_one_row, 2, least_warps(format_, prologue_.has_value())}.fits(format_, gpu_);
    return (has_one_row ? 0 : 1) + (doubles ? 2 : 0);
  }

  Format format_;
  int matrices_;
  GpuInfo gpu_;
  std::vector<ir::Strided> operands_;
  bool has_constant_weights_;
  bool may_have_one_row_;
  Body epilogue_;
  std::optional<Body> prologue_;
};

class DequantizeKernel : public Kernel {
 public:
  DequantizeKernel(const ir::Step& step, const Format& format)
      : operands_(step.operands), result_(step.result.value().buffer), format_(format) {}

  std::string source(int /*variant*/) const override {
    const std::string config = fmt::format(R"(struct Config {{
{}}};
struct Body {{ Config::Element* result; }};
using Argument = Body;)",
                                           format_text(format_));
    return anchor_module("dequantize", "DequantizeProblem", config, kDequantizeThreads, 1);
  }

  std::string describe(Symbols /*symbols*/) const override {
    return fmt::format("dequantize {}x{}", format_.columns, format_.depth);
  }
  std::string describe(const Choice& /*choice*/) const override { return "dequantise"; }

  Launch bind(const Choice& /*choice*/, const Bindings& bindings) const override {
    const DequantizeProblem problem{matrix_of(operands_, format_, bindings),
                                    format_.columns * format_.depth / 8};
    Launch launch{
        .blocks = ceil_div(problem.octets, int64_t{kDequantizeThreads} * kOctetsPerThread),
        .width = kDequantizeThreads,
        .body = {bindings.addresses[result_]}};
    launch.set_problem(problem);
    return launch;
  }

 private:
  std::vector<ir::Strided> operands_;
  int result_;
  Format format_;
};

}  // namespace

std::optional<Format> Gemv::format_of(const Planner& planner, const ir::Step& step) {
  const std::vector<ir::Strided>& operands = step.operands;
  if (const auto* op = std::get_if<ir::QuantizedMatMul>(&step.anchor)) {
    return Format{planner.dtype(operands[0]),
                  op->bits,
                  op->block_size,
                  planner.dtype(operands[2]),
                  operands.size() > 3 ? std::optional(planner.dtype(operands[3])) : std::nullopt,
                  operands[1].shape[0].constant(),
                  operands[0].shape[1].constant()};
  }
  if (!std::holds_alternative<ir::MatMul>(step.anchor)) return std::nullopt;
  const ir::Strided& b = operands[1];
  if (b.shape.size() != 2 || !planner.is_constant(b.buffer) ||
      !ir::in_float32_family(planner.dtype(b)) ||
      !ir::constant_shape(
          {b.shape[0], b.shape[1], b.at.strides[0], b.at.strides[1], b.at.offset})) {
    return std::nullopt;
  }
  return Format{.element = planner.dtype(b),
                .columns = b.shape[1].constant(),
                .depth = b.shape[0].constant()};
}

int64_t Gemv::most_rows(const Format& format, const GpuInfo& gpu, int matrices) {
  // Smaller float weights gain too little for another kernel to be compiled.
  constexpr int64_t kLeastSide = 256;
  constexpr int64_t kLongestRow = 1 << 17;
  if (std::min(format.columns, format.depth) < (format.bits != 0 ? 1 : kLeastSide) ||
      format.depth > kLongestRow || row_bytes(format) % 16 != 0 ||
      !Block{true, matrices}.fits(format, gpu)) {
    return 0;
  }
  if (format.bits == 0) return rows_per_block(format, gpu);
  // Groups of rows read the weights again, but from L2, and a GEMM must first have them expanded.
  return int64_t{kMostRowGroups} * rows_per_block(format, gpu);
}

bool Gemv::suits_prologue(const Planner& planner, const ir::Step& step, const Format& format,
                          int matrices) {
  constexpr int kWidest = 32;
  const ir::Region& region = step.region;
  const int width = prologue_width(format);
  if (region.reduced != 1U << (region.shape.size() - 1) || region.shape.back() != format.depth ||
      width > kWidest || format.depth % width != 0 ||
      !Block{true, matrices, least_warps(format, true)}.fits(format, planner.gpu())) {
    return false;
  }
  const RegionSpec spec(step, planner.buffers());
  const int aligned = spec.vector_width();
  return std::ranges::all_of(spec.buffers, [&](const RegionSpec::BufferUse& use) {
    return aligned * bytes_of(use.dtype) >= 16;
  });
}

std::unique_ptr<const Kernel> make_gemv_kernel(const Planner& planner, const ir::Step& step,
                                               const Gemv& gemv) {
  return std::make_unique<GemvKernel>(planner, step, gemv);
}

std::unique_ptr<const Kernel> make_dequantize_kernel(const ir::Step& step, const Format& format) {
  return std::make_unique<DequantizeKernel>(step, format);
}

}  // namespace subito::cuda
