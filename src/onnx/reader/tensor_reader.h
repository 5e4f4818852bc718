#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string_view>

#include "base/os/file.h"
#include "onnx/limits.h"
#include "onnx/reader/proto.h"

namespace subito::onnx {

/// Where a file's external data may be.
struct DataFolders {
  static DataFolders of_file(const std::filesystem::path& path);

  /// Names are relative to it. If it is empty, external data is refused.
  std::filesystem::path base;
  /// The folder of the file that the model's own link leads to, which links to data may lead into
  /// as well. A model hub's cache keeps all its files so.
  std::filesystem::path linked{};
};

/// Decodes the tensors of one file. Those of some size point into it, or into its data files.
class TensorReader {
 public:
  /// `owner` keeps the file's bytes.
  TensorReader(std::shared_ptr<const void> owner, DataFolders folders)
      : owner_(std::move(owner)), folders_(std::move(folders)) {}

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
  DataFolders folders_;
  std::map<std::string_view, SharedBytes> data_files_;
  /// With links followed, since a file may go by many names.
  std::set<std::filesystem::path> distinct_files_;
  int64_t external_room_ = kExternalBytes;
  int64_t sparse_room_ = kSparseBytes;
};

/// Reads a TensorProto, SequenceProto or OptionalProto, as `type` says, into memory of its own.
subito::Value read_value(const std::filesystem::path& path, const ValueInfo& type);

}  // namespace subito::onnx
