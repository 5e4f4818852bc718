"""Conversions between Python's objects and the library's values.

The extension module handles plain, dense NumPy arrays itself and calls these for the rest.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from subito import _core, _dtypes, _value, errors

DLPACK_CPU = 1
DLPACK_CUDA = 2
_DLPACK_PINNED = 3
LEGACY_STREAM = 1


def from_array(array: npt.NDArray[Any]) -> _core.Value:
    """Shares the array's memory if it is dense, aligned and in the machine's byte order."""
    number = _dtypes.to_number(array.dtype)
    if number == _dtypes.STRING:
        return _core.Value.from_strings([_encode(item) for item in array.flat], array.shape)
    stored = np.dtype(_dtypes.NARROW_INTEGERS.get(number, _dtypes.to_numpy(number)))
    dense = np.require(array, stored, ["C_CONTIGUOUS", "ALIGNED"])
    return _core.Value.from_buffer(dense.view(f"u{dense.itemsize}"), number)


def _encode(item: object) -> bytes:
    return item if isinstance(item, bytes) else str(item).encode(errors="surrogateescape")


def from_dlpack(tensor: Any, stream: int | None = None) -> _core.Value:
    """Borrows a tensor. It is ready for work on `stream`, or without one, on any stream."""
    if isinstance(tensor, np.ndarray):
        return from_array(tensor)
    kind, index = tensor.__dlpack_device__()
    if kind in (DLPACK_CPU, _DLPACK_PINNED):
        return _core.Value.from_dlpack(tensor.__dlpack__()) or from_array(np.from_dlpack(tensor))
    if kind != DLPACK_CUDA:
        raise errors.InvalidArgument(f"Subito cannot read memory of DLPack's device type {kind}")
    # The owner makes the stream that we name wait for whatever is still writing the tensor.
    value = _core.Value.from_dlpack(tensor.__dlpack__(stream=stream or LEGACY_STREAM))
    if value is None:
        raise errors.InvalidArgument("a GPU tensor must be contiguous and row-major")
    if stream is None:
        _core.synchronize(index, LEGACY_STREAM)
    return value


def input_value(
    name: str, given: object, dtype: int, is_sequence: bool, stream: int | None
) -> tuple[_core.Value, bool]:
    """The value of an input, and whether it borrows a GPU tensor of another library."""
    if given is None:
        return _core.Value(), False
    if is_sequence and isinstance(given, list | tuple):
        items = [input_value(name, item, dtype, False, stream) for item in given]
        return _core.Value.from_tensors([item for item, _ in items]), any(on for _, on in items)
    if isinstance(given, _value.OrtValue):
        return given._value, False
    try:
        if isinstance(given, np.ndarray | np.generic):
            return from_array(np.asarray(given)), False
        if hasattr(given, "__dlpack__"):
            value = from_dlpack(given, stream)
            return value, value.gpu is not None
        return from_array(np.asarray(given, _dtypes.to_numpy(dtype))), False
    except (errors.InvalidArgument, OverflowError, TypeError, ValueError) as error:
        raise errors.InvalidArgument(f'input "{name}": {error}') from None


def map_value(
    name: str, given: object, key_dtype: int, dtype: int, is_sequence: bool
) -> _core.Value:
    """The value of an input that is a map, or a sequence of maps."""
    if isinstance(given, _value.OrtValue):
        return given._value
    if given is None:
        return _core.Value()
    # As in ONNX Runtime, a list of one dict passes for a map.
    maps: list[Any] = list(given) if isinstance(given, list | tuple | np.ndarray) else [given]
    if not all(isinstance(it, Mapping) for it in maps) or (len(maps) != 1 and not is_sequence):
        raise errors.InvalidArgument(
            f'input "{name}" must be a {"list of dicts" if is_sequence else "dict"}'
        )

    def vector(items: list[Any], number: int) -> _core.Value:
        return from_array(np.array(items, _dtypes.to_numpy(number)).reshape(len(items)))

    try:
        pairs = [(vector([*it], key_dtype), vector([*it.values()], dtype)) for it in maps]
    except (OverflowError, TypeError, ValueError) as error:
        raise errors.InvalidArgument(f'input "{name}": {error}') from None
    return _core.Value.from_maps(pairs, is_sequence)


def string_array(items: list[bytes], shape: list[int]) -> npt.NDArray[Any]:
    strings = [item.decode(errors="surrogateescape") for item in items]
    return np.array(strings, object).reshape(shape)


def narrow_array(bits: npt.NDArray[Any], number: int) -> npt.NDArray[Any]:
    """An array of one of ml_dtypes' types, from its bits."""
    if number in _dtypes.NARROW_INTEGERS:
        return bits.view(_dtypes.NARROW_INTEGERS[number]).astype(_dtypes.to_numpy(number))
    return bits.view(_dtypes.to_numpy(number))


def ort_value(value: _core.Value) -> "_value.OrtValue":
    return _value.OrtValue(value)


def gpu_index(device_type: str, device_id: int) -> int | None:
    """A device as the extension module takes it: the index of a GPU, or None for the host."""
    kind = device_type.lower()
    if kind in ("cuda", "gpu"):
        return device_id or 0
    if kind in ("cpu", "cuda_pinned"):
        return None
    raise errors.InvalidArgument(f'the device type is "{device_type}", but must be cpu or cuda')


def allocate(dtype: int, shape: Sequence[int], device_type: str, device_id: int) -> _core.Value:
    if device_type.lower() == "cuda_pinned":
        return _core.Value.allocate_pinned(dtype, shape, device_id or 0)
    return _core.Value.allocate(dtype, shape, gpu_index(device_type, device_id))
