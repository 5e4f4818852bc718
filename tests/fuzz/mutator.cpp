#include "mutator.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <optional>
#include <random>

#include "base/checked.h"
#include "base/dtype.h"
#include "onnx/reader/tensor_reader.h"
#include "subito/operators.h"
#include "tree.h"

namespace subito::fuzz {
namespace {

using Shape = std::vector<int64_t>;
using Float = std::numeric_limits<float>;

constexpr int64_t kMostElements = 1024;
constexpr int kPowers[] = {4, 5, 7, 8, 10, 15, 16, 20, 24, 30, 31, 32, 33, 40, 47, 48, 53, 61, 62};
constexpr float kReals[] = {0,
                            -0.0F,
                            0.5,
                            1,
                            1.5,
                            2,
                            3,
                            1e-3,
                            1e4,
                            0x1p31,
                            0x1p63,
                            1e-30,
                            1e30,
                            Float::denorm_min(),
                            Float::max(),
                            Float::infinity(),
                            Float::quiet_NaN()};

std::optional<Tensor> decode(const Field& field) try {
  return onnx::TensorReader(nullptr, {}).dense(serialize(field)).tensor;
} catch (const std::runtime_error&) {
  return std::nullopt;
}

/// Makes the field a tensor of any dtype and shape, by repeating the elements of `source`.
void encode(Field& field, const Tensor& source, DType dtype, const Shape& shape) {
  const auto repeated = [&](auto values) {
    const size_t period = std::max<size_t>(values.size(), 1);
    values.resize(checked_product(shape));
    for (size_t i = period; i < values.size(); ++i) values[i] = values[i - period];
    return values;
  };
  std::erase_if(field.fields, [](const Field& part) { return part.number != tensor::kName; });
  for (const int64_t size : shape) field.add(tensor::kSize, size);
  field.add(tensor::kDType, static_cast<int64_t>(dtype));
  if (dtype == DType::String) {
    std::vector<std::string> texts{"1"};
    if (source.dtype() == dtype) {
      texts.assign(source.values<std::string>().begin(), source.values<std::string>().end());
    }
    for (std::string& text : repeated(texts)) field.add(tensor::kString, std::move(text));
    return;
  }
  const Tensor result =
      is_integer(source.dtype())        ? make_tensor(dtype, shape, repeated(to_ints(source)))
      : source.dtype() == DType::String ? make_tensor(dtype, shape, repeated(Shape{1}))
                                        : make_tensor(dtype, shape, repeated(to_doubles(source)));
  const int64_t bits = dtype == DType::Bool ? 8 : bit_width(dtype);
  field.add(tensor::kRawData,
            std::string(static_cast<char*>(result.data()), ceil_div(result.size() * bits, 8)));
}

bool is_small(const Shape& shape) {
  double count = 1;
  for (const int64_t size : shape) count *= static_cast<double>(std::max<int64_t>(size, 1));
  return count <= kMostElements && std::ranges::all_of(shape, [](int64_t n) { return n >= 0; });
}

std::string name_of(Field& port) { return port.at(1).bytes; }

/// Attributes that have been seen, by operator.
std::map<std::string, std::vector<Field>>& known_attributes() {
  static std::map<std::string, std::vector<Field>> attributes;
  return attributes;
}

class Mutator {
 public:
  Mutator(std::string_view model, uint32_t seed) : model_(parse(model)), random_(seed) {}

  std::string mutate() && {
    using Change = void (Mutator::*)();
    static constexpr Change kChanges[] = {
        &Mutator::change_number,  &Mutator::change_number,   &Mutator::change_number,
        &Mutator::change_element, &Mutator::change_element,  &Mutator::change_element,
        &Mutator::reshape_tensor, &Mutator::reshape_tensor,  &Mutator::replace_size,
        &Mutator::replace_size,   &Mutator::replace_dtype,   &Mutator::change_text,
        &Mutator::rewire,         &Mutator::change_operator, &Mutator::append_node,
        &Mutator::lend_attribute, &Mutator::lend_attribute,  &Mutator::edit_list,
        &Mutator::edit_list,      &Mutator::freeze_feed,     &Mutator::change_version,
        &Mutator::change_options, &Mutator::enlarge_input};
    remember_attributes();
    do (this->*pick(kChanges))();
    while (one_in(2));
    return serialize(model_);
  }

  std::string chain(Field second) && {
    const std::string prefix = std::to_string(below(1000));
    second.walk([&](Field& field) {
      if (field.kind == Kind::Name && !field.bytes.empty()) field.bytes.insert(0, prefix);
    });
    Field& added = second.at(model::kGraph);
    const std::vector<Field*> inputs = added.all(graph::kInput);
    if (!inputs.empty()) {
      const std::string input = name_of(one_in(2) ? *inputs[0] : *pick(inputs));
      std::erase_if(added.fields, [&](Field& field) {
        return (field.number == graph::kInput && name_of(field) == input) ||
               (field.kind == Kind::Tensor && field.at(tensor::kName).bytes == input);
      });
      add_node({"", "Identity"}, {take_output()}, input);
    }
    std::ranges::move(added.fields, std::back_inserter(main_graph().fields));
    for (const uint32_t number : {model::kOpset, model::kFunction}) {
      for (const Field* field : second.all(number)) model_.fields.push_back(*field);
    }
    return serialize(model_);
  }

