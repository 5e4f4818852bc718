// What the C API tells about the types of values, and about a model's inputs and outputs.

#include <algorithm>

#include "ort/c_api/objects.h"
#include "ort/c_api/table.h"

struct OrtTensorTypeAndShapeInfo {
  ONNXTensorElementDataType element{};
  std::vector<int64_t> sizes{};      ///< -1 where not known.
  std::vector<std::string> names{};  ///< Empty where an axis has none.
  bool has_shape = true;
};

struct OrtSequenceTypeInfo {
  std::shared_ptr<const OrtTypeInfo> element;
};

struct OrtOptionalTypeInfo {
  std::shared_ptr<const OrtTypeInfo> element;
};

struct OrtMapTypeInfo {
  ONNXTensorElementDataType key;
  std::shared_ptr<const OrtTypeInfo> value;
};

struct OrtTypeInfo {
  std::variant<std::monostate, OrtTensorTypeAndShapeInfo, OrtSequenceTypeInfo, OrtOptionalTypeInfo,
               OrtMapTypeInfo>
      details;

  ONNXType kind() const {
    constexpr ONNXType kKinds[] = {ONNX_TYPE_UNKNOWN, ONNX_TYPE_TENSOR, ONNX_TYPE_SEQUENCE,
                                   ONNX_TYPE_OPTIONAL, ONNX_TYPE_MAP};
    return kKinds[details.index()];
  }
};

struct OrtModelMetadata : subito::ModelMetadata {};

