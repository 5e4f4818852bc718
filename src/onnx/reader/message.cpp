#include "onnx/reader/message.h"

#include <bit>

namespace subito::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX's tensors are used in place");

using Wire = protozero::pbf_wire_type;

constexpr const char* kForeign = "it is damaged or in another format";

template <class Read>
auto guarded(Read read) {
  try {
    return read();
  } catch (const protozero::end_of_buffer_exception&) {
    throw Malformed("it is cut off, as by an unfinished download, or in another format");
  } catch (const protozero::exception&) {
    throw Malformed(kForeign);
  }
}

}  // namespace

uint32_t Message::next() {
  return guarded([&] { return reader_.next() ? reader_.tag() : 0; });
}

void Message::skip() {
  if (reader_.wire_type() == Wire::length_delimited) {
    bytes();
  } else {
    guarded([&] { reader_.skip(); });
  }
}

void Message::expect(Wire type) const {
  if (reader_.wire_type() != type) throw Malformed(kForeign);
}

int64_t Message::integer() {
  expect(Wire::varint);
  return guarded([&] { return reader_.get_int64(); });
}

float Message::real() {
  expect(Wire::fixed32);
  return guarded([&] { return reader_.get_float(); });
}

std::string_view Message::bytes() {
  expect(Wire::length_delimited);
  // protozero's lengths have 32 bits, and a graph with its weights inside may be longer.
  const protozero::data_view rest = reader_.data();
  const char* start = rest.data();
  const char* end = start + rest.size();
  const uint64_t length = guarded([&] {
    const uint64_t declared = protozero::decode_varint(&start, end);
    if (declared > static_cast<uint64_t>(end - start)) throw protozero::end_of_buffer_exception();
    return declared;
  });
  reader_ = protozero::pbf_reader(start + length, static_cast<size_t>(end - start) - length);
  return {start, length};
}

void Message::append(std::vector<int64_t>& integers) {
  if (reader_.wire_type() != Wire::length_delimited) {
    integers.push_back(integer());
    return;
  }
  const std::string_view packed = bytes();
  const char* end = packed.data() + packed.size();
  guarded([&] {
    for (const char* at = packed.data(); at != end;) {
      integers.push_back(static_cast<int64_t>(protozero::decode_varint(&at, end)));
    }
  });
}

std::string_view Message::fixed(size_t width) {
  if (reader_.wire_type() == Wire::length_delimited) {
    const std::string_view packed = bytes();
    if (packed.size() % width != 0) throw Malformed(kForeign);
    return packed;
  }
  expect(width == 4 ? Wire::fixed32 : Wire::fixed64);
  const char* start = reader_.data().data();
  skip();
  return {start, width};
}

std::pair<std::string_view, std::string_view> parse_entry(std::string_view bytes) {
  std::pair<std::string_view, std::string_view> entry;
  for (Message message(bytes); const uint32_t field = message.next();) {
    switch (field) {
      case 1: entry.first = message.bytes(); break;
      case 2: entry.second = message.bytes(); break;
      default: message.skip();
    }
  }
  return entry;
}

}  // namespace subito::onnx
