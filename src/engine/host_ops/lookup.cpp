// The operators of ai.onnx.ml that look up categories, and that make or read maps.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <unordered_map>

#include "base/dtype.h"
#include "base/error.h"
#include "engine/host_ops/host_kernel.h"
#include "engine/host_ops/registry.h"
#include "onnx/forest.h"
#include "onnx/limits.h"

namespace subito::engine {
namespace {

using onnx::kMlDomain;
using Positions = std::vector<int64_t>;

constexpr std::string_view kReason = "tables and maps are on the host";
constexpr int64_t kAbsent = -1;

std::optional<Tensor> listed(const onnx::Node& node,
                             std::initializer_list<std::string_view> names) {
  return onnx::listed([&](std::string_view name) { return node.find_attribute(name); }, names);
}

Tensor required_list(const onnx::Node& node, std::initializer_list<std::string_view> names) {
  if (const std::optional<Tensor> list = listed(node, names)) return *list;
  fail(ErrorCode::InvalidModel, "it needs {}, or its like for another type", *names.begin());
}

/// Finds keys in a list. Of equal ones the last counts, and a NaN finds a NaN.
class KeyIndex {
 public:
  explicit KeyIndex(const Tensor& keys) : keys_(keys) {
    int64_t position = 0;
    if (keys.dtype() == DType::String) {
      for (const std::string& key : keys.values<std::string>()) texts_[key] = position++;
    } else {
      for (const int64_t code : codes_of(keys)) numbers_[code] = position++;
    }
  }

  const Tensor& keys() const { return keys_; }

  Positions find(const Tensor& wanted) const {
    const bool is_text = keys_.dtype() == DType::String;
    if (is_text != (wanted.dtype() == DType::String)) {
      fail(ErrorCode::InvalidModel, "its keys are {}, but the input's are {}",
           to_string(keys_.dtype()), to_string(wanted.dtype()));
    }
    Positions positions;
    positions.reserve(wanted.size());
    const auto add = [&](const auto& table, const auto& key) {
      const auto found = table.find(key);
      positions.push_back(found != table.end() ? found->second : kAbsent);
    };
    if (is_text) {
      for (const std::string& key : wanted.values<std::string>()) add(texts_, key);
    } else {
      for (const int64_t code : codes_of(wanted)) add(numbers_, code);
    }
    return positions;
  }

 private:
  std::vector<int64_t> codes_of(const Tensor& numbers) const {
    if (!is_float(keys_.dtype())) return to_ints(numbers);
    std::vector<int64_t> codes;
    for (const double number : to_doubles(numbers)) {
      codes.push_back(std::isnan(number) ? -1 : number == 0 ? 0 : std::bit_cast<int64_t>(number));
    }
    return codes;
  }

