// What is decided about a region before its code is written.
#include <algorithm>

#include "base/error.h"
#include "cuda/codegen/region_writer.h"
#include "ir/region_code.h"

namespace subito::cuda {
namespace {

std::vector<ir::Affine*> all_affines(ir::Region& region) {
  std::vector<ir::Affine*> affines;
  ir::for_each_access(region, [&](ir::Access& access) { affines.push_back(&access.at); });
  for (ir::Instruction& instruction : region.code) {
    if (auto* index = std::get_if<ir::Affine>(&instruction.what)) affines.push_back(index);
  }
  return affines;
}

/// Whether each vector of a contiguous access starts at a multiple of `elements`.
bool is_aligned(const ir::Access& access, const ir::Shape& shape, int64_t elements) {
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
    if (shape[axis] != 1 && !access.at.strides[axis].is_multiple_of(elements)) return false;
  }
  return access.at.offset.is_multiple_of(elements) &&
         std::ranges::all_of(access.lookups, [&](const auto& lookup) {
           return lookup.stride.is_multiple_of(elements);
         });
}

}  // namespace

RegionSpec::RegionSpec(const ir::Step& step, const std::vector<ir::Buffer>& all_buffers)
    : region(step.region) {
  ir::for_each_access(region, [&](const ir::Access& access) {
    const ir::Buffer& buffer = all_buffers[access.buffer];
    buffers.push_back({access.buffer, buffer.dtype, buffer.kind == ir::Buffer::Kind::Constant});
  });
}

const RegionSpec::BufferUse& RegionSpec::use(int buffer) const {
  return *std::ranges::find(buffers, buffer, &BufferUse::buffer);
}

int RegionSpec::vector_width(int limit) const {
  const ir::Dim& length = region.shape.back();
  const std::vector<uint32_t> varying = ir::varying_axes(region);
  const auto is_contiguous = [&](const ir::Access& access) {
    return access.at.strides.back() == 1 &&
           std::ranges::none_of(access.lookups, [&](const auto& lookup) {
             return (varying[lookup.index] >> (region.shape.size() - 1) & 1) != 0;
           });
  };
  // Wider than 16 bytes of the narrowest dtype, a warp's accesses no longer fill their sectors.
  int64_t narrowest = 8;
  for (const BufferUse& buffer : buffers) {
    narrowest = std::min(narrowest, static_cast<int64_t>(element_size(buffer.dtype)));
  }
  int width = std::min(limit, static_cast<int>(16 / narrowest));
  while (width > 1 && length.upper_bound() <= width / 2) width /= 2;
  ir::for_each_access(region, [&](const ir::Access& access) {
    const auto per_load = static_cast<int>(16 / element_size(use(access.buffer).dtype));
    while (is_contiguous(access) && !is_aligned(access, region.shape, std::min(width, per_load))) {
      width /= 2;
    }
  });
  return width;
}

void RegionSpec::merge_rows() {
  const std::vector<ir::Affine*> affines = all_affines(region);
  ir::Shape& shape = region.shape;
  const auto erase = [&](ptrdiff_t axis) {
    shape.erase(shape.begin() + axis);
    for (ir::Affine* at : affines) at->strides.erase(at->strides.begin() + axis);
  };
  for (ptrdiff_t axis = std::ssize(shape) - 2; axis >= 0; --axis) {
    const auto continues = [&](const ir::Affine* at) {
      return at->strides[axis] == at->strides[axis + 1] * shape[axis + 1];
    };
    if (shape[axis] == 1) {
      erase(axis);
    } else if (axis + 2 < std::ssize(shape) && std::ranges::all_of(affines, continues)) {
      shape[axis + 1] *= shape[axis];
      erase(axis);
    }
  }
}

}  // namespace subito::cuda
