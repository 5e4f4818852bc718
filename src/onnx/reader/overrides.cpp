#include "onnx/reader/overrides.h"

#include <charconv>
#include <protozero/pbf_writer.hpp>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/text.h"
#include "onnx/reader/message.h"

namespace subito::onnx {

TensorHeader::TensorHeader(std::string_view bytes) {
  for (Message message(bytes); const uint32_t field = message.next();) {
    switch (field) {
      case 1: message.append(shape); break;
      case 2: dtype = message.integer(); break;
      case 8: name = message.bytes(); break;
      case 9: raw_data = message.bytes(); break;
      case 13: external.insert(parse_entry(message.bytes())); break;
      case 14: is_external = message.integer() == 1; break;
      default: message.skip();
    }
  }
}

int64_t TensorHeader::byte_size() const {
  const std::optional<DType> known = dtype_from_onnx(dtype);
  const int64_t count = checked_product(shape);
  if (!known || known == DType::String || count < 0) {
    fail(ErrorCode::InvalidModel, "the tensor {} cannot have external data", quote(name));
  }
  return ceil_div(checked_mul(count, known == DType::Bool ? 8 : bit_width(*known)), 8);
}

std::optional<Tensor> given_initializer(const TensorHeader& header,
                                        const ModelOverrides& overrides) {
  const auto found = overrides.initializers.find(std::string(header.name));
  if (found == overrides.initializers.end()) return std::nullopt;
  const Tensor& given = found->second;
  if (static_cast<int64_t>(given.dtype()) != header.dtype || given.shape() != header.shape ||
      given.device() != Device::cpu()) {
    const std::optional<DType> own = dtype_from_onnx(header.dtype);
    fail(ErrorCode::InvalidArgument,
         "the initializer {} is given as {}{} on {}, but must be {}{} on the host",
         quote(header.name), to_string(given.dtype()), to_string(given.shape()),
         to_string(given.device()), own ? to_string(*own) : "?", to_string(header.shape));
  }
  return given;
}

std::optional<std::string_view> given_bytes(const TensorHeader& header,
                                            const ModelOverrides& overrides) {
  if (!header.is_external || !header.external.contains("location")) return std::nullopt;
  const std::filesystem::path location(header.external.at("location"));
  for (const auto& [name, file] : overrides.data_files) {
    if (name.lexically_normal() != location.lexically_normal()) continue;
    size_t offset = 0;
    bool fits = true;
    if (const auto text = header.external.find("offset"); text != header.external.end()) {
      const char* const end = text->second.data() + text->second.size();
      const auto parsed = std::from_chars(text->second.data(), end, offset);
      fits = parsed.ec == std::errc() && parsed.ptr == end;
    }
    const auto size = static_cast<size_t>(header.byte_size());
    if (!fits || offset > file.byte_size() || size > file.byte_size() - offset) {
      fail(ErrorCode::InvalidArgument, "the tensor {} lies outside the {} bytes given for {}",
           quote(header.name), file.byte_size(), quote(header.external.at("location")));
    }
    return std::string_view(static_cast<const char*>(file.data()) + offset, size);
  }
  return std::nullopt;
}

std::string encode_header(const TensorHeader& header) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const int64_t size : header.shape) writer.add_int64(1, size);
  writer.add_int64(2, header.dtype);
  writer.add_string(8, std::string(header.name));
  return bytes;
}

std::optional<int64_t> given_size(std::string_view axis, const ModelOverrides& overrides) {
  if (overrides.sizes_by_name.empty() && overrides.sizes_by_denotation.empty()) return std::nullopt;
  int64_t declared = -1;
  std::optional<int64_t> given;
  const auto take = [&](const auto& sizes, std::string_view key) {
    const auto found = sizes.find(std::string(key));
    if (found == sizes.end()) return;
    if (found->second < 0 || given.value_or(found->second) != found->second) {
      fail(ErrorCode::InvalidArgument, "the axis {} cannot be given the size {}", quote(key),
           found->second);
    }
    given = found->second;
  };
  for (Message message(axis); const uint32_t field = message.next();) {
    switch (field) {
      case 1: declared = message.integer(); break;
      case 2: take(overrides.sizes_by_name, message.bytes()); break;
      case 3: take(overrides.sizes_by_denotation, message.bytes()); break;
      default: message.skip();
    }
  }
  if (given && declared >= 0 && declared != given) {
    fail(ErrorCode::InvalidArgument, "an axis of size {} cannot be given the size {}", declared,
         *given);
  }
  return given;
}

}  // namespace subito::onnx
