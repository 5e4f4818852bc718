#include "npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>
#include <iterator>
#include <utility>

#include "base/utf8.h"
#include "report.h"
#include "subito/cast.h"

namespace subito::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMostAxes = 64;  // As in NumPy.

struct NumpyType {
  std::string_view code;
  DType dtype;
};

constexpr auto kNumpyTypes = std::to_array<NumpyType>({
    {"f2", DType::Float16},
    {"f4", DType::Float32},
    {"f8", DType::Float64},
    {"i1", DType::Int8},
    {"i2", DType::Int16},
    {"i4", DType::Int32},
    {"i8", DType::Int64},
    {"u1", DType::UInt8},
    {"u2", DType::UInt16},
    {"u4", DType::UInt32},
    {"u8", DType::UInt64},
    {"b1", DType::Bool},
});

bool numpy_has(DType dtype) {
  return dtype == DType::String || std::ranges::count(kNumpyTypes, dtype, &NumpyType::dtype) > 0;
}

bool is_narrow_integer(DType dtype) {
  return dtype == DType::Int4 || dtype == DType::UInt4 || dtype == DType::Int2 ||
         dtype == DType::UInt2;
}

struct Header {
  bool big_endian = false;
  char kind = 0;
  /// The bytes of an element, and of each of its parts that have a byte order.
  size_t item_size = 0;
  size_t word_size = 0;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

/// What follows `key` and its colon in the header, which is a Python dict.
std::string_view field(std::string_view header, std::string_view key) {
  const size_t start = header.find_first_not_of("'\": \t\n", header.find(':', header.find(key)));
  if (start == std::string_view::npos) reject("its header has no {}", key);
  return header.substr(start);
}

void parse_type(std::string_view text, Header& header) {
  if (text.starts_with('[')) reject("it holds records, not a plain array");
  text = text.substr(0, text.find_first_of("'\""));
  header.big_endian = text.starts_with('>');
  text.remove_prefix(std::min(text.find_first_not_of("<>|="), text.size()));
  if (text.starts_with('O')) {
    reject("it holds pickled Python objects; convert the array with .astype() before saving it");
  }
  uint32_t count = 0;
  if (text.empty() ||
      std::from_chars(&text.front() + 1, &text.back() + 1, count).ec != std::errc{}) {
    reject("its header has no valid dtype");
  }
  header.kind = text.front();
  header.item_size = header.kind == 'U' ? size_t{4} * count : count;
  header.word_size = header.kind == 'U' ? 4 : header.item_size;
}

std::vector<int64_t> parse_shape(std::string_view text) {
  const size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) reject("its header has no shape");
  std::vector<int64_t> shape;
  // Python 2 wrote an L after each size.
  for (size_t at = 1; (at = text.find_first_not_of(" ,L\n", at)) < end;) {
    const auto [next, error] = std::from_chars(&text[at], &text[end], shape.emplace_back());
    if (error != std::errc{} || shape.back() < 0) reject("its header has a bad shape");
    if (shape.size() > kMostAxes) reject("its shape has more than {} axes", kMostAxes);
    at = static_cast<size_t>(next - text.data());
  }
  return shape;
}

/// Takes the header off the front of `bytes`.
Header take_header(std::string_view& bytes) {
  if (bytes.starts_with("PK")) {
    reject("it is a zip archive, such as an .npz or a PyTorch file; save one array with np.save");
  }
  if (bytes.starts_with("version https://git-lfs")) {
    reject("it is a Git LFS pointer; fetch the file with: git lfs pull");
  }
  if (!bytes.starts_with(kMagic)) {
    reject("it is {}; inputs are .npy files, or ONNX tensors whose name ends in .pb",
           bytes.empty() ? "empty" : "not a .npy file");
  }
  const auto take = [&](size_t count) {
    if (bytes.size() < count) reject("it is cut off in its header");
    return std::exchange(bytes, bytes.substr(count)).substr(0, count);
  };
  const int version = static_cast<unsigned char>(take(kMagic.size() + 2)[kMagic.size()]);
  if (version < 1 || version > 3) reject("its format version, {}, is unknown", version);
  const std::string_view length_bytes = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  const std::string_view text = take(length);

  Header header{.fortran_order = field(text, "fortran_order").starts_with("True"),
                .shape = parse_shape(field(text, "shape"))};
  parse_type(field(text, "descr"), header);
  return header;
}

size_t element_count(const Header& header, size_t available_bytes) {
  if (std::ranges::count(header.shape, 0) > 0) return 0;
  if (header.item_size == 0) reject("its elements have no size");
  // Dividing cannot overflow, and the count is used only if it fits.
  size_t room = available_bytes / header.item_size;
  size_t count = 1;
  for (const size_t size : header.shape) {
    room /= size;
    count *= size;
  }
  if (room == 0) {
    reject("it is cut off: its {} bytes of data are too few for its shape", available_bytes);
  }
  return count;
}

