// Copies a model field by field, and changes only its tensors and the sizes of its inputs.
#include "onnx/reader/save_model.h"

#include <algorithm>
#include <deque>
#include <fstream>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "onnx/reader/message.h"
#include "onnx/reader/overrides.h"

namespace subito::onnx {
namespace {

namespace fs = std::filesystem;

/// The messages on the way to what changes.
enum class Part {
  Model,
  Function,
  MainGraph,
  Graph,
  Node,
  Attribute,
  Sparse,
  Tensor,
  Initializer,
  Port,
  Type,
  TensorType,
  Shape,
  Axis
};

struct Step {
  Part from;
  uint32_t field;
  Part to;
};

constexpr Step kSteps[] = {
    {Part::Model, 7, Part::MainGraph},   {Part::Model, 25, Part::Function},
    {Part::Function, 7, Part::Node},     {Part::Function, 11, Part::Attribute},
    {Part::MainGraph, 1, Part::Node},    {Part::MainGraph, 5, Part::Initializer},
    {Part::MainGraph, 15, Part::Sparse}, {Part::MainGraph, 11, Part::Port},
    {Part::MainGraph, 12, Part::Port},   {Part::MainGraph, 13, Part::Port},
    {Part::Graph, 1, Part::Node},        {Part::Graph, 5, Part::Initializer},
    {Part::Graph, 15, Part::Sparse},     {Part::Node, 5, Part::Attribute},
    {Part::Attribute, 5, Part::Tensor},  {Part::Attribute, 6, Part::Graph},
    {Part::Attribute, 22, Part::Sparse}, {Part::Sparse, 1, Part::Tensor},
    {Part::Sparse, 2, Part::Tensor},     {Part::Port, 2, Part::Type},
    {Part::Type, 1, Part::TensorType},   {Part::TensorType, 2, Part::Shape},
    {Part::Shape, 1, Part::Axis}};

/// Protobuf ends at 2 GiB. Once the model holds this much, tensors go to its data file.
constexpr size_t kInlineBytes = size_t{1} << 30;
constexpr size_t kDataAlignment = 64;

/// Takes its name only when it is complete, so it may replace a file that is being read.
class OutputFile {
 public:
  explicit OutputFile(fs::path path) : path_(std::move(path)), partial_(path_) {
    partial_ += fmt::format(".{:x}.partial", std::random_device()());
    stream_.open(partial_, std::ios::binary);
  }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() {
    stream_.close();
    std::error_code ignored;
    fs::remove(partial_, ignored);
  }

  size_t size() const { return size_; }
  void write(std::string_view bytes) {
    stream_.write(bytes.data(), std::ssize(bytes));
    size_ += bytes.size();
  }
  void finish() {
    stream_.close();
    std::error_code error;
    if (stream_) fs::rename(partial_, path_, error);
    if (!stream_ || error) fail(ErrorCode::NoSuchFile, "cannot write {}", quote(path_.string()));
  }

 private:
  fs::path path_;
  fs::path partial_;
  std::ofstream stream_;
  size_t size_ = 0;
};

void add_entry(protozero::pbf_writer& tensor, std::string_view key, std::string_view value) {
  protozero::pbf_writer entry(tensor, 13);
  entry.add_string(1, std::string(key));
  entry.add_string(2, std::string(value));
}

class Writer {
 public:
  Writer(TensorReader reader, const ModelOverrides& overrides, const SavedModel& target)
      : reader_(std::move(reader)), overrides_(overrides), target_(target) {}

  void save(std::string_view model) {
    const std::string bytes = copy(model, Part::Model);
    if (data_) data_->finish();
    if (target_.write) return target_.write(bytes);
    OutputFile file(target_.path);
    file.write(bytes);
    file.finish();
  }

