#include "arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <utility>

#include "subito/device.h"
#include "subito/error.h"

namespace subito::python {
namespace {

/// How the buffer protocol and DLPack name an element type. A format of 0 means that NumPy lacks
/// it.
struct ForeignType {
  DType dtype;
  char format;
  uint8_t dlpack_code;
};

constexpr auto kForeignTypes = std::to_array<ForeignType>({
    {DType::Float32, 'f', 2},       {DType::Int64, 'l', 0},         {DType::Int64, 'q', 0},
    {DType::Float16, 'e', 2},       {DType::Float64, 'd', 2},       {DType::Int32, 'i', 0},
    {DType::Int16, 'h', 0},         {DType::Int8, 'b', 0},          {DType::UInt64, 'L', 1},
    {DType::UInt64, 'Q', 1},        {DType::UInt32, 'I', 1},        {DType::UInt16, 'H', 1},
    {DType::UInt8, 'B', 1},         {DType::Bool, '?', 6},          {DType::BFloat16, 0, 4},
    {DType::Float8E4M3FN, 0, 10},   {DType::Float8E4M3FNUZ, 0, 11}, {DType::Float8E5M2, 0, 12},
    {DType::Float8E5M2FNUZ, 0, 13}, {DType::Float8E8M0, 0, 14},
});

template <class Predicate>
const ForeignType* find_type(Predicate matches) {
  const auto* found = std::ranges::find_if(kForeignTypes, matches);
  return found == kForeignTypes.end() ? nullptr : found;
}

const ForeignType* find_type(DType dtype) {
  return find_type([&](const ForeignType& type) { return type.dtype == dtype; });
}

nb::dlpack::dtype dlpack_type(const ForeignType& type) {
  return {type.dlpack_code, static_cast<uint8_t>(8 * element_size(type.dtype)), 1};
}

/// An exported buffer, which any thread may release.
struct Buffer : Py_buffer {
  Buffer() : Py_buffer{} {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (!obj || !nb::is_alive()) return;
    const nb::gil_scoped_acquire gil;
    PyBuffer_Release(this);
  }
};

/// Keeps a tensor's memory for the library that it was lent to.
void release_lent_tensor(void* pointer) noexcept {
  const std::unique_ptr<Tensor> tensor(static_cast<Tensor*>(pointer));
  if (tensor->device().kind == DeviceKind::Cpu) return;
  // The borrower's kernels may still be reading, and the next run would reuse the memory.
  try {
    synchronize(tensor->device());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next run reports a failed GPU.
  }
}

template <class Framework>
nb::object lend(const Tensor& tensor, const ForeignType& type) {
  // An empty tensor may have no address, which array libraries take for an error.
  static std::max_align_t nothing;
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Tensor(tensor), release_lent_tensor);
  const bool on_gpu = tensor.device().kind == DeviceKind::Cuda;
  return nb::ndarray<Framework>(tensor.data() || on_gpu ? tensor.data() : &nothing, shape.size(),
                                shape.data(), owner, nullptr, dlpack_type(type),
                                on_gpu ? nb::device::cuda::value : nb::device::cpu::value,
                                tensor.device().index)
      .cast();
}

Tensor on_device(const Tensor& tensor, Device device) {
  if (tensor.device() == device) return tensor;
  const nb::gil_scoped_release unlocked;
  Tensor moved = allocate(tensor.dtype(), tensor.shape(), device);
  copy(tensor, moved);
  return moved;
}

Tensor reinterpreted(const Tensor& tensor, DType dtype) {
  if (dtype == DType::String || element_size(dtype) != element_size(tensor.dtype())) {
    throw Error(ErrorCode::InvalidArgument, std::string(to_string(tensor.dtype())) +
                                                " data cannot be read as " +
                                                std::string(to_string(dtype)));
  }
  return Tensor::wrap(dtype, tensor.shape(), tensor.data(), tensor.device(),
                      std::make_shared<Tensor>(tensor));
}

nb::object tensor_to_numpy(const Tensor& anywhere) {
  const Tensor tensor = on_device(anywhere, Device::cpu());
  if (const auto* type = find_type(tensor.dtype()); type && type->format) {
    return lend<nb::numpy>(tensor, *type);
  }
  if (tensor.dtype() == DType::String) {
    nb::list items;
    for (const std::string& item : tensor.values<std::string>()) {
      items.append(nb::bytes(item.data(), item.size()));
    }
    return converter("string_array")(items, tensor.shape());
  }
  const DType bits = element_size(tensor.dtype()) == 2 ? DType::UInt16 : DType::UInt8;
  return converter("narrow_array")(tensor_to_numpy(reinterpreted(tensor, bits)),
                                   static_cast<int>(tensor.dtype()));
}

/// Nothing if the tensor is not dense and row-major.
std::optional<HeldValue> from_dlpack(const nb::ndarray<nb::ro>& array) {
  const auto* type = find_type([&](const auto& it) { return dlpack_type(it) == array.dtype(); });
  if (!type) throw Error(ErrorCode::InvalidArgument, "ONNX has no such element type");
  std::vector<int64_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  int64_t dense_stride = 1;
  for (size_t axis = shape.size(); axis-- > 0 && array.size() > 0;) {
    if (shape[axis] > 1 && array.stride(axis) != dense_stride) return std::nullopt;
    dense_stride *= shape[axis];
  }
  const bool on_gpu = array.device_type() == nb::device::cuda::value;
  return HeldValue{Tensor::wrap(type->dtype, std::move(shape), const_cast<void*>(array.data()),
                                on_gpu ? Device::cuda(array.device_id()) : Device::cpu(),
                                std::make_shared<nb::ndarray<nb::ro>>(array))};
}

const Tensor& tensor_of(const HeldValue& held) {
  if (const auto* tensor = std::get_if<Tensor>(&held.value)) return *tensor;
  throw Error(ErrorCode::InvalidArgument, "this value is not a tensor");
}

HeldValue from_buffer(nb::handle array, int dtype) {
  const auto tensor = view_buffer(array);
  if (!tensor) throw Error(ErrorCode::InvalidArgument, "the array is not dense and aligned");
  return {reinterpreted(*tensor, static_cast<DType>(dtype))};
}

HeldValue from_strings(const std::vector<nb::bytes>& items, std::vector<int64_t> shape) {
  const Tensor tensor(DType::String, {static_cast<int64_t>(items.size())});
  std::ranges::transform(items, tensor.values<std::string>().begin(), [](const nb::bytes& item) {
    return std::string(item.c_str(), item.size());
  });
  return {tensor.reshaped(std::move(shape))};
}

HeldValue from_tensors(const std::vector<HeldValue>& tensors) {
  Sequence sequence;
  for (const HeldValue& held : tensors) sequence.push_back(tensor_of(held));
  return {std::move(sequence)};
}

/// Each pair is the keys and the values of one map.
HeldValue from_maps(const std::vector<std::pair<HeldValue, HeldValue>>& pairs, bool is_sequence) {
  MapSequence maps;
  for (const auto& [keys, values] : pairs) maps.push_back({tensor_of(keys), tensor_of(values)});
  return {is_sequence ? Value(std::move(maps)) : Value(maps.at(0))};
}

nb::list to_list(const Tensor& vector) {
  return nb::cast<nb::list>(tensor_to_numpy(vector).attr("tolist")());
}

/// A classifier's maps share their keys and hold floats, and there may be many.
nb::list to_dicts(std::span<const Map> maps) {
  nb::list dicts;
  nb::list keys;
  const void* listed_keys = nullptr;
  for (const Map& map : maps) {
    if (std::exchange(listed_keys, map.keys.data()) != map.keys.data() ||
        std::cmp_not_equal(keys.size(), map.keys.size())) {
      keys = to_list(map.keys);
    }
    nb::dict dict;
    if (map.values.dtype() == DType::Float32) {
      size_t index = 0;
      for (const float value : map.values.values<float>()) dict[nb::handle(keys[index++])] = value;
    } else {
      size_t index = 0;
      for (const nb::handle value : to_list(map.values)) dict[nb::handle(keys[index++])] = value;
    }
    dicts.append(dict);
  }
  return dicts;
}

/// The dtypes of the keys and the values, if it is a map or a sequence of them.
std::optional<std::pair<int, int>> map_dtypes(const HeldValue& held) {
  const auto* maps = std::get_if<MapSequence>(&held.value);
  const Map none{Tensor(DType::Int64, {0}), {}};
  const Map* map = !maps ? std::get_if<Map>(&held.value) : maps->empty() ? &none : &maps->front();
  if (!map) return std::nullopt;
  return std::pair(static_cast<int>(map->keys.dtype()), static_cast<int>(map->values.dtype()));
}

nb::object to_dlpack(const HeldValue& held) {
  const Tensor& tensor = tensor_of(held);
  if (const auto* type = find_type(tensor.dtype())) return lend<nb::array_api>(tensor, *type);
  PyErr_SetString(PyExc_BufferError, "DLPack cannot describe this element type");
  throw nb::python_error();
}

/// A device as the package passes it: the index of a GPU, or None for the host.
using Gpu = std::optional<int>;

Device device_of(Gpu gpu) { return gpu ? Device::cuda(*gpu) : Device::cpu(); }

}  // namespace