 private:
  int64_t below(size_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool one_in(size_t count) { return below(count) == 0; }
  template <class Items>
  auto pick(const Items& items) -> decltype(items[0]) {
    return items[below(std::size(items))];
  }

  Field& main_graph() { return model_.at(model::kGraph); }

  /// A field of one of the kinds. If there is none, a stand-in that is no part of the model.
  Field& any(std::initializer_list<Kind> kinds) {
    std::vector<Field*> found;
    model_.walk([&](Field& field) {
      if (std::ranges::count(kinds, field.kind) > 0) found.push_back(&field);
    });
    return found.empty() ? stand_in_ = {.kind = *kinds.begin()} : *pick(found);
  }

  int64_t large() { return (int64_t{1} << pick(kPowers)) + below(3) - 1; }
  int64_t size() { return one_in(8) ? large() : one_in(2) ? below(3) : below(20); }
  int64_t integer() {
    switch (below(8)) {
      case 0: return INT64_MAX - below(2);
      case 1: return INT64_MIN + below(2);
      case 2: return -large();
      case 3:
      case 4: return large();
      default: return below(12) - 4;
    }
  }
  float real() { return one_in(4) ? -pick(kReals) : pick(kReals); }
  DType dtype() { return dtype_from_onnx(below(one_in(2) ? 14 : 29)).value_or(DType::Float32); }

  void change_number() {
    Field& field = one_in(4) ? any({Kind::Size, Kind::DType}) : any({Kind::Integer, Kind::Real});
    field.integer = field.kind == Kind::Real    ? std::bit_cast<int32_t>(real())
                    : field.kind == Kind::DType ? below(30)
                                                : integer();
  }

  void change_version() { any({Kind::Version}).integer = below(30); }
  void change_options() {
    model_.at(model::kVersion) = {model::kVersion, Kind::Other, Field::Wire::Varint, below(64)};
  }

  void change_text() {
    const std::string other = any({Kind::Text}).bytes;
    std::string& text = any({Kind::Text}).bytes;
    const auto at = static_cast<size_t>(below(text.size() + 1));
    switch (below(4)) {
      case 0: text = other; break;
      case 1: text.erase(at, 1 + below(3)); break;
      case 2: text.insert(at, other.substr(below(other.size() + 1), 1 + below(4))); break;
      default: text.insert(at, 1, static_cast<char>(one_in(4) ? below(256) : ' ' + below(95)));
    }
  }

  void change_element() {
    Field& field = any({Kind::Tensor});
    const std::optional<Tensor> old = decode(field);
    if (!old || old->size() == 0 || old->dtype() == DType::String) return;
    const auto change = [&](auto values, auto value) {
      values[below(values.size())] = value;
      if (one_in(4)) std::ranges::fill(values, value);
      encode(field, make_tensor(old->dtype(), old->shape(), values), old->dtype(), old->shape());
    };
    is_float(old->dtype()) ? change(to_doubles(*old), real()) : change(to_ints(*old), integer());
  }

  void reshape_tensor() {
    Field& field = any({Kind::Tensor});
    const std::optional<Tensor> old = decode(field);
    if (!old) return;
    Shape shape = old->shape();
    const int64_t axis = below(shape.size() + 1);
    if (axis == std::ssize(shape) || one_in(4)) {
      shape.insert(shape.begin() + axis, one_in(8) ? below(16) : 1, below(3));
    } else if (one_in(4)) {
      shape.erase(shape.begin() + axis);
    } else {
      shape[axis] = size();
    }
    if (is_small(shape)) encode(field, *old, one_in(6) ? dtype() : old->dtype(), shape);
  }

  /// Everywhere, so that the sizes still agree.
  void replace_size() {
    const std::optional<Tensor> sample = decode(any({Kind::Tensor}));
    const int64_t from =
        sample && !sample->shape().empty() ? pick(sample->shape()) : any({Kind::Size}).integer;
    const int64_t to = size();
    model_.walk([&](Field& field) {
      if (field.kind == Kind::Size && field.integer == from) field.integer = to;
      if (const auto old = field.kind == Kind::Tensor ? decode(field) : std::nullopt) {
        Shape shape = old->shape();
        std::ranges::replace(shape, from, to);
        if (shape != old->shape() && is_small(shape)) encode(field, *old, old->dtype(), shape);
      }
    });
  }

  void replace_dtype() {
    const int64_t from = any({Kind::DType}).integer;
    const DType to = dtype();
    model_.walk([&](Field& field) {
      if (field.kind == Kind::DType && field.integer == from) {
        field.integer = static_cast<int64_t>(to);
      }
      const auto old = field.kind == Kind::Tensor ? decode(field) : std::nullopt;
      if (old && static_cast<int64_t>(old->dtype()) == from) encode(field, *old, to, old->shape());
    });
  }

  /// A declared size costs the file nothing, so it may be far larger than any tensor in it.
  void enlarge_input() {
    Field& axis = any({Kind::Axis});
    axis.fields.clear();
    if (!one_in(3)) axis.add(1, one_in(3) ? size() : large());
  }

  void freeze_feed() {
    const std::vector<Field*> feeds = main_graph().all(graph::kFeed);
    if (!feeds.empty()) pick(feeds)->number = graph::kInitializer;
  }

  void rewire() {
    const std::string name = one_in(4) ? "" : any({Kind::Name}).bytes;
    Field& reader = any({Kind::Node});
    const std::vector<Field*> inputs = reader.all(node::kInput);
    (inputs.empty() || one_in(4) ? reader.add(node::kInput, "") : *pick(inputs)).bytes = name;
  }

  const OperatorInfo& any_operator() {
    static const std::vector<OperatorInfo> kOperators = supported_operators();
    return pick(kOperators);
  }

  void set_operator(Field& target, const OperatorInfo& op) {
    target.at(node::kOperator).bytes = op.name;
    target.at(node::kDomain).bytes = op.domain;
    for (int count = 0; count < 3; ++count) lend_attribute_to(target);
  }

  void import_domain(const OperatorInfo& op) {
    if (op.domain.empty()) return;
    Field& opset = model_.add(model::kOpset, "");
    opset.add(1, op.domain);
    opset.add(2, 1);
  }

  void change_operator() {
    const OperatorInfo& op = any_operator();
    import_domain(op);
    set_operator(any({Kind::Node}), op);
  }

  void add_node(const OperatorInfo& op, const std::vector<std::string>& inputs,
                const std::string& output) {
    import_domain(op);
    Field& added = main_graph().add(graph::kNode, "");
    for (const std::string& input : inputs) added.add(node::kInput, input);
    added.add(node::kOutput, output);
    set_operator(added, op);
  }

  /// The name of an output of the model, which may stop being one.
  std::string take_output() {
    const std::vector<Field*> outputs = main_graph().all(graph::kOutput);
    if (outputs.empty()) return "";
    Field* output = pick(outputs);
    std::string name = name_of(*output);
    std::vector<Field>& fields = main_graph().fields;
    if (!one_in(4)) fields.erase(fields.begin() + (output - fields.data()));
    return name;
  }

  void append_node() {
    std::vector<std::string> inputs{take_output()};
    while (!one_in(3)) inputs.push_back(one_in(2) ? inputs[0] : any({Kind::Name}).bytes);
    const std::string output = "v" + std::to_string(below(1000));
    add_node(any_operator(), inputs, output);
    main_graph().add(graph::kOutput, "").add(1, output);
  }

  void remember_attributes() {
    constexpr size_t kRemembered = 64;
    Field& source = any({Kind::Node});
    std::vector<Field>& known = known_attributes()[source.at(node::kOperator).bytes];
    for (const Field* attribute : source.all(node::kAttribute)) {
      (known.size() < kRemembered ? known.emplace_back() : known[below(kRemembered)]) = *attribute;
    }
  }

  void lend_attribute() { lend_attribute_to(any({Kind::Node})); }
  void lend_attribute_to(Field& target) {
    const std::vector<Field>& known = known_attributes()[target.at(node::kOperator).bytes];
    if (!known.empty()) target.fields.push_back(pick(known));
  }

  /// Removes, repeats or swaps the parts of a message: inputs, entries of a list, axes, nodes.
  void edit_list() {
    std::vector<Field>& fields =
        (one_in(6) ? any({Kind::Graph, Kind::Function, Kind::Port, Kind::TensorType})
                   : any({Kind::Node, Kind::Attribute, Kind::Shape}))
            .fields;
    if (fields.empty()) return;
    const auto chosen = fields.begin() + below(fields.size());
    switch (below(3)) {
      case 0: fields.erase(chosen); break;
      case 1: fields.insert(chosen, one_in(8) ? below(40) : 1, Field(*chosen)); break;
      default: std::swap(*chosen, fields[below(fields.size())]);
    }
  }

  Field model_;
  Field stand_in_;
  std::mt19937 random_;
};

}  // namespace

std::string mutate(std::string_view model, uint32_t seed) { return Mutator(model, seed).mutate(); }

std::string chain(std::string_view first, std::string_view second, uint32_t seed) {
  return Mutator(first, seed).chain(parse(second));
}

}  // namespace subito::fuzz
