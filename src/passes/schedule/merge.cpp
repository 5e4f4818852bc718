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
  View::Axis writer;
  View::Axis reader;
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

/// Pairs the regions' points so that `load` reads at each what `store` writes there. The pieces of
/// an axis come outermost first. A reader of a fold's result may lack all the reduced axes.
std::optional<std::vector<Piece>> pair_points(const Region& writer, const Affine& store,
                                              const Region& reader, const Affine& load) {
  if (store.offset != load.offset) return std::nullopt;
  std::vector<Remainder> written = remainders(writer.shape, store);
  std::vector<Remainder> read = remainders(reader.shape, load);
  std::vector<Piece> pieces;
  while (auto piece = take_piece(written, read)) pieces.push_back(std::move(*piece));

  const auto is_left = [](const Remainder& rest) { return rest.axis.size != 1; };
  if (std::ranges::any_of(read, is_left)) return std::nullopt;
  const bool has_reduced_piece = std::ranges::any_of(
      pieces, [&](const Piece& piece) { return is_reduced(writer, piece.writer.source); });
  for (const Remainder& rest : written) {
    if (!is_left(rest)) continue;
    if (has_reduced_piece || !is_reduced(writer, rest.axis.source) || rest.stride != 0) {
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
  View writer;
  View reader;
};

/// An epilogue's shape is fixed, so the reader must step through the pieces of each axis as one.
std::optional<Alignment> align_to_epilogue(const Region& writer, Region reader,
                                           const Alignment& pieces) {
  Alignment whole{permutation(writer.shape, row_major(static_cast<int>(writer.shape.size()))),
                  {pieces.reader.starts, std::vector<View::Axis>(writer.shape.size(), {1})}};
  reindex(reader, pieces.reader);
  for (int i = 0; i < std::ssize(pieces.writer.axes); ++i) {
    const int axis = pieces.writer.axes[i].source;
    if (axis == View::kBroadcast) continue;
    if (i > 0 && pieces.writer.axes[i - 1].source == axis && !can_join(reader, i - 1, i)) {
      return std::nullopt;
    }
    whole.reader.axes[axis] = pieces.reader.axes[i];
    whole.reader.axes[axis].size = writer.shape[axis];
  }
  return whole;
}

std::optional<Alignment> align(const Step& step, const Affine& store, const Region& reader,
                               const Affine& load) {
  const Region& writer = step.region;
  std::optional<std::vector<Piece>> pieces = pair_points(writer, store, reader, load);
  if (!pieces) return std::nullopt;
  // The order of axes is that of the region that folds, which has its reduced axes together.
  const auto leader = reader.reduced != 0 && writer.reduced == 0 ? &Piece::reader : &Piece::writer;
  std::ranges::stable_sort(*pieces, {}, [&](const Piece& piece) { return (piece.*leader).source; });

  Alignment alignment{{Shape(writer.shape.size()), {}}, {Shape(reader.shape.size()), {}}};
  for (const Piece& piece : *pieces) {
    if (writer.reduced != 0 && reader.reduced != 0 &&
        is_reduced(writer, piece.writer.source) != is_reduced(reader, piece.reader.source)) {
      return std::nullopt;
    }
    alignment.writer.axes.push_back(piece.writer);
    alignment.reader.axes.push_back(piece.reader);
  }
  return has_anchor(step) ? align_to_epilogue(writer, reader, alignment) : alignment;
}

/// For each instruction of the reader, the writer's instruction that it loads, or -1. Nothing if
/// it also loads from the writer's buffers in some other way.
std::optional<std::vector<int>> forwarded_values(const Region& writer, const Region& reader,
                                                 const Alignment& alignment) {
  std::vector<int> values(reader.code.size(), -1);
  for (size_t i = 0; i < values.size(); ++i) {
    const auto* load = std::get_if<Access>(&reader.code[i].what);
    if (!load) continue;
    bool is_written = false;
    for (const Store& store : writer.stores) {
      if (store.to.buffer != load->buffer) continue;
      is_written = true;
      if (load->lookups.empty() &&
          through(store.to.at, alignment.writer) == through(load->at, alignment.reader)) {
        values[i] = store.value;
      }
    }
    if (is_written && values[i] < 0) return std::nullopt;
  }
  return values;
}

/// `Cast::Mode::Bits` goes by its operand's dtype, which a store may have changed.
bool reinterprets_another_dtype(const Region& writer, const Region& reader,
                                const std::vector<int>& forwarded) {
  return std::ranges::any_of(reader.code, [&](const Instruction& instruction) {
    const auto* cast = std::get_if<Cast>(&instruction.what);
    if (!cast || cast->mode != Cast::Mode::Bits) return false;
    const int operand = instruction.operands[0];
    return forwarded[operand] >= 0 &&
           writer.code[forwarded[operand]].dtype != reader.code[operand].dtype;
  });
}

void append(Region& writer, Region reader, std::vector<int> positions) {
  for (size_t i = 0; i < positions.size(); ++i) {
    if (positions[i] >= 0) continue;
    renumber(reader.code[i], positions);
    positions[i] = add_instruction(writer, std::move(reader.code[i]));
  }
  for (Store& store : reader.stores) {
    renumber(store, positions);
    writer.stores.push_back(std::move(store));
  }
  writer.reduced |= reader.reduced;
}

bool can_fail(const Region& region) {
  return std::ranges::any_of(region.code, [](const Instruction& instruction) {
    const auto* load = std::get_if<Access>(&instruction.what);
    return load && !load->lookups.empty() && load->out_of_range == OutOfRange::Fail;
  });
}

void merge_origins(Step& writer, const Step& reader) {
  const bool reader_leads =
      !has_anchor(writer) && can_fail(reader.region) && !can_fail(writer.region);
  auto origins = reader_leads ? reader.origins : writer.origins;
  for (const auto& origin : reader_leads ? writer.origins : reader.origins) {
    if (std::ranges::find(origins, origin) == origins.end()) origins.push_back(origin);
  }
  writer.origins = std::move(origins);
}

bool has_room(const Step& writer, const Step& reader) {
  if (writer.region.code.size() + reader.region.code.size() > kMostInstructions) return false;
  // Stores are counted one by one, since the parts of a concatenation share a buffer.
  const std::vector<int> written = buffers_written(writer);
  std::vector<int> read = buffers_read(writer);
  for (const int buffer : buffers_read(reader)) {
    if (std::ranges::count(written, buffer) + std::ranges::count(read, buffer) == 0) {
      read.push_back(buffer);
    }
  }
  return read.size() + writer.region.stores.size() + reader.region.stores.size() <= kMostBuffers;
}

bool merge_at(Step& writer, const Affine& store, const Step& reader, const Affine& load) {
  const std::optional<Alignment> alignment = align(writer, store, reader.region, load);
  if (!alignment) return false;
  auto forwarded = forwarded_values(writer.region, reader.region, *alignment);
  if (!forwarded || reinterprets_another_dtype(writer.region, reader.region, *forwarded)) {
    return false;
  }
  merge_origins(writer, reader);
  Region moved = reader.region;
  reindex(moved, alignment->reader);
  reindex(writer.region, alignment->writer);
  append(writer.region, std::move(moved), std::move(*forwarded));
  if (!has_anchor(writer)) coalesce(writer.region);
  return true;
}

}  // namespace

bool merge_into(Step& writer, const Step& reader) {
  if (writer.result || scatters(writer.region) || scatters(reader.region)) return false;
  if (has_anchor(writer) && reader.region.reduced != 0) return false;
  if (!has_room(writer, reader)) return false;
  for (const Instruction& instruction : reader.region.code) {
    const auto* load = std::get_if<Access>(&instruction.what);
    if (!load) continue;
    for (const Store& store : writer.region.stores) {
      if (store.to.buffer == load->buffer && merge_at(writer, store.to.at, reader, load->at)) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace subito::passes
