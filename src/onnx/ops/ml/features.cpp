// The operators of ai.onnx.ml that prepare numeric features.
#include <cmath>

#include "onnx/ops/families.h"
#include "onnx/ops/ml/scores.h"

namespace subito::onnx {
namespace {

Value as_float(Value x) { return cast(x, DType::Float32); }

/// A list with one entry, or one for each feature.
Value per_feature(Value list, Value x, std::string_view what) {
  if (list.dim(0) == 1) return reshape(list, {});
  return expect_shape(list, {expect_min_rank(x, 1, "the input").dim(-1)}, what);
}

Results array_feature_extractor(NodeImporter& node) {
  const Value x = expect_min_rank(node.input(0), 1, "the input");
  const Value indices = expect_integer(node.input(1), "the indices");
  const Value flat = reshape(indices, {product(indices.shape())});
  return take(x.rank() == 1 ? unsqueeze(x, 0) : x, select(flat < 0, x.dim(-1), flat), -1);
}

Results binarizer(NodeImporter& node) {
  const Value x = node.input(0);
  return cast(cast(x, working_dtype(x.dtype())) > node.real("threshold", 0), x.dtype());
}

Results feature_vectorizer(NodeImporter& node) {
  const auto widths = node.attribute<std::vector<int64_t>>("inputdimensions");
  check_length("inputdimensions", widths.size(), node.input_count());
  expect(!widths.empty(), "it needs an input");
  std::vector<Value> parts;
  for (const int64_t width : widths) {
    expect(width >= 0, "inputdimensions must not be negative");
    const Value x = as_float(feature_rows(node, parts.size()));
    const Dim kept = min(x.dim(1), width);
    parts.push_back(pad(slice(x, 1, 0, kept), {0, 0}, {0, width - kept}));
  }
  return ir::concat(parts, 1);
}

Results imputer(NodeImporter& node) {
  const Value x = node.input(0);
  const bool has_floats = is_float(x.dtype());
  const std::string_view name = has_floats ? "imputed_value_floats" : "imputed_value_int64s";
  const std::optional<Value> imputed = number_list(node, {name});
  if (!imputed) fail(ErrorCode::InvalidModel, "the attribute {} is missing", name);
  const float replaced = node.real("replaced_value_float", 0);
  const Value is_missing = !has_floats
                               ? equal(x, integer_scalar(node.graph(), x.dtype(),
                                                         node.integer("replaced_value_int64", 0)))
                           : std::isnan(replaced) ? is_nan(x)
                                                  : equal(x, replaced);
  return select(is_missing, per_feature(cast(*imputed, x.dtype()), x, name), x);
}

Results normalizer(NodeImporter& node) {
  const Value x = as_float(expect_min_rank(node.input(0), 1, "the input"));
  const std::vector last{x.rank() - 1};
  const Value norm = choice<Value>(node, "norm",
                                   {{"MAX", reduce(Fn::Max, x, last)},
                                    {"L1", sum(abs(x), last)},
                                    {"L2", sqrt(sum(x * x, last))}});
  return select(equal(norm, 0), x, x / norm);
}

Results scaler(NodeImporter& node) {
  const Value given = node.input(0);
  const Value x = given.dtype() == DType::Float64 ? given : as_float(given);
  const auto list = [&](std::string_view name, double fallback) {
    const std::optional<Value> values = number_list(node, {name});
    return values ? per_feature(cast(*values, x.dtype()), x, name)
                  : scalar(node.graph(), x.dtype(), fallback);
  };
  return as_float((x - list("offset", 0)) * list("scale", 1));
}

constexpr Operator kOperators[] = {
    {"ArrayFeatureExtractor", array_feature_extractor, kMlDomain},
    {"Binarizer", binarizer, kMlDomain},
    {"FeatureVectorizer", feature_vectorizer, kMlDomain},
    {"Imputer", imputer, kMlDomain},
    {"Normalizer", normalizer, kMlDomain},
    {"Scaler", scaler, kMlDomain},
};

}  // namespace

std::span<const Operator> ml_feature_operators() { return kOperators; }

}  // namespace subito::onnx