 private:
  std::string copy(std::string_view bytes, Part part) {
    if (part == Part::Tensor || part == Part::Initializer)
      return copy_tensor(bytes, part == Part::Initializer);
    std::string result;
    if (const auto size = part == Part::Axis ? given_size(bytes, overrides_) : std::nullopt) {
      protozero::pbf_writer(result).add_int64(1, *size);
      return result;
    }
    Message message(bytes);
    for (std::string_view rest = bytes; const uint32_t field = message.next();
         rest = message.rest()) {
      const auto* step = std::ranges::find_if(
          kSteps, [&](const Step& it) { return it.from == part && it.field == field; });
      if (step != std::end(kSteps)) {
        protozero::pbf_writer(result).add_message(field, copy(message.bytes(), step->to));
      } else {
        message.skip();
        result += rest.substr(0, rest.size() - message.rest().size());
      }
    }
    return result;
  }

  std::string copy_tensor(std::string_view bytes, bool is_initializer) {
    const TensorHeader header(bytes);
    std::optional<Tensor> held;
    if (is_initializer) held = given_initializer(header, overrides_);
    if (held && (held->dtype() == DType::String ||
                 std::cmp_not_equal(held->byte_size(), header.byte_size()))) {
      fail(ErrorCode::NotImplemented, "the {} initializer {} that was given cannot be saved",
           to_string(held->dtype()), quote(header.name));
    }
    std::optional<std::string_view> data = given_bytes(header, overrides_);
    if (!held && !data && header.is_external) held = read_external(header);
    if (held) data.emplace(static_cast<const char*>(held->data()), held->byte_size());
    if (!data) data = header.raw_data;
    if (!data) return std::string(bytes);

    std::string result = encode_header(header);
    protozero::pbf_writer writer(result);
    const bool is_wanted_outside = is_initializer && !target_.data_file.empty();
    if (data->size() >= target_.least_external_bytes &&
        (is_wanted_outside || inline_bytes_ + data->size() > kInlineBytes)) {
      write_outside(*data, writer);
    } else {
      inline_bytes_ += data->size();
      writer.add_bytes(9, data->data(), data->size());
    }
    return result;
  }

  /// As bytes, since the reader would unpack elements that are narrower.
  Tensor read_external(TensorHeader header) {
    header.shape = {header.byte_size()};
    header.dtype = static_cast<int64_t>(DType::UInt8);
    std::string& bytes = requests_.emplace_back(encode_header(header));
    protozero::pbf_writer writer(bytes);
    for (const auto& [key, value] : header.external) add_entry(writer, key, value);
    writer.add_int64(14, 1);
    return reader_.dense(bytes).tensor;
  }

  void write_outside(std::string_view data, protozero::pbf_writer& tensor) {
    fs::path name = target_.data_file;
    if (name.empty()) name = target_.path.filename().concat(".data");
    if (target_.write && target_.data_file.empty()) {
      fail(ErrorCode::InvalidArgument, "the model is too large to be saved without a data file");
    }
    if (!data_) data_.emplace(target_.path.parent_path() / name);
    data_->write(
        std::string((kDataAlignment - data_->size() % kDataAlignment) % kDataAlignment, 0));
    const fs::path location = name.is_absolute() ? name.filename() : name;
    add_entry(tensor, "location", location.generic_string());
    add_entry(tensor, "offset", std::to_string(data_->size()));
    add_entry(tensor, "length", std::to_string(data.size()));
    tensor.add_int64(14, 1);
    data_->write(data);
  }

  std::deque<std::string> requests_;  ///< The reader keeps names that point into them.
  TensorReader reader_;
  const ModelOverrides& overrides_;
  const SavedModel& target_;
  std::optional<OutputFile> data_;
  size_t inline_bytes_ = 0;
};

}  // namespace

void save_model(const ModelFile& file, const ModelOverrides& overrides, const SavedModel& target) {
  Writer(TensorReader(file.bytes.owner, file.folders), overrides, target).save(file.bytes.view);
}

}  // namespace subito::onnx