namespace subito::ort {
namespace {

using TensorInfo = OrtTensorTypeAndShapeInfo;

TensorInfo info_of(const Tensor& tensor) {
  return {static_cast<ONNXTensorElementDataType>(tensor.dtype()), tensor.shape(),
          std::vector<std::string>(tensor.shape().size())};
}

OrtTypeInfo map_type(DType key, DType value) {
  const TensorInfo element{static_cast<ONNXTensorElementDataType>(value)};
  return {OrtMapTypeInfo{static_cast<ONNXTensorElementDataType>(key),
                         std::make_shared<OrtTypeInfo>(OrtTypeInfo{element})}};
}

OrtTypeInfo type_of(const Value& value) {
  if (const auto* map = std::get_if<Map>(&value))
    return map_type(map->keys.dtype(), map->values.dtype());
  if (const auto* maps = std::get_if<MapSequence>(&value)) {
    const OrtTypeInfo each =
        maps->empty() ? map_type(DType::Int64, DType::Float32) : type_of(maps->front());
    return {OrtSequenceTypeInfo{std::make_shared<OrtTypeInfo>(each)}};
  }
  if (const auto* tensor = std::get_if<Tensor>(&value)) return {info_of(*tensor)};
  const auto* sequence = std::get_if<Sequence>(&value);
  if (!sequence) return {};
  TensorInfo element{.has_shape = false};
  if (!sequence->empty()) element.element = info_of(sequence->front()).element;
  return {OrtSequenceTypeInfo{std::make_shared<OrtTypeInfo>(OrtTypeInfo{element})}};
}

OrtTypeInfo type_of(const ValueInfo& declared) {
  TensorInfo tensor{.element = static_cast<ONNXTensorElementDataType>(declared.dtype),
                    .has_shape = declared.shape.has_value()};
  for (const DeclaredAxis& axis : declared.shape.value_or(std::vector<DeclaredAxis>())) {
    const auto* size = std::get_if<int64_t>(&axis);
    const auto* name = std::get_if<std::string>(&axis);
    tensor.sizes.push_back(size ? *size : -1);
    tensor.names.push_back(name ? *name : "");
  }
  OrtTypeInfo type{tensor};
  if (declared.key_dtype) type = map_type(*declared.key_dtype, declared.dtype);
  if (declared.is_sequence) type = {OrtSequenceTypeInfo{std::make_shared<OrtTypeInfo>(type)}};
  if (declared.is_optional) type = {OrtOptionalTypeInfo{std::make_shared<OrtTypeInfo>(type)}};
  return type;
}

void define_tensor_info(Table& api) {
  using enum Slot;
  api.define<CreateTensorTypeAndShapeInfo>([](TensorInfo** out) { *out = new TensorInfo; });
  api.define_release<ReleaseTensorTypeAndShapeInfo, TensorInfo>();
  api.define<SetTensorElementType>(
      [](TensorInfo* it, ONNXTensorElementDataType element) { it->element = element; });
  api.define<SetDimensions>([](TensorInfo* it, const int64_t* sizes, size_t rank) {
    it->sizes.assign(sizes, sizes + rank);
    it->names.resize(rank);
  });
  api.define<SetSymbolicDimensions>([](TensorInfo* it, const char** names, size_t count) {
    it->names.assign(names, names + count);
    it->sizes.resize(std::max(count, it->sizes.size()), -1);
    it->names.resize(it->sizes.size());
  });
  api.define<GetTensorElementType>(
      [](const TensorInfo* it, ONNXTensorElementDataType* out) { *out = it->element; });
  api.define<GetDimensionsCount>(
      [](const TensorInfo* it, size_t* out) { *out = it->sizes.size(); });
  api.define<GetDimensions>([](const TensorInfo* it, int64_t* out, size_t room) {
    std::copy_n(it->sizes.begin(), std::min(room, it->sizes.size()), out);
  });
  api.define<GetSymbolicDimensions>([](const TensorInfo* it, const char** out, size_t room) {
    for (size_t i = 0; i < std::min(room, it->names.size()); ++i) out[i] = it->names[i].c_str();
  });
  api.define<GetTensorShapeElementCount>([](const TensorInfo* it, size_t* out) {
    size_t count = 1;
    for (const int64_t size : it->sizes) count *= static_cast<size_t>(size);
    const bool known = std::ranges::all_of(it->sizes, [](int64_t size) { return size >= 0; });
    *out = known ? count : SIZE_MAX;
  });
  api.define_plain<TensorTypeAndShape_HasShape>([](const TensorInfo* it) { return it->has_shape; });
}

void define_type_info(Table& api) {
  using enum Slot;
  api.define_release<ReleaseTypeInfo, OrtTypeInfo>();
  api.define<GetOnnxTypeFromTypeInfo>(
      [](const OrtTypeInfo* it, ONNXType* out) { *out = it->kind(); });
  api.define<CastTypeInfoToTensorInfo>([](const OrtTypeInfo* it, const TensorInfo** out) {
    *out = std::get_if<TensorInfo>(&it->details);
  });
  api.define<CastTypeInfoToSequenceTypeInfo>(
      [](const OrtTypeInfo* it, const OrtSequenceTypeInfo** out) {
        *out = std::get_if<OrtSequenceTypeInfo>(&it->details);
      });
  api.define<CastTypeInfoToOptionalTypeInfo>(
      [](const OrtTypeInfo* it, const OrtOptionalTypeInfo** out) {
        *out = std::get_if<OrtOptionalTypeInfo>(&it->details);
      });
  api.define<CastTypeInfoToMapTypeInfo>([](const OrtTypeInfo* it, const OrtMapTypeInfo** out) {
    *out = std::get_if<OrtMapTypeInfo>(&it->details);
  });
  api.define<GetMapKeyType>(
      [](const OrtMapTypeInfo* it, ONNXTensorElementDataType* out) { *out = it->key; });
  api.define<GetMapValueType>(
      [](const OrtMapTypeInfo* it, OrtTypeInfo** out) { *out = new OrtTypeInfo(*it->value); });
  api.define_release<ReleaseMapTypeInfo, OrtMapTypeInfo>();
  api.define<GetDenotationFromTypeInfo>(
      [](const OrtTypeInfo*, const char** const out, size_t* length) {
        *out = "";
        *length = 0;
      });
  api.define<GetSequenceElementType>([](const OrtSequenceTypeInfo* it, OrtTypeInfo** out) {
    *out = new OrtTypeInfo(*it->element);
  });
  api.define<GetOptionalContainedTypeInfo>([](const OrtOptionalTypeInfo* it, OrtTypeInfo** out) {
    *out = new OrtTypeInfo(*it->element);
  });
  api.define_release<ReleaseSequenceTypeInfo, OrtSequenceTypeInfo>();
  api.define<GetTypeInfo>(
      [](const OrtValue* it, OrtTypeInfo** out) { *out = new OrtTypeInfo(type_of(it->value)); });
  api.define<GetValueType>(
      [](const OrtValue* it, ONNXType* out) { *out = type_of(it->value).kind(); });
  api.define<GetTensorTypeAndShape>(
      [](const OrtValue* it, TensorInfo** out) { *out = new TensorInfo(info_of(it->tensor())); });
}

/// The three functions that list a session's inputs, outputs or overridable inputs.
template <auto list, Slot count_slot, Slot name_slot, Slot type_slot>
void define_listing(Table& api) {
  static constexpr auto kAt = [](const OrtSession* session, size_t index) -> const ValueInfo& {
    const std::vector<ValueInfo>& infos = (session->model().*list)();
    if (index >= infos.size())
      reject("index {} is out of range for {} values", index, infos.size());
    return infos[index];
  };
  api.define<count_slot>(
      [](const OrtSession* it, size_t* out) { *out = (it->model().*list)().size(); });
  api.define<name_slot>([](const OrtSession* it, size_t index, OrtAllocator* allocator,
                           char** out) { *out = copy_string(kAt(it, index).name, allocator); });
  api.define<type_slot>([](const OrtSession* it, size_t index, OrtTypeInfo** out) {
    *out = new OrtTypeInfo(type_of(kAt(it, index)));
  });
}

template <Slot slot, std::string ModelMetadata::* field>
void define_metadata_text(Table& api) {
  api.define<slot>([](const OrtModelMetadata* it, OrtAllocator* allocator, char** out) {
    *out = copy_string(it->*field, allocator);
  });
}

void define_metadata(Table& api) {
  using enum Slot;
  using Self = OrtModelMetadata;
  api.define<SessionGetModelMetadata>(
      [](const OrtSession* it, Self** out) { *out = new Self{it->model().metadata()}; });
  api.define_release<ReleaseModelMetadata, Self>();
  define_metadata_text<ModelMetadataGetProducerName, &Self::producer_name>(api);
  define_metadata_text<ModelMetadataGetGraphName, &Self::graph_name>(api);
  define_metadata_text<ModelMetadataGetGraphDescription, &Self::graph_description>(api);
  define_metadata_text<ModelMetadataGetDomain, &Self::domain>(api);
  define_metadata_text<ModelMetadataGetDescription, &Self::description>(api);
  api.define<ModelMetadataGetVersion>([](const Self* it, int64_t* out) { *out = it->version; });
  api.define<ModelMetadataLookupCustomMetadataMap>(
      [](const Self* it, OrtAllocator* allocator, const char* key, char** out) {
        const auto found = it->custom.find(required(key, "the key"));
        *out = found == it->custom.end() ? nullptr : copy_string(found->second, allocator);
      });
  api.define<ModelMetadataGetCustomMetadataMapKeys>(
      [](const Self* it, OrtAllocator* allocator, char*** out, int64_t* count) {
        *out = allocate_array<char*>(allocator, it->custom.size());
        *count = 0;
        for (const auto& [key, value] : it->custom)
          (*out)[(*count)++] = copy_string(key, allocator);
      });
}

}  // namespace

OrtTypeInfo* new_tensor_type(std::optional<DType> dtype) {
  return new OrtTypeInfo{
      TensorInfo{.element = static_cast<ONNXTensorElementDataType>(dtype.value_or(DType{})),
                 .has_shape = false}};
}

void define_types(Table& api) {
  using enum Slot;
  define_tensor_info(api);
  define_type_info(api);
  define_metadata(api);
  define_listing<&Session::inputs, SessionGetInputCount, SessionGetInputName,
                 SessionGetInputTypeInfo>(api);
  define_listing<&Session::outputs, SessionGetOutputCount, SessionGetOutputName,
                 SessionGetOutputTypeInfo>(api);
  define_listing<&Session::overridable_inputs, SessionGetOverridableInitializerCount,
                 SessionGetOverridableInitializerName, SessionGetOverridableInitializerTypeInfo>(
      api);
}

}  // namespace subito::ort
