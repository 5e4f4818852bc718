#include "ort/c_api/objects.h"
#include "ort/c_api/table.h"
#include "subito/device.h"

OrtValue::OrtValue(subito::Value held) : value(std::move(held)) {
  if (const auto* it = std::get_if<subito::Tensor>(&value))
    memory = OrtMemoryInfo::of(it->device());
}

const subito::Tensor& OrtValue::tensor() const {
  if (const auto* it = std::get_if<subito::Tensor>(&value)) return *it;
  subito::ort::reject("the value is not a tensor");
}

namespace subito::ort {
namespace {

using Element = ONNXTensorElementDataType;

/// The types whose memory means the same to a client as to us. ONNX Runtime packs those that are
/// narrower than a byte, and we do not.
DType shared_type(Element element) {
  const auto dtype = static_cast<DType>(element);
  if ((dtype >= DType::Float32 && dtype <= DType::UInt64) ||
      (dtype >= DType::BFloat16 && dtype <= DType::Float8E5M2FNUZ)) {
    return dtype;
  }
  throw Error(
      ErrorCode::NotImplemented,
      fmt::format("Subito's C API has no tensors of element type {}", static_cast<int>(element)));
}

void* data_of(const OrtValue* value) {
  const Tensor& tensor = required(value, "the value")->tensor();
  shared_type(static_cast<Element>(tensor.dtype()));
  return tensor.data();
}

OrtValue* wrap(const OrtMemoryInfo& memory, void* data, size_t bytes, std::vector<int64_t> shape,
               Element element, OrtAllocator* deleter) {
  const DType dtype = shared_type(element);
  if (dtype == DType::String) reject("a string tensor cannot use the caller's memory");
  Tensor tensor = Tensor::wrap(dtype, shape, data, memory.device());
  if (tensor.byte_size() > (data ? bytes : 0)) {
    reject("the shape needs {} bytes, but the buffer has {}", tensor.byte_size(), data ? bytes : 0);
  }
  if (deleter) {
    tensor = Tensor::wrap(dtype, std::move(shape), data, memory.device(), freed_by(deleter, data));
  }
  auto* value = new OrtValue(std::move(tensor));
  value->memory = memory;
  return value;
}

void* address_of(const OrtValue* value, std::span<const int64_t> position) {
  const Tensor& tensor = value->tensor();
  if (tensor.dtype() == DType::String) reject("a string has no address to give");
  if (position.size() != tensor.shape().size()) {
    reject("{} indices were given for {} axes", position.size(), tensor.shape().size());
  }
  int64_t offset = 0;
  for (size_t axis = 0; axis < position.size(); ++axis) {
    const int64_t size = tensor.shape()[axis];
    if (position[axis] < 0 || position[axis] >= size) {
      reject("index {} is out of range for an axis of {}", position[axis], size);
    }
    offset = offset * size + position[axis];
  }
  return static_cast<std::byte*>(data_of(value)) + offset * element_size(tensor.dtype());
}

void define_tensors(Table& api) {
  using enum Slot;
  api.define<CreateTensorAsOrtValue>([](OrtAllocator* allocator, const int64_t* shape, size_t rank,
                                        Element element, OrtValue** out) {
    *out = new OrtValue(allocate_tensor(allocator, shared_type(element), {shape, shape + rank}));
  });
  api.define<CreateTensorWithDataAsOrtValue>([](const OrtMemoryInfo* memory, void* data,
                                                size_t bytes, const int64_t* shape, size_t rank,
                                                Element element, OrtValue** out) {
    *out = wrap(*required(memory, "the memory info"), data, bytes, {shape, shape + rank}, element,
                nullptr);
  });
  api.define<CreateTensorWithDataAndDeleterAsOrtValue>(
      [](OrtAllocator* deleter, void* data, size_t bytes, const int64_t* shape, size_t rank,
         Element element, OrtValue** out) {
        const OrtMemoryInfo* memory = required(deleter, "the deleter")->Info(deleter);
        *out = wrap(*memory, data, bytes, {shape, shape + rank}, element, deleter);
      });
  api.define<IsTensor>([](const OrtValue* it, int* out) {
    *out = std::holds_alternative<Tensor>(it->value) ? 1 : 0;
  });
  api.define<IsSparseTensor>([](const OrtValue*, int* out) { *out = 0; });
  api.define<GetTensorMutableData>([](OrtValue* it, void** out) { *out = data_of(it); });
  api.define<GetTensorData>([](const OrtValue* it, const void** out) { *out = data_of(it); });
  api.define<GetTensorSizeInBytes>(
      [](const OrtValue* it, size_t* out) { *out = it->tensor().byte_size(); });
  api.define<GetTensorMemoryInfo>(
      [](const OrtValue* it, const OrtMemoryInfo** out) { *out = &it->memory; });
  api.define<GetTensorElementTypeAndShapeDataReference>(
      [](const OrtValue* it, Element* element, const int64_t** sizes, size_t* rank) {
        *element = static_cast<Element>(it->tensor().dtype());
        *sizes = it->tensor().shape().data();
        *rank = it->tensor().shape().size();
      });
  api.define<CopyTensors>([](const OrtEnv*, const OrtValue* const* from, OrtValue* const* to,
                             OrtSyncStream*, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      copy(required(from[i], "a source")->tensor(), required(to[i], "a target")->tensor());
    }
  });
  api.define<TensorAt>([](OrtValue* it, const int64_t* position, size_t rank, void** out) {
    *out = address_of(it, {position, rank});
  });
}

std::span<std::string> strings_of(const OrtValue* value) {
  return value->tensor().values<std::string>();
}

std::string& string_at(const OrtValue* value, size_t index) {
  const std::span<std::string> strings = strings_of(value);
  if (index >= strings.size())
    reject("index {} is out of range for {} strings", index, strings.size());
  return strings[index];
}

size_t total_length(const OrtValue* value) {
  size_t length = 0;
  for (const std::string& text : strings_of(value)) length += text.size();
  return length;
}

void require_room(size_t needed, size_t room) {
  if (room < needed) reject("the text has {} bytes, but the buffer has {}", needed, room);
}

void define_strings(Table& api) {
  using enum Slot;
  api.define<FillStringTensor>([](OrtValue* it, const char* const* texts, size_t count) {
    const std::span<std::string> strings = strings_of(it);
    if (count != strings.size())
      reject("{} strings were given for a tensor of {}", count, strings.size());
    for (size_t i = 0; i < count; ++i) strings[i] = required(texts[i], "a string");
  });
  api.define<FillStringTensorElement>([](OrtValue* it, const char* text, size_t index) {
    string_at(it, index) = required(text, "the string");
  });
  api.define<GetResizedStringTensorElementBuffer>(
      [](OrtValue* it, size_t index, size_t length, char** out) {
        string_at(it, index).resize(length);
        *out = string_at(it, index).data();
      });
  api.define<GetStringTensorDataLength>(
      [](const OrtValue* it, size_t* out) { *out = total_length(it); });
  api.define<GetStringTensorContent>(
      [](const OrtValue* it, void* out, size_t room, size_t* offsets, size_t count) {
        const std::span<std::string> strings = strings_of(it);
        if (count != strings.size())
          reject("{} offsets were asked of {} strings", count, strings.size());
        require_room(total_length(it), room);
        size_t offset = 0;
        for (const std::string& text : strings) {
          *offsets++ = offset;
          offset += text.copy(static_cast<char*>(out) + offset, text.size());
        }
      });
  api.define<GetStringTensorElementLength>(
      [](const OrtValue* it, size_t index, size_t* out) { *out = string_at(it, index).size(); });
  api.define<GetStringTensorElement>([](const OrtValue* it, size_t room, size_t index, void* out) {
    const std::string& text = string_at(it, index);
    require_room(text.size(), room);
    text.copy(static_cast<char*>(out), text.size());
  });
}

/// A container holds copies: clients free or reuse the memory that they built it from.
Tensor copied(const OrtValue* value) {
  const Tensor& tensor = required(value, "an element")->tensor();
  return copy_tensor(tensor, shared_allocator(OrtMemoryInfo::of(tensor.device())));
}

Map make_map(std::span<const OrtValue* const> parts) {
  if (parts.size() != 2) reject("a map is made of its keys and its values");
  const Tensor keys = copied(parts[0]);
  const Tensor values = copied(parts[1]);
  if ((keys.dtype() != DType::Int64 && keys.dtype() != DType::String) ||
      keys.size() != values.size()) {
    reject("a map needs int64 or string keys, and as many values");
  }
  return {keys.reshaped({keys.size()}), values.reshaped({keys.size()})};
}

Value make_sequence(std::span<const OrtValue* const> items) {
  Sequence tensors;
  MapSequence maps;
  for (const OrtValue* item : items) {
    if (const auto* map = std::get_if<Map>(&required(item, "an element")->value)) {
      maps.push_back(*map);
    } else if (tensors.emplace_back(copied(item)).dtype() != tensors.front().dtype()) {
      reject("the tensors of a sequence must have one element type");
    }
  }
  if (!maps.empty() && !tensors.empty()) reject("a sequence holds tensors or maps, not both");
  return maps.empty() ? Value(std::move(tensors)) : Value(std::move(maps));
}

/// A map has two: its keys and its values.
size_t count_parts(const Value& value) {
  if (const auto* tensors = std::get_if<Sequence>(&value)) return tensors->size();
  if (const auto* maps = std::get_if<MapSequence>(&value)) return maps->size();
  if (std::holds_alternative<Map>(value)) return 2;
  reject("the value is not a sequence or a map");
}

void define_containers(Table& api) {
  using enum Slot;
  api.define<CreateValue>(
      [](const OrtValue* const* items, size_t count, ONNXType kind, OrtValue** out) {
        if (kind != ONNX_TYPE_SEQUENCE && kind != ONNX_TYPE_MAP)
          reject("CreateValue makes sequences and maps only");
        *out = new OrtValue(kind == ONNX_TYPE_MAP ? make_map({items, count})
                                                  : make_sequence({items, count}));
      });
  api.define<GetValueCount>([](const OrtValue* it, size_t* out) { *out = count_parts(it->value); });
  api.define<GetValue>([](const OrtValue* it, int index, OrtAllocator* allocator, OrtValue** out) {
    const auto at = static_cast<size_t>(index);
    if (at >= count_parts(it->value)) {
      reject("index {} is out of range for {} values", index, count_parts(it->value));
    }
    if (const auto* maps = std::get_if<MapSequence>(&it->value)) {
      *out = new OrtValue((*maps)[at]);
    } else if (const auto* map = std::get_if<Map>(&it->value)) {
      *out = new OrtValue(copy_tensor(at == 0 ? map->keys : map->values, allocator));
    } else {
      *out = new OrtValue(copy_tensor(std::get<Sequence>(it->value)[at], allocator));
    }
  });
}

}  // namespace

void define_values(Table& api) {
  using enum Slot;
  api.define_release<ReleaseValue, OrtValue>();
  api.define<HasValue>([](const OrtValue* it, int* out) {
    *out = std::holds_alternative<std::monostate>(it->value) ? 0 : 1;
  });
  define_tensors(api);
  define_strings(api);
  define_containers(api);
}

}  // namespace subito::ort
