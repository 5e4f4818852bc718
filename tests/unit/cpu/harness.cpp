#include "cpu/harness.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#endif

#include <array>
#include <cstring>
#include <random>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/os/virtual_memory.h"
#include "cpu/simd/targets.h"
// After the choice of targets.
#include <hwy/targets.h>

namespace subito::cpu {
namespace {

enum Access { kNone, kRead, kWrite };

void protect(std::byte* pages, int64_t bytes, Access access) {
#ifdef _WIN32
  DWORD before = 0;
  VirtualProtect(pages, bytes, std::array{PAGE_NOACCESS, PAGE_READONLY, PAGE_READWRITE}[access],
                 &before);
#else
  mprotect(pages, bytes, std::array{PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE}[access]);
#endif
}

/// Memory whose last byte is `gap` bytes before a page that faults.
Tensor fenced(DType dtype, int64_t elements, const void* contents, int64_t gap, Access access) {
  constexpr int64_t kPage = 64 << 10;  // The largest of any system.
  const auto bytes = static_cast<int64_t>(elements * element_size(dtype));
  const int64_t usable = round_up(bytes + gap, kPage);
  const std::shared_ptr<std::byte> pages = map_pages(usable + kPage);
  std::byte* data = pages.get() + usable - gap - bytes;
  std::memset(pages.get(), 0x7f, usable);
  if (contents != nullptr) std::memcpy(data, contents, bytes);
  protect(pages.get(), usable, access);
  protect(pages.get() + usable, kPage, kNone);
  return Tensor::wrap(dtype, {elements}, data, Device::cpu(), pages);
}

Tensor read_only(DType dtype, const Numbers& values, int64_t gap) {
  const Tensor plain = make_tensor(dtype, {std::ssize(values)}, values);
  return fenced(dtype, plain.size(), plain.data(), gap, kRead);
}

}  // namespace

void for_each_instruction_set(const std::function<void()>& body) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

Numbers small_integers(int64_t count, unsigned seed) {
  std::minstd_rand random(seed);
  Numbers values(count);
  for (double& value : values) value = static_cast<double>(random() % 9) - 4;
  return values;
}

void for_each_index(const Sizes& shape, const std::function<void(const Sizes&)>& body) {
  Sizes index(shape.size());
  for (int64_t left = checked_product(shape); left > 0; --left) {
    body(index);
    for (size_t a = shape.size(); a-- > 0 && ++index[a] == shape[a];) index[a] = 0;
  }
}

int64_t flat_index(const Sizes& shape, const Sizes& index) {
  int64_t flat = 0;
  for (size_t a = 0; a < shape.size(); ++a) flat = flat * shape[a] + index[a];
  return flat;
}

ir::Shape dims(const Sizes& sizes) { return {sizes.begin(), sizes.end()}; }

ir::Access dense(int buffer, const Sizes& shape) {
  return {buffer, {0, ir::dense_strides(dims(shape))}};
}

int Harness::input(DType dtype, const Numbers& values) {
  schedule.buffers.push_back(
      {ir::Buffer::Kind::Input, dtype, std::ssize(values), static_cast<int>(inputs.size())});
  inputs.push_back(read_only(dtype, values, 0));
  return static_cast<int>(schedule.buffers.size()) - 1;
}

int Harness::constant(DType dtype, const Numbers& values) {
  schedule.buffers.push_back(
      {ir::Buffer::Kind::Constant, dtype, std::ssize(values), 0, read_only(dtype, values, 1)});
  return static_cast<int>(schedule.buffers.size()) - 1;
}

int Harness::output(DType dtype, int64_t elements) {
  schedule.buffers.push_back(
      {ir::Buffer::Kind::Output, dtype, elements, static_cast<int>(outputs.size())});
  outputs.push_back(fenced(dtype, elements, nullptr, 0, kWrite));
  return static_cast<int>(schedule.buffers.size()) - 1;
}

ir::Strided Harness::strided(int buffer, const Sizes& shape) const {
  return {buffer, dims(shape), dense(buffer, shape).at};
}

void Harness::add_anchor(ir::Step::Anchor anchor, std::vector<ir::Strided> operands, DType dtype,
                         const Sizes& shape) {
  const DType wide = register_type(dtype);
  const ir::Access to = dense(output(wide, checked_product(shape)), shape);
  schedule.steps.push_back({std::move(anchor),
                            std::move(operands),
                            {dims(shape),
                             0,
                             {{ir::Instruction::Anchor{}, dtype},
                              {to.at, DType::Int64},
                              {ir::Cast{wide}, wide, {1}},
                              {ir::Fn::Add, wide, {0, 2}}},
                             {{3, to}}}});
}

std::vector<Numbers> Harness::run(int threads, const Sizes& symbols) const {
  const std::unique_ptr<Backend> backend = make_backend(threads, std::make_shared<Counters>());
  backend->make_context()->run(backend->compile(schedule), symbols, inputs, outputs);
  std::vector<Numbers> results;
  for (const Tensor& tensor : outputs) results.push_back(to_doubles(tensor));
  return results;
}

Numbers plus_positions(Numbers values) {
  for (size_t i = 0; i < values.size(); ++i) values[i] += static_cast<double>(i);
  return values;
}

}  // namespace subito::cpu
