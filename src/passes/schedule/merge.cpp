#include "passes/schedule/merge.h"

#include <algorithm>

#include "passes/schedule/regions.h"
#include "passes/schedule/scheduler.h"
#include "passes/schedule/strides.h"

namespace subito::passes {

using namespace ir;

namespace {

/// An axis of a space that is fine enough for both regions, as a part of an axis of each.
struct Piece {
  View::Axis host;
  View::Axis guest;
};

/// What is left of a region's axis after its inner parts have become pieces.
struct Remainder {
  View::Axis axis;
  Dim stride;

  View::Axis take(const Dim& size) {
    View::Axis taken{size, axis.source, axis.step};
    axis.size = axis.size == size ? 1 : exact_div(axis.size, size).value();
    axis.step *= size;
    stride *= size;
    return taken;
  }
};

std::vector<Remainder> remainders(const Shape& shape, const Affine& at) {
  std::vector<Remainder> result;
  for (int axis = static_cast<int>(shape.size()); axis-- > 0;) {
    result.push_back({{shape[axis], axis}, at.strides[axis]});
  }
  return result;
}

std::optional<Piece> take_piece(std::vector<Remainder>& written, std::vector<Remainder>& read) {
  for (Remainder& w : written) {
    for (Remainder& r : read) {
      if (w.axis.size == 1 || r.axis.size == 1 || w.stride != r.stride) continue;
      if (w.axis.size == 0 || r.axis.size == 0) continue;
      const Dim size = exact_div(w.axis.size, r.axis.size) ? r.axis.size : w.axis.size;
      if (exact_div(r.axis.size, size)) return Piece{w.take(size), r.take(size)};
    }
  }
  return std::nullopt;
}

/// Pairs the regions' points so that at each, `load` and the host's `shared` are one place. The
/// pieces of an axis come outermost first. A guest of a fold's result may lack all the reduced
/// axes.
std::optional<std::vector<Piece>> pair_points(const Region& host, const Affine& shared,
                                              const Region& guest, const Affine& load) {
  if (shared.offset != load.offset) return std::nullopt;
  std::vector<Remainder> written = remainders(host.shape, shared);
  std::vector<Remainder> read = remainders(guest.shape, load);
  std::vector<Piece> pieces;
  while (auto piece = take_piece(written, read)) pieces.push_back(std::move(*piece));

  const auto is_left = [](const Remainder& rest) { return rest.axis.size != 1; };
  if (std::ranges::any_of(read, is_left)) return std::nullopt;
  const bool has_reduced_piece = std::ranges::any_of(
      pieces, [&](const Piece& piece) { return is_reduced(host, piece.host.source); });
  for (const Remainder& rest : written) {
    if (!is_left(rest)) continue;
    if (has_reduced_piece || !is_reduced(host, rest.axis.source) || rest.stride != 0) {
      return std::nullopt;
    }
    pieces.push_back({rest.axis, {rest.axis.size}});
  }
  if (pieces.empty()) pieces.push_back({{1}, {1}});
  if (pieces.size() >= 32) return std::nullopt;  // A region has a bit for each axis.
  std::ranges::reverse(pieces);
  return pieces;
}

/// The merged region's points, as a view of each region's.
struct Alignment {
  View host;
  View guest;
};

/// An epilogue's shape is fixed, so the guest must step through the pieces of each axis as one.
std::optional<Alignment> align_to_epilogue(const Region& host, Region guest,
                                           const Alignment& pieces) {
  Alignment whole{identity(host.shape),
                  {pieces.guest.starts, std::vector<View::Axis>(host.shape.size(), {1})}};
  reindex(guest, pieces.guest);
  for (int i = 0; i < std::ssize(pieces.host.axes); ++i) {
    const int axis = pieces.host.axes[i].source;
    if (axis == View::kBroadcast) continue;
    if (i > 0 && pieces.host.axes[i - 1].source == axis && !can_join(guest, i - 1, i)) {
      return std::nullopt;
    }
    whole.guest.axes[axis] = pieces.guest.axes[i];
    whole.guest.axes[axis].size = host.shape[axis];
  }
  return whole;
}

std::optional<Alignment> align(const Step& step, const Affine& shared, const Region& guest,
                               const Affine& load) {
  const Region& host = step.region;
  std::optional<std::vector<Piece>> pieces = pair_points(host, shared, guest, load);
  if (!pieces) return std::nullopt;
  // The order of axes is that of the region that folds, which has its reduced axes together.
  const auto leader = guest.reduced != 0 && host.reduced == 0 ? &Piece::guest : &Piece::host;
  std::ranges::stable_sort(*pieces, {}, [&](const Piece& piece) { return (piece.*leader).source; });

  Alignment alignment{{Shape(host.shape.size()), {}}, {Shape(guest.shape.size()), {}}};
  for (const Piece& piece : *pieces) {
    if (host.reduced != 0 && guest.reduced != 0 &&
        is_reduced(host, piece.host.source) != is_reduced(guest, piece.guest.source)) {
      return std::nullopt;
    }
    alignment.host.axes.push_back(piece.host);
    alignment.guest.axes.push_back(piece.guest);
  }
  return has_anchor(step) ? align_to_epilogue(host, guest, alignment) : alignment;
}

/// For each instruction of the guest, the host's instruction that it loads, or -1. Nothing if
/// it also loads from the host's buffers in some other way.
std::optional<std::vector<int>> forwarded_values(const Region& host, const Region& guest,
                                                 const Alignment& alignment) {
  std::vector<int> values(guest.code.size(), -1);
  for (size_t i = 0; i < values.size(); ++i) {
    const auto* load = std::get_if<Access>(&guest.code[i].what);
    if (!load) continue;
    bool is_written = false;
    for (const Store& store : host.stores) {
      if (store.to.buffer != load->buffer) continue;
      is_written = true;
      if (load->lookups.empty() &&
          through(store.to.at, alignment.host) == through(load->at, alignment.guest)) {
        values[i] = store.value;
      }
    }
    if (is_written && values[i] < 0) return std::nullopt;
  }
  return values;
}

/// `Cast::Mode::Bits` goes by its operand's dtype, which a store may have changed.
bool reinterprets_another_dtype(const Region& host, const Region& guest,
                                const std::vector<int>& forwarded) {
  return std::ranges::any_of(guest.code, [&](const Instruction& instruction) {
    const auto* cast = std::get_if<Cast>(&instruction.what);
    if (!cast || cast->mode != Cast::Mode::Bits) return false;
    const int operand = instruction.operands[0];
    return forwarded[operand] >= 0 &&
           host.code[forwarded[operand]].dtype != guest.code[operand].dtype;
  });
}

void append(Region& host, Region guest, std::vector<int> positions) {
  for (size_t i = 0; i < positions.size(); ++i) {
    if (positions[i] >= 0) continue;
    renumber(guest.code[i], positions);
    positions[i] = add_instruction(host, std::move(guest.code[i]));
  }
  for (Store& store : guest.stores) {
    renumber(store, positions);
    host.stores.push_back(std::move(store));
  }
  host.reduced |= guest.reduced;
}

bool can_fail(const Region& region) {
  return std::ranges::any_of(region.code, [](const Instruction& instruction) {
    const auto* load = std::get_if<Access>(&instruction.what);
    return load && !load->lookups.empty() && load->out_of_range == OutOfRange::Fail;
  });
}

void merge_origins(Step& host, const Step& guest) {
  const bool guest_leads = !has_anchor(host) && can_fail(guest.region) && !can_fail(host.region);
  auto origins = guest_leads ? guest.origins : host.origins;
  for (const auto& origin : guest_leads ? host.origins : guest.origins) {
    if (std::ranges::find(origins, origin) == origins.end()) origins.push_back(origin);
  }
  host.origins = std::move(origins);
}

bool has_room(const Step& host, const Step& guest) {
  if (host.region.code.size() + guest.region.code.size() > kMostInstructions) return false;
  // Copies add no instruction, but a chain of them must end too.
  if (host.origins.size() > kMostInstructions) return false;
  // Stores are counted one by one, since the parts of a concatenation share a buffer.
  const std::vector<int> written = buffers_written(host);
  std::vector<int> read = buffers_read(host);
  for (const int buffer : buffers_read(guest)) {
    if (std::ranges::count(written, buffer) + std::ranges::count(read, buffer) == 0) {
      read.push_back(buffer);
    }
  }
  return read.size() + host.region.stores.size() + guest.region.stores.size() <= kMostBuffers;
}

bool merge_aligned(Step& host, const Step& guest, const Alignment& alignment) {
  auto forwarded = forwarded_values(host.region, guest.region, alignment);
  if (!forwarded || reinterprets_another_dtype(host.region, guest.region, *forwarded)) {
    return false;
  }
  merge_origins(host, guest);
  Region moved = guest.region;
  reindex(moved, alignment.guest);
  reindex(host.region, alignment.host);
  append(host.region, std::move(moved), std::move(*forwarded));
  if (!has_anchor(host)) coalesce(host.region);
  return true;
}

std::vector<Access> plain_loads(const Region& region) {
  std::vector<Access> loads;
  for (const Instruction& instruction : region.code) {
    const auto* load = std::get_if<Access>(&instruction.what);
    if (load && load->lookups.empty()) loads.push_back(*load);
  }
  return loads;
}

/// The accesses that may line another region up with this step's. Sharing only a load is no reason
/// to weigh down an anchor.
std::vector<Access> meeting_points(const Step& host) {
  std::vector<Access> accesses;
  for (const Store& store : host.region.stores) accesses.push_back(store.to);
  if (has_anchor(host)) return accesses;
  for (Access& load : plain_loads(host.region)) accesses.push_back(std::move(load));
  return accesses;
}

}  // namespace

bool merge_into(Step& host, const Step& guest) {
  if (host.result || scatters(host.region) || scatters(guest.region)) return false;
  if (host.copies_input || guest.copies_input) return false;
  if (has_anchor(host) && guest.region.reduced != 0) return false;
  if (!has_room(host, guest)) return false;
  const std::vector<Access> loads = plain_loads(guest.region);
  for (const Access& shared : meeting_points(host)) {
    for (const Access& load : loads) {
      if (load.buffer != shared.buffer) continue;
      const std::optional<Alignment> alignment = align(host, shared.at, guest.region, load.at);
      if (alignment && merge_aligned(host, guest, *alignment)) return true;
    }
  }
  const Region& region = host.region;
  if (has_anchor(host) || region.shape != guest.region.shape ||
      region.reduced != guest.region.reduced) {
    return false;
  }
  const View same = identity(region.shape);
  return merge_aligned(host, guest, {same, same});
}

}  // namespace subito::passes