/// The elements in row-major order and in this machine's byte order.
std::string normalised(std::string_view data, const Header& header, size_t count) {
  std::string out(data.substr(0, count * header.item_size));
  for (size_t from = 0; header.fortran_order && from < count; ++from) {
    size_t to = 0;
    size_t rest = from;
    for (const size_t size : header.shape) {
      to = to * size + rest % size;
      rest /= size;
    }
    std::memcpy(&out[to * header.item_size], &data[from * header.item_size], header.item_size);
  }
  for (size_t at = 0; header.big_endian && at < out.size(); at += header.word_size) {
    std::reverse(out.data() + at, out.data() + at + header.word_size);
  }
  return out;
}

std::string from_utf32(std::string_view utf32) {
  std::u32string wide(utf32.size() / 4, 0);
  std::memcpy(wide.data(), utf32.data(), utf32.size());
  if (const std::optional<std::string> text = encode_utf8(wide)) return *text;
  reject("its text is not Unicode");
}

Tensor to_strings(std::string_view data, const Header& header) {
  Tensor tensor(DType::String, header.shape);
  for (std::string& text : tensor.values<std::string>()) {
    text = data.substr(0, header.item_size);
    data.remove_prefix(header.item_size);
    if (header.kind == 'U') text = from_utf32(text);
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return tensor;
}

DType numeric_type(const Header& header, DType wanted) {
  const std::string code = fmt::format("{}{}", header.kind, header.item_size);
  const auto* known = std::ranges::find(kNumpyTypes, code, &NumpyType::code);
  if (known != kNumpyTypes.end()) return known->dtype;
  const bool raw = header.kind == 'V' || header.kind == 'f';
  if (raw && !numpy_has(wanted) && !is_narrow_integer(wanted) &&
      element_size(wanted) == header.item_size) {
    return wanted;
  }
  reject("its dtype, {}, cannot be read as {}", code, to_string(wanted));
}

void write(const std::filesystem::path& path, std::string_view code, const Tensor& shaped,
           std::string_view data) {
  std::string sizes;
  for (const int64_t size : shaped.shape()) sizes += fmt::format("{},", size);
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}", code, sizes);
  // The data starts at a multiple of 64 bytes.
  constexpr size_t kPrefix = kMagic.size() + 4;
  header.append(63 - (kPrefix + header.size()) % 64, ' ') += '\n';
  std::ofstream file(path, std::ios::binary);
  file << kMagic << '\1' << '\0' << static_cast<char>(header.size() % 256)
       << static_cast<char>(header.size() / 256) << header << data;
  if (!file.flush()) reject("cannot write \"{}\": {}", path.string(), std::strerror(errno));
}

void write_strings(const std::filesystem::path& path, const Tensor& tensor) {
  std::vector<std::u32string> items;
  size_t width = 1;
  for (const std::string& text : tensor.values<std::string>()) {
    const std::optional<std::u32string> codes = decode_utf8(text);
    if (!codes) reject("cannot write \"{}\": a string is not valid UTF-8", path.string());
    width = std::max(width, items.emplace_back(*codes).size());
  }
  std::u32string padded;
  for (const std::u32string& item : items) padded.append(item).append(width - item.size(), 0);
  write(path, fmt::format("U{}", width), tensor,
        {reinterpret_cast<const char*>(padded.data()), 4 * padded.size()});
}

}  // namespace

Tensor decode_npy(std::string_view bytes, DType wanted) {
  const Header header = take_header(bytes);
  const std::string data = normalised(bytes, header, element_count(header, bytes.size()));
  if (header.kind == 'U' || header.kind == 'S') return to_strings(data, header);
  const Tensor tensor(numeric_type(header, wanted), header.shape);
  std::ranges::copy(data, static_cast<char*>(tensor.data()));
  if (tensor.dtype() == DType::Bool) {
    // Kernels take a bool to be 0 or 1, and NumPy lets it be any byte.
    std::ranges::transform(data, tensor.values<bool>().begin(),
                           [](char byte) { return byte != 0; });
  }
  return numpy_has(wanted) || tensor.dtype() == wanted ? tensor : cast(tensor, wanted);
}

Tensor read_npy(const std::filesystem::path& path, DType wanted) {
  try {
    std::ifstream file(path, std::ios::binary);
    if (!file) reject("{}", std::strerror(errno));
    if (std::filesystem::is_directory(path)) reject("it is a folder");
    return decode_npy(std::string(std::istreambuf_iterator<char>(file), {}), wanted);
  } catch (const std::runtime_error& error) {
    reject("cannot read \"{}\": {}", path.string(), error.what());
  }
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::String) return write_strings(path, tensor);
  if (!numpy_has(dtype)) {
    return write_npy(path, cast(tensor, is_narrow_integer(dtype) ? DType::Int8 : DType::Float32));
  }
  write(path, std::ranges::find(kNumpyTypes, dtype, &NumpyType::dtype)->code, tensor,
        {static_cast<const char*>(tensor.data()), tensor.byte_size()});
}

}  // namespace subito::cli
