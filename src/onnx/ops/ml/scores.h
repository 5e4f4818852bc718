// What the predictors of ai.onnx.ml share. Where ONNX is silent, they do as ONNX Runtime.
#pragma once

#include "onnx/forest.h"
#include "onnx/ops/arrays.h"

namespace subito::onnx {

AttributeFinder attributes_of(const NodeImporter& node);
/// A list or tensor attribute of numbers as a vector, if the node has it and it is not empty.
std::optional<Value> number_list(NodeImporter& node, std::initializer_list<std::string_view> names);
Value required_numbers(NodeImporter& node, std::string_view name);

/// The numbers of input `index` as [rows, features]. A vector is one row.
Value feature_rows(NodeImporter& node, size_t index = 0);

/// Numbered as in TreeEnsemble.
enum class Transform { None, Softmax, Logistic, SoftmaxZero, Probit };
Transform transform_of(const NodeImporter& node);

/// Of [rows, scores]. A single score is changed by Probit alone.
Value transformed(Value scores, Transform transform);
/// The scores of two classes from the second's, which is a probability, or else a margin.
Value with_first_class(Value score, Transform transform, bool is_probability);

int64_t class_count(const NodeImporter& node);
/// The labels of classes, which are [rows, 1]. Strings stay positions, for a host step to look up.
Value labels_of(NodeImporter& node, Value classes);

}  // namespace subito::onnx
