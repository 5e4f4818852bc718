// What the program gives in place of the tensors and sizes in a model's files.
#pragma once

#include <optional>

#include "onnx/reader/tensor_reader.h"
#include "subito/options.h"

namespace subito::onnx {

/// What a TensorProto says of itself, apart from its elements.
struct TensorHeader {
  explicit TensorHeader(std::string_view bytes);

  /// Of its elements as a file holds them.
  int64_t byte_size() const;

  std::string_view name;
  std::vector<int64_t> shape;
  int64_t dtype = 0;
  std::optional<std::string_view> raw_data;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

/// The initializer of that name, if one is given. Throws if its type is not the model's.
std::optional<Tensor> given_initializer(const TensorHeader& header,
                                        const ModelOverrides& overrides);

/// The bytes of an external tensor, if its file is given.
std::optional<std::string_view> given_bytes(const TensorHeader& header,
                                            const ModelOverrides& overrides);

/// A TensorProto that has the header's name, type and shape, and no data.
std::string encode_header(const TensorHeader& header);

/// The size that the overrides give to an axis, which is a TensorShapeProto's Dimension.
std::optional<int64_t> given_size(std::string_view axis, const ModelOverrides& overrides);

}  // namespace subito::onnx
