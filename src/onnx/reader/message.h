#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

#include "onnx/reader/proto.h"

namespace subito::onnx {

/// Reads the fields of a protobuf message in order. Unlike protozero, which only asserts, it checks
/// each field's wire type, and it throws nothing but `Malformed`.
class Message {
 public:
  explicit Message(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  /// The next field's number, or 0 at the end. Read or skip the field before the next call.
  uint32_t next();
  void skip();
  /// What is still to be read.
  std::string_view rest() const { return {reader_.data().data(), reader_.data().size()}; }

  int64_t integer();
  float real();
  std::string_view bytes();
  /// Repeated numbers, packed or not.
  void append(std::vector<int64_t>& integers);
  /// The bytes of one or more numbers of 4 or 8 bytes.
  std::string_view fixed(size_t width);

 private:
  void expect(protozero::pbf_wire_type type) const;

  protozero::pbf_reader reader_;
};

/// A StringStringEntryProto.
std::pair<std::string_view, std::string_view> parse_entry(std::string_view bytes);

}  // namespace subito::onnx