std::optional<Tensor> view_buffer(nb::handle array) {
  if (!PyObject_CheckBuffer(array.ptr()) || nb::isinstance<nb::bytes>(array)) return std::nullopt;
  auto buffer = std::make_shared<Buffer>();
  if (PyObject_GetBuffer(array.ptr(), buffer.get(), PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  std::string_view format = buffer->format;
  if (format.size() != 1) return std::nullopt;
  const auto* type = find_type([&](const ForeignType& it) { return it.format == format[0]; });
  if (!type || reinterpret_cast<uintptr_t>(buffer->buf) % buffer->itemsize != 0)
    return std::nullopt;
  std::vector<int64_t> shape(buffer->shape, buffer->shape + buffer->ndim);
  void* data = buffer->buf;
  return Tensor::wrap(type->dtype, std::move(shape), data, Device::cpu(), std::move(buffer));
}

nb::object to_numpy(const Value& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) return tensor_to_numpy(*tensor);
  if (const auto* map = std::get_if<Map>(&value)) return to_dicts({map, 1})[0];
  if (const auto* maps = std::get_if<MapSequence>(&value)) return to_dicts(*maps);
  const auto* sequence = std::get_if<Sequence>(&value);
  if (!sequence) return nb::none();
  nb::list arrays;
  for (const Tensor& tensor : *sequence) arrays.append(tensor_to_numpy(tensor));
  return arrays;
}

nb::object converter(const char* name) {
  return nb::module_::import_("subito._convert").attr(name);
}

void define_values(nb::module_& module) {
  using namespace nb::literals;
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<HeldValue>(module, "Value")
      .def(nb::init<>())
      .def_static("from_buffer", &from_buffer)
      .def_static("from_strings", &from_strings)
      .def_static("from_tensors", &from_tensors)
      .def_static("from_maps", &from_maps)
      .def_prop_ro("map_dtypes", &map_dtypes)
      .def_static("from_dlpack", &from_dlpack)
      .def_static(
          "from_pointer",
          [](int dtype, std::vector<int64_t> shape, uintptr_t address, Gpu gpu) {
            Tensor tensor = Tensor::wrap(static_cast<DType>(dtype), std::move(shape),
                                         reinterpret_cast<void*>(address), device_of(gpu));
            if (address == 0 && tensor.size() > 0) {
              throw Error(ErrorCode::InvalidArgument, "the buffer's address is null");
            }
            return HeldValue{std::move(tensor)};
          },
          "dtype"_a, "shape"_a, "address"_a, "gpu"_a.none())
      .def_static(
          "allocate",
          [](int dtype, std::vector<int64_t> shape, Gpu gpu) {
            return HeldValue{allocate(static_cast<DType>(dtype), std::move(shape), device_of(gpu))};
          },
          "dtype"_a, "shape"_a, "gpu"_a.none(), Unlocked())
      .def_static(
          "allocate_pinned",
          [](int dtype, std::vector<int64_t> shape, int gpu) {
            return HeldValue{allocate_pinned(static_cast<DType>(dtype), std::move(shape), gpu)};
          },
          "dtype"_a, "shape"_a, "gpu"_a, Unlocked())
      .def_prop_ro("is_tensor",
                   [](const HeldValue& it) { return std::holds_alternative<Tensor>(it.value); })
      .def_prop_ro("is_sequence",
                   [](const HeldValue& it) {
                     return std::holds_alternative<Sequence>(it.value) ||
                            std::holds_alternative<MapSequence>(it.value);
                   })
      .def_prop_ro(
          "dtype",
          [](const HeldValue& it) {
            const auto* sequence = std::get_if<Sequence>(&it.value);
            if (sequence && sequence->empty()) return static_cast<int>(DType::Float32);
            return static_cast<int>((sequence ? sequence->front() : tensor_of(it)).dtype());
          })
      .def_prop_ro("shape", [](const HeldValue& it) { return tensor_of(it).shape(); })
      .def_prop_ro("byte_size", [](const HeldValue& it) { return tensor_of(it).byte_size(); })
      .def_prop_ro(
          "address",
          [](const HeldValue& it) { return reinterpret_cast<uintptr_t>(tensor_of(it).data()); })
      .def_prop_ro("gpu",
                   [](const HeldValue& it) {
                     const Device device = tensor_of(it).device();
                     return device.kind == DeviceKind::Cuda ? Gpu(device.index) : Gpu();
                   })
      .def("to_numpy", [](const HeldValue& it) { return to_numpy(it.value); })
      .def("to_dlpack", &to_dlpack)
      .def(
          "copy_from",
          [](const HeldValue& to, const HeldValue& from) { copy(tensor_of(from), tensor_of(to)); },
          Unlocked());
  module.def(
      "synchronize",
      [](int gpu, std::optional<uintptr_t> stream) {
        if (stream) return synchronize(Device::cuda(gpu), reinterpret_cast<void*>(*stream));
        synchronize(Device::cuda(gpu));
      },
      "gpu"_a, "stream"_a.none(), Unlocked());
  module.def(
      "wait_for_runs",
      [](int gpu, uintptr_t stream) {
        wait_for_runs(Device::cuda(gpu), reinterpret_cast<void*>(stream));
      },
      Unlocked());
}

}  // namespace subito::python
