#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "ir/build.h"

namespace subito::onnx {

using ir::Dim;
using ir::Fn;
using ir::Shape;
using ir::Value;

/// What a lowering sees of one ONNX node. An `Error` that it throws gets the node's type and name
/// put in front, so messages start in lower case and name neither.
///
/// `dims`, `ints` and `read_back` may need a value that only a run can give. They then
/// unwind the lowering, which is called again when the value is there. So a lowering has no side
/// effects and catches nothing.
class NodeImporter {
 public:
  virtual ~NodeImporter() = default;

  virtual ir::Graph& graph() = 0;
  ir::Assumptions& assume() { return graph().assumptions(); }
  /// The version of the node's domain that the model imports.
  virtual int opset() const = 0;

  /// Counts omitted inputs too, if a later one is given.
  virtual size_t input_count() const = 0;
  virtual bool has_input(size_t index) const = 0;
  /// Throws if the input is omitted.
  virtual Value input(size_t index) = 0;
  std::optional<Value> optional_input(size_t index) {
    return has_input(index) ? std::optional(input(index)) : std::nullopt;
  }
  std::vector<Value> inputs();
  virtual size_t output_count() const = 0;
  virtual bool has_output(size_t index) const = 0;

  /// The elements of a small integer tensor, as symbolic as they can be: for sizes and positions.
  virtual std::vector<Dim> dims(Value value) = 0;
  /// The elements as numbers. Each other value costs a variant: for axes and modes.
  virtual std::vector<int64_t> ints(Value value) = 0;
  /// The tensor, if the value follows from constants alone.
  virtual std::optional<Tensor> if_constant(Value value) = 0;

  struct ReadBack {
    Dim size;
    std::vector<Value> kept;
  };
  /// Turns an int64 count that this node computes into a size. Use `kept` in place of `keep`
  /// afterwards, so that those are not computed twice; their sizes may be spelled anew. At most one
  /// call for a node.
  virtual ReadBack read_back(Value count, const std::vector<Value>& keep) = 0;

  /// A uint64 scalar that differs for each node and each run. With a `seed` attribute, the same
  /// sequence comes in every session.
  virtual Value random_seed() = 0;

  virtual bool has_attribute(std::string_view name) const = 0;
  /// `T` is int64_t, float, std::string, Tensor, or a vector of one of the first three. Throws if
  /// the attribute is missing or of another type.
  template <class T>
  T attribute(std::string_view name) const;
  template <class T>
  T attribute(std::string_view name, T fallback) const {
    return has_attribute(name) ? attribute<T>(name) : fallback;
  }
  int64_t integer(std::string_view name, int64_t fallback) const {
    return attribute(name, fallback);
  }
  float real(std::string_view name, float fallback) const { return attribute(name, fallback); }
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  std::string text(std::string_view name, std::string fallback) const {
    return attribute(name, std::move(fallback));
  }
  /// Null if there is none.
  virtual const struct Attribute* find_attribute(std::string_view name) const = 0;
};

/// A node's outputs in order. Those past `output_count` or not asked for are ignored.
struct Results {
  // NOLINTBEGIN(*-explicit-*): a lowering returns one value or several.
  Results(Value value) : values{value} {}
  Results(std::initializer_list<Value> list) : values(list) {}
  Results(std::vector<Value> list) : values(std::move(list)) {}
  // NOLINTEND(*-explicit-*)
  std::vector<Value> values;
};

/// A row of the operator table. One lowering serves every opset.
struct Operator {
  std::string_view name;
  Results (*lower)(NodeImporter& node);
  std::string_view domain{};  ///< Empty is the default domain.
};

}  // namespace subito::onnx
