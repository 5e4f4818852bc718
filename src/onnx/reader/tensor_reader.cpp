#include "onnx/reader/tensor_reader.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/os/paths.h"
#include "base/snapshot.h"
#include "base/text.h"
#include "onnx/limits.h"
#include "onnx/reader/message.h"

namespace subito::onnx {
namespace {

/// Tensors up to this size are copied, which aligns them.
constexpr size_t kCopiedBytes = 4096;

int64_t element_count(const std::vector<int64_t>& shape) {
  if (shape.size() > kMaxRank) {
    fail(ErrorCode::NotImplemented, "it has {} axes, and the limit is {}", shape.size(), kMaxRank);
  }
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail(ErrorCode::InvalidModel, "its shape {} has a negative size", to_string(shape));
  }
  return checked_product(shape);
}

int stored_bits(DType dtype) { return dtype == DType::Bool ? 8 : bit_width(dtype); }

size_t stored_bytes(DType dtype, int64_t count) {
  return static_cast<size_t>(ceil_div(checked_mul(count, stored_bits(dtype)), 8));
}

void expect_count(size_t found, size_t wanted, std::string_view unit) {
  if (found == wanted) return;
  fail(ErrorCode::InvalidModel, "it holds {} {}, but its shape needs {}", found, unit, wanted);
}

/// Gives each element of a stream of bits, lowest first, a byte.
Tensor unpack(DType dtype, const std::vector<int64_t>& shape, std::string_view packed) {
  Tensor tensor(dtype, shape);
  const auto bits = static_cast<unsigned>(bit_width(dtype));
  const unsigned sign = is_integer(dtype) && is_signed(dtype) ? 1U << (bits - 1) : 0;
  auto* out = static_cast<uint8_t*>(tensor.data());
  for (size_t i = 0; i < tensor.byte_size(); ++i) {
    const size_t byte = i * bits / 8;
    unsigned window = static_cast<uint8_t>(packed[byte]);
    if (byte + 1 < packed.size()) window |= unsigned{static_cast<uint8_t>(packed[byte + 1])} << 8U;
    const unsigned code = window >> (i * bits % 8) & ((1U << bits) - 1);
    out[i] = static_cast<uint8_t>((code ^ sign) - sign);
  }
  return tensor;
}

/// Copies the bytes if they have no owner.
Tensor from_raw(DType dtype, const std::vector<int64_t>& shape, const SharedBytes& raw) {
  expect_count(raw.view.size(), stored_bytes(dtype, element_count(shape)), "bytes");
  if (stored_bits(dtype) < 8) return unpack(dtype, shape, raw.view);
  if (raw.owner && raw.view.size() > kCopiedBytes && dtype != DType::Bool) {
    return Tensor::wrap(dtype, shape, const_cast<char*>(raw.view.data()), {}, raw.owner);
  }
  Tensor tensor(dtype, shape);
  if (dtype == DType::Bool) {
    std::ranges::transform(raw.view, tensor.values<bool>().begin(), [](char c) { return c != 0; });
  } else {
    std::ranges::copy(raw.view, static_cast<char*>(tensor.data()));
  }
  return tensor;
}

/// Each varint holds one element's bits, or for 2-bit and 4-bit types a packed byte.
Tensor from_varints(DType dtype, const std::vector<int64_t>& shape,
                    const std::vector<int64_t>& varints) {
  const size_t width = element_size(dtype);
  std::string raw(varints.size() * width, '\0');
  for (size_t i = 0; i < varints.size(); ++i) std::memcpy(&raw[i * width], &varints[i], width);
  if (bit_width(dtype) != 6) return from_raw(dtype, shape, {raw, nullptr});
  expect_count(varints.size(), static_cast<size_t>(element_count(shape)), "values");
  Tensor tensor(dtype, shape);
  std::ranges::transform(raw, static_cast<char*>(tensor.data()),
                         [](char code) { return static_cast<char>(code & 0x3f); });
  return tensor;
}

size_t parse_size(std::string_view text) {
  size_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(ErrorCode::InvalidModel, "{} is not an offset or length of external data", quote(text));
  }
  return size;
}

/// The flat position of each value of a sparse tensor.
std::vector<int64_t> flat_positions(const Tensor& indices, int64_t count,
                                    const std::vector<int64_t>& shape) {
  const bool flat = indices.shape() == std::vector{count};
  const std::vector<int64_t> extents = flat ? std::vector{element_count(shape)} : shape;
  if (!is_integer(indices.dtype()) ||
      (!flat && indices.shape() != std::vector<int64_t>{count, std::ssize(shape)})) {
    fail(ErrorCode::InvalidModel, "its indices do not fit its {} values", count);
  }
  const std::vector<int64_t> coordinates = to_ints(indices);
  std::vector<int64_t> positions(count);
  auto next = coordinates.begin();
  for (int64_t& position : positions) {
    for (const int64_t extent : extents) {
      if (*next < 0 || *next >= extent) {
        fail(ErrorCode::InvalidModel, "its index {} is outside {}", *next, to_string(shape));
      }
      position = position * extent + *next++;
    }
  }
  return positions;
}

