// A product with weights is planned twice, and the number of rows decides which steps run. For a
// few rows it is bound by memory and by launches: one GEMV, with a twin that has the same rows, and
// for one row the norm too. For many it is a GEMM, before which quantised weights are expanded.
#include <algorithm>

#include "cuda/codegen/gemv.h"

namespace subito::cuda {
namespace {

using ir::Dim;

const ir::Store* store_to(const ir::Region& region, int buffer) {
  const auto found =
      std::ranges::find(region.stores, buffer, [](auto& it) { return it.to.buffer; });
  return found != region.stores.end() ? &*found : nullptr;
}

/// Whether the second has the same rows, and reads of the first's results only its own point's.
bool is_twin(const Planner& planner, const ir::Step& first, const ir::Step& second) {
  if (Gemv::format_of(planner, second) != Gemv::format_of(planner, first)) return false;
  const ir::Strided& a = first.operands[0];
  const ir::Strided& b = second.operands[0];
  const auto is_result = [&](const ir::Strided& x) { return store_to(first.region, x.buffer); };
  return a.buffer == b.buffer && a.shape == b.shape && a.at == b.at &&
         std::ranges::none_of(second.operands, is_result) &&
         std::ranges::all_of(second.region.code, [&](const ir::Instruction& instruction) {
           const auto* load = std::get_if<ir::Access>(&instruction.what);
           const ir::Store* store =
               load != nullptr ? store_to(first.region, load->buffer) : nullptr;
           return store == nullptr || (load->lookups.empty() && load->at == store->to.at);
         });
}

/// Both epilogues as one. What only the second reads of the first is not stored.
ir::Region join_epilogues(const Planner& planner, const ir::Step& first, const ir::Step& second) {
  ir::Region joined = first.region;
  const auto shift = static_cast<int>(joined.code.size());
  for (ir::Instruction instruction : second.region.code) {
    for (int& operand : instruction.operands) operand += shift;
    if (auto* anchor = std::get_if<ir::Instruction::Anchor>(&instruction.what)) anchor->index = 1;
    if (auto* load = std::get_if<ir::Access>(&instruction.what)) {
      for (ir::Access::Lookup& lookup : load->lookups) lookup.index += shift;
      if (const ir::Store* store = store_to(first.region, load->buffer)) {
        instruction = {ir::Cast{instruction.dtype}, instruction.dtype, {store->value}};
      }
    }
    joined.code.push_back(std::move(instruction));
  }
  const std::vector<int> read = ir::buffers_read(second);
  std::erase_if(joined.stores, [&](const ir::Store& store) {
    const int buffer = store.to.buffer;
    return planner.buffers()[buffer].kind == ir::Buffer::Kind::Temporary &&
           planner.readers(buffer) == 1 && std::ranges::count(read, buffer) > 0;
  });
  for (ir::Store store : second.region.stores) {
    store.value += shift;
    joined.stores.push_back(std::move(store));
  }
  return joined;
}

/// Whether the region makes just the products' rows, which nothing else reads.
bool makes_rows(const Planner& planner, const ir::Step& step, std::span<const ir::Step> products) {
  const ir::Strided& x = products[0].operands[0];
  const ir::Buffer& buffer = planner.buffers()[x.buffer];
  const auto reads_it_again = [&](ir::Step product) {
    product.operands.erase(product.operands.begin());
    return std::ranges::count(ir::buffers_read(product), x.buffer) > 0;
  };
  if (step.region.stores.size() != 1) return false;
  const ir::Access& to = step.region.stores[0].to;
  return to.buffer == x.buffer && to.at.offset == 0 && to.at.strides.back() == 1 &&
         x.at.offset == 0 && ir::product(step.region.shape) == ir::product(x.shape) &&
         buffer.kind == ir::Buffer::Kind::Temporary && buffer.elements == ir::product(x.shape) &&
         planner.readers(x.buffer) == std::ssize(products) && planner.has_aligned_rows(x, 1, 0) &&
         std::ranges::none_of(products, reads_it_again);
}

void add_gemm(Planner& planner, ir::Step step, const Gemv::Format& format, const Dim& condition) {
  step.condition = condition;
  if (format.bits != 0) {
    const ir::Shape shape{format.columns, format.depth};
    const int floats =
        planner.add_weight_scratch(format.element, format.columns * format.depth, condition);
    ir::Step expansion{
        .anchor = step.anchor,
        .operands = {step.operands.begin() + 1, step.operands.end()},
        .result = ir::Strided{floats, shape, {0, ir::dense_strides(shape)}},
        .origins = {step.origins.begin(),
                    step.origins.begin() + std::min<ptrdiff_t>(std::ssize(step.origins), 1)},
        .condition = condition};
    auto kernel = make_dequantize_kernel(expansion, format);
    planner.add(std::move(expansion), std::move(kernel));
    step.anchor = ir::MatMul{};
    step.operands = {step.operands[0],
                     {floats, {format.depth, format.columns}, {0, {1, format.depth}}}};
  }
  planner.add(std::move(step));
}

/// Float weights are laid out as the GEMM's are, so the two share a copy.
ir::Strided dense_by_column(Planner& planner, ir::Strided b) {
  std::swap(b.shape[0], b.shape[1]);
  std::swap(b.at.strides[0], b.at.strides[1]);
  const bool is_dense = b.at.strides[0] == b.shape[1] && planner.has_aligned_rows(b, 1, 0);
  return is_dense ? b : planner.copy_with_aligned_rows(b, 0);
}

void add_gemv(Planner& planner, std::span<const ir::Step> products, const Gemv& gemv,
              const Dim& condition) {
  ir::Step step = products[0];
  step.condition = condition;
  step.operands.resize(1);
  for (const ir::Step& product : products) {
    absorb_origins(step, product);
    if (gemv.format.bits == 0) {
      step.operands.push_back(dense_by_column(planner, product.operands[1]));
    } else {
      step.operands.insert(step.operands.end(), product.operands.begin() + 1,
                           product.operands.end());
    }
  }
  if (products.size() > 1) step.region = join_epilogues(planner, products[0], products[1]);
  // No library's product stands for this one.
  step.absorbed = {gemv.prologue.value_or(ir::Step{})};
  step.absorbed[0].region.stores.clear();
  absorb_origins(step, step.absorbed[0]);
  auto kernel = make_gemv_kernel(planner, step, gemv);
  planner.add(std::move(step), std::move(kernel));
}

}  // namespace

size_t plan_weight_matmul(Planner& planner, std::span<const ir::Step> steps) {
  const size_t norms = steps.size() > 1 && steps[0].region.reduced != 0 ? 1 : 0;
  const std::optional<Gemv::Format> format = Gemv::format_of(planner, steps[norms]);
  if (!format || (format->bits == 0 && planner.options().for_library)) return 0;
  const Dim rows = steps[norms].operands[0].shape[0];
  const int64_t fewest = rows.evaluate(std::vector<int64_t>(planner.examples().size(), 1));
  const auto serves = [&](int matrices) {
    return std::max<int64_t>(fewest, 1) <= Gemv::most_rows(*format, planner.gpu(), matrices);
  };
  if (!serves(1)) {
    if (format->bits == 0 || norms > 0) return 0;
    add_gemm(planner, steps[0], *format, 1);
    return 1;
  }
  Gemv gemv{*format};
  if (steps.size() > norms + 1 && serves(2) && is_twin(planner, steps[norms], steps[norms + 1])) {
    gemv.matrices = 2;
  }
  const auto given = steps.subspan(norms, gemv.matrices);
  if (norms > 0) {
    if (fewest > 1 || !makes_rows(planner, steps[0], given) ||
        !Gemv::suits_prologue(planner, steps[0], *format, gemv.matrices)) {
      return 0;
    }
    ir::Step norm = gemv.prologue.emplace(steps[0]);
    norm.condition = exceeds(rows, 1);
    if (norm.condition != 0) planner.add(std::move(norm));
  }
  std::vector<ir::Step> products(given.begin(), given.end());
  const ir::Strided x = planner.with_aligned_rows(products[0].operands[0], 0);
  const Dim many = exceeds(rows, Gemv::most_rows(*format, planner.gpu(), gemv.matrices));
  for (ir::Step& product : products) {
    product.operands[0] = x;
    if (many != 0) add_gemm(planner, product, *format, many);
  }
  add_gemv(planner, products, gemv, 1 - many);
  return norms + products.size();
}

}  // namespace subito::cuda
