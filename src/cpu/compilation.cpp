#include "cpu/compilation.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/dtype.h"
#include "base/os/pages.h"
#include "base/snapshot.h"
#include "cpu/loops.h"
#include "runtime/weight_store.h"

namespace subito::cpu {
namespace {

/// Regions copy what they read of an unaligned constant on each run. One this small is copied once.
constexpr size_t kSmallConstant = 64 << 10;

/// The model's file stays mapped while it has other users, so dropping a tensor is not enough.
void replace(ir::Buffer& buffer, Tensor successor) {
  evict_if_mapped(buffer.constant.data(), buffer.constant.byte_size());
  buffer.constant = std::move(successor);
  buffer.deferred.reset();
}

bool is_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data()) % element_size(tensor.dtype()) == 0;
}

/// Whether a fixed operand repeats its constant so often that a small file could fill the memory.
bool is_spread(const ir::Strided& operand, const ir::Buffer& buffer) {
  constexpr double kAlwaysFewEnough = 1 << 16;
  constexpr double kMostGrowth = 8;
  double elements = 1;
  for (const ir::Dim& size : operand.shape) elements *= static_cast<double>(size.constant());
  return elements >
         kAlwaysFewEnough + kMostGrowth * static_cast<double>(buffer.elements.constant());
}

auto compiler_of(std::monostate) { return compile_region; }
auto compiler_of(const ir::MatMul&) { return compile_matmul; }
auto compiler_of(const ir::QuantizedMatMul&) { return compile_quantized_matmul; }
auto compiler_of(const ir::Conv&) { return compile_conv; }
auto compiler_of(const ir::Pool&) { return compile_pool; }
auto compiler_of(const ir::Attention&) { return compile_attention; }
auto compiler_of(const ir::Sort&) { return compile_sort; }
auto compiler_of(const ir::Scan&) { return compile_scan; }
auto compiler_of(const ir::Recurrent&) { return compile_recurrent; }
auto compiler_of(const ir::Nms&) { return compile_nms; }
auto compiler_of(const ir::RoiAlign&) { return compile_roi_align; }
auto compiler_of(const ir::Fft&) { return compile_fft; }

}  // namespace

Operand::Operand(const ir::Strided& strided, DType dtype, Symbols symbols)
    : buffer(strided.buffer),
      dtype(dtype),
      offset(strided.at.offset.evaluate(symbols) * size_of(dtype)),
      shape(ir::evaluate(strided.shape, symbols)),
      pitches(ir::evaluate(strided.at.strides, symbols)) {
  for (size_t a = 0; a < shape.size(); ++a) pitches[a] *= shape[a] == 1 ? 0 : size_of(dtype);
}

bool is_fixed(const ir::Strided& operand, std::span<const ir::Buffer> buffers) {
  if (buffers[operand.buffer].kind != ir::Buffer::Kind::Constant) return false;
  for (size_t a = 0; a < operand.shape.size(); ++a) {
    if (!operand.shape[a].is_constant() || !operand.at.strides[a].is_constant()) return false;
  }
  return operand.at.offset.is_constant();
}

Tensor aligned(const Tensor& tensor) {
  if (is_aligned(tensor)) return tensor;
  Tensor copy(tensor.dtype(), tensor.shape());
  std::memcpy(copy.data(), tensor.data(), tensor.byte_size());
  return copy;
}

Compilation::Compilation(ir::Schedule& schedule, ThreadPool& pool)
    : buffers_(schedule.buffers),
      pool_(pool),
      addresses_(buffers_.size()),
      reads_(buffers_.size()),
      is_operand_(buffers_.size()) {
  for (const ir::Step& step : schedule.steps) {
    for (const ir::Strided& operand : step.operands) ++reads_[operand.buffer];
    for (const ir::Instruction& instruction : step.region.code) {
      if (const auto* load = std::get_if<ir::Access>(&instruction.what)) ++reads_[load->buffer];
    }
  }
  for (ir::Buffer& buffer : buffers_) {
    if (buffer.constant.byte_size() <= kSmallConstant) buffer.constant = aligned(buffer.constant);
  }
}

std::unique_ptr<Kernel> Compilation::compile(const ir::Step& step) {
  anchor_ = step.anchor.index();
  const auto compiler =
      std::visit([](const auto& anchor) { return compiler_of(anchor); }, step.anchor);
  std::unique_ptr<Kernel> kernel = compiler(step, *this);
  for (const ir::Strided& operand : step.operands) {
    is_operand_[operand.buffer] = true;
    if (reads_[operand.buffer] == 0) replace(buffers_[operand.buffer], {});
  }
  return kernel;
}

void Compilation::finish() {
  for (size_t index = 0; index < buffers_.size(); ++index) {
    ir::Buffer& buffer = buffers_[index];
    if (!buffer.deferred && (!is_operand_[index] || is_aligned(buffer.constant))) continue;
    const auto shared = share_weight<Tensor>("cpu " + identity_of(buffer), [&] {
      return std::make_shared<const Tensor>(aligned(contents_of(buffer)));
    });
    replace(buffer, Tensor::wrap(buffer.dtype, shared->shape(), shared->data(), Device::cpu(),
                                 std::const_pointer_cast<Tensor>(shared)));
  }
}

bool Compilation::can_pack(const ir::Strided& operand) const {
  return is_fixed(operand, buffers_) && !is_spread(operand, buffers_[operand.buffer]);
}

Packed Compilation::pack(const ir::Strided& operand, const std::vector<int64_t>& variety,
                         const std::function<int64_t()>& bytes,
                         const std::function<void(const Workspace&, std::byte*)>& fill) {
  if (!can_pack(operand)) return nullptr;
  --reads_[operand.buffer];
  const Operand place(operand, dtype_of(operand), {});
  const std::string key = fmt::format(
      "cpu {} packed for {} at {} {} {} as {} in {}", identity_of(buffers_[place.buffer]), anchor_,
      place.offset, to_string(place.shape), to_string(place.pitches), to_string(variety), bytes());
  return share_weight<std::byte>(key, [&] {
    ir::Buffer& buffer = buffers_[place.buffer];
    buffer.constant = contents_of(buffer);
    addresses_[place.buffer] = static_cast<std::byte*>(buffer.constant.data());
    std::shared_ptr<std::byte> memory = allocate_pages(bytes());
    fill({.buffers = addresses_, .pool = &pool_}, memory.get());
    return memory;
  });
}

}  // namespace subito::cpu
