#pragma once

#include <fmt/core.h>

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "cuda/codegen/kernel.h"

namespace subito::cuda {

/// Generated code, as a struct `Body`, and how to fill in the `Argument` that it is made from: an
/// array of words.
struct Body {
  struct Address {
    int buffer;
  };
  struct Magic {
    ir::Dim divisor;
  };
  struct Shift {
    ir::Dim divisor;
  };
  struct ErrorWord {};
  using Message = std::shared_ptr<const std::string>;
  using Word = std::variant<ir::Dim, Address, Magic, Shift, ErrorWord, Message>;

  std::string source;
  std::vector<Word> words;

  std::vector<uint64_t> bind(const Bindings& bindings) const;
};

/// A region with what its code needs to know of the rest of the schedule.
struct RegionSpec {
  ir::Region region;
  /// The dtype of each buffer that it uses, and whether that is a constant.
  struct BufferUse {
    int buffer;
    DType dtype;
    bool constant;
    bool shared = false;  ///< Whether the block's shared memory stands in for it, as float32.
  };
  std::vector<BufferUse> buffers;
  /// Whether constant sizes and numbers go into the text. If not, more steps share one kernel.
  bool bake = true;
  /// Whether functions may be approximated to 4e-6.
  bool quick = false;

  RegionSpec(const ir::Step& step, const std::vector<ir::Buffer>& all_buffers);
  const BufferUse& use(int buffer) const;
  /// The most elements of the last axis, up to `limit`, that a thread can move in aligned vectors.
  int vector_width(int limit = 8) const;
  /// Drops axes of size 1 and merges those that every access lets it, leaving the last alone.
  void merge_rows();
};

/// Writes the statements of a region. Coordinates are `i0`, `i1` and so on, and instruction `n` is
/// `rn`. A thread has `count` elements of the last axis, at most `width`: values that vary along
/// that axis are arrays, indexed by `v`.
class RegionWriter {
 public:
  RegionWriter(const RegionSpec& spec, int width);

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }
  /// Runs `statement` for each `v`.
  void for_lanes(const std::string& statement);

  std::string size(const ir::Dim& dim);
  /// The axis's size, or for the last, its number of vectors.
  ir::Dim extent(int axis) const;
  ir::Dim extent(std::span<const int> axes) const;
  /// Defines coordinates from a linear `index` over `axes`, of which the last is the fastest.
  void coordinates(const std::string& index, std::span<const int> axes);
  /// Whether every thread has a whole vector.
  bool whole_vectors() const;

  /// Defines what `wanted` depends on, and those of them that `only` accepts, unless defined
  /// already.
  void define(std::span<const int> wanted, const std::function<bool(int)>& only = {});
  /// Defines the plain loads of constants, which a kernel asks for before it waits for its inputs.
  void define_constants(uint32_t unknown_axes = 0);
  /// For the instructions that the caller defines.
  void mark_defined(int instruction) { defined_[instruction] = true; }
  bool is_defined(int instruction) const { return defined_[instruction]; }
  /// Runs `body` in a block, after which its definitions are forgotten.
  void block(const std::string& opening, const std::function<void()>& body);
  void store(const ir::Store& store);

  bool is_vector(int instruction) const;
  uint32_t varying(int instruction) const { return varying_[instruction]; }
  /// An instruction's value in lane `v`.
  std::string value(int instruction) const;
  /// The load, if the instruction is one whose address needs no other instruction.
  const ir::Access* plain_load(int instruction) const;
  // Such loads may be made ahead, by a function that returns them in a struct.
  void declare_loads(const char* type, std::span<const int> loads);
  void return_loads(std::span<const int> loads);
  void unpack_loads(const char* from, std::span<const int> loads);

  Body finish() &&;

 private:
  std::string word(Body::Word word);
  std::string pointer(int buffer);
  std::string offset(const ir::Affine& at);
  std::string lane_offset(const ir::Affine& at, bool vector);
  std::string address(const ir::Access& access, bool vector);
  std::string literal(const ir::Instruction& instruction);
  std::string cast(const ir::Instruction& instruction) const;
  void define_one(int index);

  const RegionSpec& spec_;
  const ir::Region& region_;
  int width_;
  int last_axis_;
  std::vector<uint32_t> varying_;
  std::vector<bool> defined_;
  std::vector<bool> follows_anchor_;
  std::string text_;
  std::vector<Body::Word> words_;
  struct Extreme {
    std::string fn;
    std::string address;
  };
  std::vector<Extreme> extremes_;
};

/// The instructions that one needs: its operands and its indices.
std::vector<int> dependencies(const ir::Instruction& instruction);
/// The instructions that stores need: their values and their indices.
std::vector<int> stored_values(std::span<const ir::Store> stores);

/// The folds, grouped by how many others they wait for.
std::vector<std::vector<int>> fold_rounds(const ir::Region& region);

/// The epilogue that kernels/tile.cuh describes. The spec's rows have been merged.
Body write_epilogue(const RegionSpec& spec, int width);

}  // namespace subito::cuda