Tensor densify(const Tensor& values, const Tensor& indices, const std::vector<int64_t>& shape) {
  const size_t width = element_size(values.dtype());
  std::vector<int64_t> positions;
  if (values.size() > 0) positions = flat_positions(indices, values.size(), shape);
  Tensor dense(values.dtype(), shape);
  if (values.dtype() == DType::String) {
    for (size_t i = 0; i < positions.size(); ++i) {
      dense.values<std::string>()[positions[i]] = values.values<std::string>()[i];
    }
    return dense;
  }
  auto* out = static_cast<char*>(dense.data());
  std::fill_n(out, dense.byte_size(), '\0');
  for (size_t i = 0; i < positions.size(); ++i) {
    std::memcpy(out + positions[i] * width, static_cast<char*>(values.data()) + i * width, width);
  }
  return dense;
}

template <class Decode>
NamedTensor named(std::string_view name, Decode decode) {
  try {
    return {name, decode()};
  } catch (const Error& error) {
    const bool overflow = error.code() == ErrorCode::InvalidArgument;
    fail(overflow ? ErrorCode::InvalidModel : error.code(), "tensor {}: {}", quote(name),
         error.what());
  }
}

Sequence parse_sequence(std::string_view bytes, TensorReader& tensors) {
  Sequence sequence;
  for (Message message(bytes); const uint32_t field = message.next();) {
    if (field > 3) throw Malformed("it is not a sequence of dense tensors");
    if (field == 3) {
      sequence.push_back(tensors.dense(message.bytes()).tensor);
    } else {
      message.skip();
    }
  }
  return sequence;
}

subito::Value parse_optional(std::string_view bytes, TensorReader& tensors) {
  subito::Value value;
  for (Message message(bytes); const uint32_t field = message.next();) {
    switch (field) {
      case 1:
      case 2: message.skip(); break;
      case 3: value = tensors.dense(message.bytes()).tensor; break;
      case 5: value = parse_sequence(message.bytes(), tensors); break;
      default: throw Malformed("it is not an optional tensor or sequence");
    }
  }
  return value;
}

/// `file` has no links in it.
bool lies_in(const std::filesystem::path& file, const std::filesystem::path& folder) {
  std::error_code error;
  const std::filesystem::path real = resolve_links(folder, error);
  return !error && std::ranges::mismatch(real, file).in1 == real.end();
}

}  // namespace

DataFolders DataFolders::of_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return {path.has_parent_path() ? path.parent_path() : ".",
          resolve_links(path, ignored).parent_path()};
}

