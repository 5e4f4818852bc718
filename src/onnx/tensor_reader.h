#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string_view>

#include "base/file.h"
#include "onnx/limits.h"
#include "onnx/proto.h"

namespace subito::onnx {

/// Decodes the tensors of one file. Those of some size point into it, or into its data files.
class TensorReader {
 public:
  /// `owner` keeps the file's bytes. External data is refused if `data_directory` is empty.
  TensorReader(std::shared_ptr<const void> owner, std::filesystem::path data_directory)
      : owner_(std::move(owner)), data_directory_(std::move(data_directory)) {}

  /// A TensorProto.
  NamedTensor dense(std::string_view bytes);
  /// A SparseTensorProto, made dense.
  NamedTensor sparse(std::string_view bytes);

 private:
  struct Fields;
  Tensor decode(const Fields& fields);
  SharedBytes external_bytes(const Fields& fields, size_t size);
  const SharedBytes& data_file(std::string_view location);

  std::shared_ptr<const void> owner_;
  std::filesystem::path data_directory_;
  std::map<std::string_view, SharedBytes> data_files_;
  /// With links followed, since a file may go by many names.
  std::set<std::filesystem::path> distinct_files_;
  int64_t external_room_ = kExternalBytes;
  int64_t sparse_room_ = kSparseBytes;
};

/// Reads a TensorProto, SequenceProto or OptionalProto, as `type` says, into memory of its own.
subito::Value read_value(const std::filesystem::path& path, const ValueInfo& type);

}  // namespace subito::onnx
