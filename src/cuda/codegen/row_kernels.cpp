// The kernels that work along rows: kernels/sort.cuh, scan.cuh and fft.cuh.
#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "base/dtype.h"
#include "cuda/codegen/dense_kernel.h"

namespace subito::cuda {
namespace {

using ir::Dim;

constexpr int kThreads = 256;
constexpr int kMostThreads = 1024;

/// The base 2 logarithm of the number of points that transform a signal.
int fft_bits(int64_t length) {
  const auto points = static_cast<uint64_t>(length);
  return static_cast<int>(std::has_single_bit(points) ? std::bit_width(points) - 1
                                                      : std::bit_width(2 * points - 1));
}

int fft_passes(int bits) { return std::max(1, static_cast<int>(ceil_div(bits, kMostRadixBits))); }

int fft_launches(int64_t length) {
  if (length <= kLongestDirectDft) return 1;
  return fft_passes(fft_bits(length)) *
         (std::has_single_bit(static_cast<uint64_t>(length)) ? 1 : 2);
}

void plan_column_scan(Planner& planner, const ir::Step& step) {
  const ir::Shape shape = step.operands[0].shape;
  const Dim matrices = ir::product(std::span(shape).first(shape.size() - 2));
  const DenseArray x(planner, step.operands[0]);
  const DenseArray result(planner, step.result.value());
  const auto bind = [=](const Bindings& bindings) {
    const int64_t rows = bindings(shape.end()[-2]);
    const int64_t columns = bindings(shape.back());
    Launch launch{.blocks = bindings(matrices) * ceil_div(columns, 32),
                  .width = block_width(4 * rows, kMostThreads)};
    launch.set_problem(ScanProblem{x(bindings), result(bindings), nullptr, rows,
                                   ceil_div(rows, launch.width / 32), columns});
    return launch;
  };
  const std::string call =
      fmt::format("scan_columns<{}, {}>(p);", memory_type(planner.dtype(step.operands[0])),
                  function_name(std::get<ir::Scan>(step.anchor).fn));
  add_dense_kernel(planner, step, {}, {"scan", "ScanProblem", call, kMostThreads, bind});
}

}  // namespace

void plan_sort(Planner& planner, const ir::Step& step) {
  const auto& op = std::get<ir::Sort>(step.anchor);
  const DType dtype = planner.dtype(step.operands[0]);
  const int words = element_size(dtype) == 8 ? 2 : 1;
  const char* rank = words == 2 ? "u64" : "unsigned";
  const Dim rows = count_rows(step.operands[0].shape);
  const Dim length = step.operands[0].shape.back();
  const auto add_runs = [&](int64_t longer_than) {
    return planner.add_scratch(DType::UInt64, exceeds(length, longer_than) * rows * length * words);
  };
  const std::vector scratch{add_runs(kSortTile), add_runs(int64_t{kSortTile} * kMergedRuns)};
  const DenseArray keys(planner, step.operands[0]);
  const DenseArray result(planner, step.result.value());
  int64_t run = kSortTile;
  for (int level = 0; level == 0 || run < std::min<int64_t>(length.upper_bound(), INT32_MAX);
       ++level) {
    const int64_t merged = level == 0 ? run : run * kMergedRuns;
    const auto bind = [=, count = op.count](const Bindings& bindings) {
      const int64_t size = checked_int(bindings(length));
      const SortProblem problem{
          .from = level == 0 ? keys(bindings) : bindings.pointer(scratch[1 - level % 2]),
          .to = bindings.pointer(scratch[level % 2]),
          .result = size <= merged ? static_cast<i64*>(result(bindings)) : nullptr,
          .length = size,
          .count = bindings(count),
          .run = run,
          .runs = ceil_div(size, run),
          .rows = bindings(rows)};
      if (problem.count == 0 || (level > 0 && size <= run)) return Launch{};
      Launch launch{.blocks = problem.rows * problem.runs, .width = kThreads};
      if (level == 0) {
        launch.width =
            block_width(size / 2, launch.blocks > kMostThreads ? kThreads : kMostThreads);
        launch.shared_bytes = static_cast<int>(std::min(size, run)) * 8 * words;
      } else {
        launch.blocks = ceil_div(launch.blocks * std::min<int64_t>(problem.count, run), kThreads);
      }
      launch.set_problem(problem);
      return launch;
    };
    const std::string call = level == 0 ? fmt::format("sort_tiles<{}, {}, {}>(p);",
                                                      memory_type(dtype), rank, op.descending)
                                        : fmt::format("merge_runs<{}>(p);", rank);
    ir::Step part = step;
    if (level > 0) part.condition = exceeds(length, run);
    add_dense_kernel(planner, std::move(part), scratch,
                     {"sort", "SortProblem", call, level == 0 ? kMostThreads : kThreads, bind});
    run = merged;
  }
}

void plan_scan(Planner& planner, const ir::Step& step) {
  if (std::get<ir::Scan>(step.anchor).down_columns) return plan_column_scan(planner, step);
  constexpr int64_t kShortestPart = 4096;
  const DType dtype = planner.dtype(step.operands[0]);
  const Dim rows = count_rows(step.operands[0].shape);
  const Dim length = step.operands[0].shape.back();
  const int64_t most_parts = int64_t{2} * planner.gpu().multiprocessors;
  const int totals = planner.add_scratch(register_type(dtype), most_parts);
  const DenseArray x(planner, step.operands[0]);
  const DenseArray result(planner, step.result.value());
  const std::string call = fmt::format("scan<{}, {}>(p);", memory_type(dtype),
                                       function_name(std::get<ir::Scan>(step.anchor).fn));
  for (const bool writes : {false, true}) {
    const auto bind = [=](const Bindings& bindings) {
      const int64_t size = bindings(length);
      if (size == 0 || bindings(rows) == 0) return Launch{};
      const int64_t parts =
          std::clamp<int64_t>(most_parts / bindings(rows), 1, ceil_div(size, kShortestPart));
      if (!writes && parts == 1) return Launch{};
      Launch launch{
          .blocks = bindings(rows) * parts,
          .width = block_width(size, bindings(rows) > most_parts ? kThreads : kMostThreads)};
      launch.set_problem(ScanProblem{x(bindings), writes ? result(bindings) : nullptr,
                                     bindings.pointer(totals), size,
                                     round_up(ceil_div(size, parts), launch.width), parts});
      return launch;
    };
    ir::Step part = step;
    if (!writes) part.condition = exceeds(length, kShortestPart);
    if (part.condition != 0)
      add_dense_kernel(planner, std::move(part), {totals},
                       {"scan", "ScanProblem", call, kMostThreads, bind});
  }
}

void plan_fft(Planner& planner, const ir::Step& step) {
  const ir::Fft op = std::get<ir::Fft>(step.anchor);
  const DType dtype = planner.dtype(step.operands[0]);
  const ir::Shape shape = step.operands[0].shape;
  const bool is_fixed = op.length.is_constant();
  const int launches = fft_launches(is_fixed ? checked_int(op.length.constant()) : INT32_MAX);
  const Dim points = is_fixed ? Dim(int64_t{1} << fft_bits(op.length.constant())) : 4 * op.length;
  const auto add_points = [&](bool is_needed) {
    return planner.add_scratch(dtype, is_needed ? (shape[0] + 1) * points * 2 : 0);
  };
  const std::vector scratch{add_points(launches > 1), add_points(launches > 2)};
  const DenseArray signal(planner, step.operands[0]);
  const DenseArray result(planner, step.result.value());
  for (int number = 0; number < launches; ++number) {
    const auto bind = [=](const Bindings& bindings) {
      const int64_t length = checked_int(bindings(op.length));
      const int64_t rows = bindings(shape[0]);
      if (rows == 0 || bindings(op.bins) == 0 || number >= fft_launches(length)) return Launch{};
      const int bits = fft_bits(length);
      const int passes = fft_passes(bits);
      const bool is_last = number + 1 == fft_launches(length);
      const bool has_filter = number < passes && fft_launches(length) > passes;
      const int done_bits = bits * (number % passes) / passes;
      const int radix_bits = bits * (number % passes + 1) / passes - done_bits;
      Launch launch{.blocks = (rows + (has_filter ? 1 : 0)) << (bits - radix_bits),
                    .width = block_width((1 << radix_bits) / 2, kThreads),
                    .shared_bytes = static_cast<int>(2 * element_size(dtype)) << radix_bits};
      launch.set_problem(FftProblem{
          .from = number == 0 ? signal(bindings) : bindings.pointer(scratch[1 - number % 2]),
          .to = is_last ? result(bindings) : bindings.pointer(scratch[number % 2]),
          .rows = rows,
          .samples = bindings(shape[1]),
          .length = length,
          .bins = is_last ? bindings(op.bins) : 0,
          .parts = static_cast<int>(shape[2].constant()),
          .sign = op.sign,
          .bits = bits,
          .done_bits = done_bits,
          .radix_bits = radix_bits,
          .pass_sign = number < passes ? op.sign : -op.sign,
          .source = number == 0 ? FftProblem::Signal
                                : (number == passes ? FftProblem::Product : FftProblem::Points)});
      return launch;
    };
    add_dense_kernel(
        planner, step, scratch,
        {"fft", "FftProblem", fmt::format("fft<{}>(p);", memory_type(dtype)), kThreads, bind});
  }
}

}  // namespace subito::cuda