struct TensorReader::Fields {
  std::string_view name;
  std::vector<int64_t> shape;
  int64_t dtype = 0;
  /// Pieces of raw_data, float_data or double_data, which are laid out alike.
  std::vector<std::string_view> raw;
  std::vector<int64_t> varints;
  std::vector<std::string_view> strings;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

NamedTensor TensorReader::dense(std::string_view bytes) {
  Fields fields;
  for (Message message(bytes); const uint32_t field = message.next();) {
    switch (field) {
      case 1: message.append(fields.shape); break;
      case 2: fields.dtype = message.integer(); break;
      case 4: fields.raw.push_back(message.fixed(sizeof(float))); break;
      case 5:
      case 7:
      case 11: message.append(fields.varints); break;
      case 6: fields.strings.push_back(message.bytes()); break;
      case 8: fields.name = message.bytes(); break;
      case 9: fields.raw = {message.bytes()}; break;
      case 10: fields.raw.push_back(message.fixed(sizeof(double))); break;
      case 13: fields.external.insert(parse_entry(message.bytes())); break;
      case 14: fields.is_external = message.integer() == 1; break;
      default: message.skip();
    }
  }
  return named(fields.name, [&] { return decode(fields); });
}

NamedTensor TensorReader::sparse(std::string_view bytes) {
  NamedTensor values;
  Tensor indices;
  std::vector<int64_t> shape;
  for (Message message(bytes); const uint32_t field = message.next();) {
    switch (field) {
      case 1: values = dense(message.bytes()); break;
      case 2: indices = dense(message.bytes()).tensor; break;
      case 3: message.append(shape); break;
      default: message.skip();
    }
  }
  return named(values.name, [&] {
    const auto width = static_cast<int64_t>(element_size(values.tensor.dtype()));
    const auto stored = static_cast<int64_t>(values.tensor.byte_size() + indices.byte_size());
    sparse_room_ = checked_add(sparse_room_, checked_mul(kSparseGrowth, stored)) -
                   checked_mul(element_count(shape), width);
    if (sparse_room_ < 0) {
      fail(ErrorCode::NotImplemented,
           "made dense, the sparse tensors would take over {} bytes and {} times their own size",
           kSparseBytes, kSparseGrowth);
    }
    return densify(values.tensor, indices, shape);
  });
}

Tensor TensorReader::decode(const Fields& fields) {
  const std::optional<DType> dtype = dtype_from_onnx(fields.dtype);
  if (fields.dtype == 0) fail(ErrorCode::InvalidModel, "it has no element type");
  if (!dtype) fail(ErrorCode::NotImplemented, "ONNX's data type {} is not supported", fields.dtype);
  const int64_t count = element_count(fields.shape);
  if (dtype == DType::String) {
    expect_count(fields.strings.size(), static_cast<size_t>(count), "strings");
    Tensor tensor(DType::String, fields.shape);
    std::ranges::copy(fields.strings, tensor.values<std::string>().begin());
    return tensor;
  }
  if (fields.is_external) {
    return from_raw(*dtype, fields.shape, external_bytes(fields, stored_bytes(*dtype, count)));
  }
  if (!fields.varints.empty()) return from_varints(*dtype, fields.shape, fields.varints);
  if (fields.raw.size() == 1) return from_raw(*dtype, fields.shape, {fields.raw[0], owner_});
  std::string joined;
  for (const std::string_view piece : fields.raw) joined += piece;
  return from_raw(*dtype, fields.shape, {joined, nullptr});
}

SharedBytes TensorReader::external_bytes(const Fields& fields, size_t size) {
  const auto entry = [&](std::string_view key) {
    const auto found = fields.external.find(key);
    return found == fields.external.end() ? std::string_view() : found->second;
  };
  const size_t offset = entry("offset").empty() ? 0 : parse_size(entry("offset"));
  // Some writers give a length of 0 to mean that the shape decides.
  const size_t length = entry("length").empty() ? 0 : parse_size(entry("length"));
  if (length != 0) expect_count(length, size, "bytes");
  const SharedBytes& file = data_file(entry("location"));
  if (offset > file.view.size() || size > file.view.size() - offset) {
    fail(ErrorCode::InvalidFile,
         "it takes {} bytes at offset {} of its data file {}, which has only {}: that file is cut "
         "off or belongs to another model",
         size, offset, quote(entry("location")), file.view.size());
  }
  if ((external_room_ -= static_cast<int64_t>(size)) < 0) {
    fail(
        ErrorCode::NotImplemented,
        "the external tensors overlap, and would take over {} bytes and {} times their files' size",
        kExternalBytes, kExternalReuse);
  }
  return {file.view.substr(offset, size), owner_ ? file.owner : nullptr};
}

const SharedBytes& TensorReader::data_file(std::string_view location) {
  if (const auto found = data_files_.find(location); found != data_files_.end()) {
    return found->second;
  }
  const std::filesystem::path relative = path_from_utf8(location);
  if (location.empty() || location.find('\0') != std::string_view::npos ||
      relative.has_root_path() ||
      std::find(relative.begin(), relative.end(), "..") != relative.end()) {
    fail(ErrorCode::InvalidModel,
         "its data file {} must be a relative path inside the model's folder, without \"..\"",
         quote(location));
  }
  if (folders_.base.empty()) {
    fail(ErrorCode::NoSuchFile,
         "its data is in the external file {}, and a model given as bytes has no folder. Load the "
         "model by its path",
         quote(location));
  }
  std::error_code missing;
  const std::filesystem::path real = resolve_links(folders_.base / relative, missing);
  if (!missing && !lies_in(real, folders_.base) && !lies_in(real, folders_.linked)) {
    fail(ErrorCode::InvalidModel,
         "its data file {} is behind a link that leads out of the model's folder. If you trust the "
         "model, copy the file there",
         quote(location));
  }
  SharedBytes file;
  try {
    if (missing)
      fail(ErrorCode::NoSuchFile, "cannot open {}: {}", to_utf8(folders_.base / relative),
           missing.message());
    file = snapshot_of_file(real);
  } catch (const Error& error) {
    fail(error.code(), "its data file is missing or unreadable ({}). Keep it beside the model",
         error.what());
  }
  if (file.view.starts_with("version https://git-lfs")) {
    fail(ErrorCode::InvalidFile,
         "its data file {} is a Git LFS pointer. Fetch the real file with: git lfs pull",
         quote(location));
  }
  if (distinct_files_.insert(real).second) external_room_ += kExternalReuse * std::ssize(file.view);
  return data_files_[location] = std::move(file);
}

subito::Value read_value(const std::filesystem::path& path, const ValueInfo& type) {
  const SharedBytes file = snapshot_of_file(path);
  TensorReader tensors(nullptr, DataFolders::of_file(path));
  try {
    if (type.is_optional) return parse_optional(file.view, tensors);
    if (type.is_sequence) return parse_sequence(file.view, tensors);
    return tensors.dense(file.view).tensor;
  } catch (const Malformed& malformed) {
    fail(ErrorCode::InvalidFile, "{} is not an ONNX value: {}", to_utf8(path), malformed.what());
  } catch (const Error& error) {
    const ErrorCode code = error.code();
    fail(code == ErrorCode::InvalidModel ? ErrorCode::InvalidFile : code, "{}: {}", to_utf8(path),
         error.what());
  }
}

}  // namespace subito::onnx