  Tensor keys_;
  std::unordered_map<std::string_view, int64_t> texts_;
  std::unordered_map<int64_t, int64_t> numbers_;
};

Tensor one_text(std::string text) {
  const Tensor tensor(DType::String, {1});
  tensor.values<std::string>()[0] = std::move(text);
  return tensor;
}

Tensor zero_of(DType dtype) {
  return dtype == DType::String ? one_text("") : make_tensor(dtype, {1}, Positions{0});
}

/// The elements at some positions, and `fallback`'s where there is none.
Tensor pick(const Tensor& values, const Positions& positions, const Tensor& fallback,
            std::vector<int64_t> shape) {
  Tensor result(values.dtype(), std::move(shape));
  const size_t size = element_size(values.dtype());
  for (size_t at = 0; at < positions.size(); ++at) {
    const Tensor& source = positions[at] == kAbsent ? fallback : values;
    const size_t from = std::max<int64_t>(positions[at], 0);
    if (values.dtype() == DType::String) {
      result.values<std::string>()[at] = source.values<std::string>()[from];
    } else {
      std::memcpy(static_cast<char*>(result.data()) + at * size,
                  static_cast<char*>(source.data()) + from * size, size);
    }
  }
  return result;
}

Tensor default_for(const onnx::Node& node, DType dtype) {
  if (const std::optional<Tensor> given = listed(node, {"default_tensor"})) {
    if (given->dtype() != dtype)
      fail(ErrorCode::InvalidModel, "default_tensor must be {}", to_string(dtype));
    return *given;
  }
  if (dtype == DType::String)
    return one_text(node.attribute<std::string>("default_string", "_Unused"));
  if (is_float(dtype))
    return make_tensor(dtype, {1}, std::vector<double>{node.attribute("default_float", -0.0F)});
  return make_tensor(dtype, {1}, Positions{node.attribute<int64_t>("default_int64", -1)});
}

using Step = std::function<void(HostNode&)>;

Step translation(const onnx::Node& given, const Tensor& keys, const Tensor& values) {
  if (keys.size() != values.size()) {
    fail(ErrorCode::InvalidModel, "it has {} keys and {} values", keys.size(), values.size());
  }
  return [index = KeyIndex(keys), values,
          fallback = default_for(given, values.dtype())](HostNode& node) {
    const Tensor& x = node.read(0);
    node.set(0, {pick(values, index.find(x), fallback, x.shape()), SlotValue::Kind::Data,
                 node.input(0).fixed_axes});
  };
}

void translate_both_ways(NodeSetup& setup, const Tensor& texts, const Tensor& numbers) {
  setup.set_kernel({[encode = translation(setup.node, texts, numbers),
                     decode = translation(setup.node, numbers, texts)](HostNode& node) {
                      (node.tensor(0).dtype() == DType::String ? encode : decode)(node);
                    },
                    kReason});
}

void category_mapper(NodeSetup& setup) {
  translate_both_ways(setup, required_list(setup.node, {"cats_strings"}),
                      required_list(setup.node, {"cats_int64s"}));
}

void label_encoder(NodeSetup& setup) {
  const onnx::Node& node = setup.node;
  if (const std::optional<Tensor> classes = listed(node, {"classes_strings"})) {
    const Tensor numbers(DType::Int64, classes->shape());
    std::iota(numbers.values<int64_t>().begin(), numbers.values<int64_t>().end(), 0);
    return translate_both_ways(setup, *classes, numbers);
  }
  setup.set_kernel(
      {translation(
           node, required_list(node, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"}),
           required_list(node,
                         {"values_tensor", "values_strings", "values_int64s", "values_floats"})),
       kReason});
}

void one_hot_encoder(NodeSetup& setup) {
  const KeyIndex index(required_list(setup.node, {"cats_strings", "cats_int64s"}));
  const bool allows_unknown = setup.node.attribute<int64_t>("zeros", 1) != 0;
  const auto run = [=](HostNode& node) {
    const Tensor& x = node.read(0);
    if (x.shape().size() >= onnx::kMaxRank)
      fail(ErrorCode::NotImplemented, "its result has too many axes");
    std::vector<int64_t> shape = x.shape();
    shape.push_back(index.keys().size());
    const Tensor y(DType::Float32, shape);
    std::ranges::fill(y.values<float>(), 0.0F);
    float* row = y.values<float>().data();
    for (const int64_t position : index.find(x)) {
      if (position != kAbsent) {
        row[position] = 1;
      } else if (!allows_unknown) {
        fail(ErrorCode::InvalidArgument, "the input has an unknown category, and zeros is 0");
      }
      row += shape.back();
    }
    node.set(0, {y, SlotValue::Kind::Data, node.input(0).fixed_axes | 1U << x.shape().size()});
  };
  setup.set_kernel({run, kReason});
}

/// Where each distinct key is, in the keys' order.
Positions sorted_positions(const Tensor& keys) {
  Positions order = KeyIndex(keys).find(keys);
  if (keys.dtype() == DType::String) {
    std::ranges::sort(order, {}, [&](int64_t at) -> const std::string& {
      return keys.values<std::string>()[at];
    });
  } else {
    std::ranges::sort(order, {}, [numbers = to_ints(keys)](int64_t at) { return numbers[at]; });
  }
  order.erase(std::ranges::unique(order).begin(), order.end());
  return order;
}

const Map& map_input(const HostNode& node) {
  if (const auto* map = std::get_if<Map>(&node.input(0).value)) return *map;
  fail(ErrorCode::InvalidModel, "its input must be a map");
}

void zip_map(NodeSetup& setup) {
  const Tensor labels = required_list(setup.node, {"classlabels_strings", "classlabels_int64s"});
  const auto run = [labels, order = sorted_positions(labels)](HostNode& node) {
    const Tensor x = read_aligned(node, 0);
    if (x.dtype() != DType::Float32 || x.shape().empty() || x.shape().back() != labels.size()) {
      fail(ErrorCode::InvalidArgument, "the input is {}{}, but must be rows of {} float32",
           to_string(x.dtype()), to_string(x.shape()), labels.size());
    }
    const int64_t count = std::ssize(order);
    const Tensor keys = pick(labels, order, labels, {count});
    MapSequence maps(x.size() / labels.size());
    const auto values = std::make_shared<std::vector<float>>(maps.size() * count);
    const float* from = x.values<float>().data();
    float* to = values->data();
    for (Map& map : maps) {
      map = {keys, Tensor::wrap(DType::Float32, {count}, to, {}, values)};
      for (const int64_t position : order) *to++ = from[position];
      from += labels.size();
    }
    node.set(0, {std::move(maps)});
  };
  setup.set_kernel({run, kReason});
}

void dict_vectorizer(NodeSetup& setup) {
  const KeyIndex index(required_list(setup.node, {"string_vocabulary", "int64_vocabulary"}));
  const auto run = [index, places = index.find(index.keys())](HostNode& node) {
    const Map& map = map_input(node);
    Positions entries(places.size(), kAbsent);
    int64_t entry = 0;
    for (const int64_t place : index.find(map.keys)) {
      if (place != kAbsent) entries[place] = entry;
      ++entry;
    }
    for (size_t at = 0; at < places.size(); ++at) entries[at] = entries[places[at]];
    node.set(0, {pick(map.values, entries, zero_of(map.values.dtype()), {1, std::ssize(entries)}),
                 SlotValue::Kind::Data, SlotValue::kAllAxes});
  };
  setup.set_kernel({run, kReason});
}

/// A number becomes text with six decimals, as in ONNX Runtime.
Tensor converted(const Tensor& values, DType dtype) {
  if (values.dtype() == dtype) return values;
  if (dtype == DType::String) {
    const Tensor texts(dtype, values.shape());
    std::ranges::transform(to_doubles(values), texts.values<std::string>().begin(),
                           [](double it) { return fmt::format("{:f}", it); });
    return texts;
  }
  if (values.dtype() != DType::String)
    return make_tensor(dtype, values.shape(), to_doubles(values));
  return parse_numbers(values, dtype);
}

void cast_map(NodeSetup& setup) {
  const auto to = setup.node.attribute<std::string>("cast_to", "TO_FLOAT");
  const auto form = setup.node.attribute<std::string>("map_form", "DENSE");
  const auto length = setup.node.attribute<int64_t>("max_map", 1);
  const DType dtype = to == "TO_STRING"  ? DType::String
                      : to == "TO_INT64" ? DType::Int64
                                         : DType::Float32;
  if ((dtype == DType::Float32 && to != "TO_FLOAT") ||
      (form != "DENSE" && (form != "SPARSE" || length < 1))) {
    fail(ErrorCode::InvalidModel, "its cast_to, map_form or max_map is not one that ONNX has");
  }
  const auto run = [dtype, length, is_dense = form == "DENSE"](HostNode& node) {
    const Map& map = map_input(node);
    if (map.keys.dtype() != DType::Int64) fail(ErrorCode::InvalidModel, "the keys must be int64");
    Positions entries = is_dense ? sorted_positions(map.keys) : Positions(length, kAbsent);
    const std::vector<int64_t> keys = to_ints(map.keys);
    for (int64_t entry = 0; !is_dense && entry < std::ssize(keys); ++entry) {
      if (keys[entry] < 0) fail(ErrorCode::InvalidArgument, "the key {} is negative", keys[entry]);
      if (keys[entry] < length) entries[keys[entry]] = entry;
    }
    node.set(0, {pick(converted(map.values, dtype), entries,
                      dtype == DType::String ? one_text("0") : zero_of(dtype),
                      {1, std::ssize(entries)})});
  };
  setup.set_kernel({run, kReason});
}

constexpr SetupOperator kOperators[] = {
    {kMlDomain, "CastMap", cast_map},
    {kMlDomain, "CategoryMapper", category_mapper},
    {kMlDomain, "DictVectorizer", dict_vectorizer},
    {kMlDomain, "LabelEncoder", label_encoder},
    {kMlDomain, "OneHotEncoder", one_hot_encoder},
    {kMlDomain, "ZipMap", zip_map},
};

}  // namespace

std::span<const SetupOperator> lookup_operators() { return kOperators; }

}  // namespace subito::engine
