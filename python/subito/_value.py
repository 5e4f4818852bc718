"""Values that stay where they are between runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from subito import _convert, _core, _dtypes


class OrtValue:
    """A tensor on the host or a GPU, a sequence, a map, or an empty optional."""

    def __init__(self, value: _core.Value) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: npt.NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """On the CPU the value shares a dense array's memory. Elsewhere it is a copy."""
        host = _convert.from_array(np.asarray(numpy_obj))
        if device_type.lower() == "cpu":
            return cls(host)
        value = _convert.allocate(host.dtype, host.shape, device_type, device_id)
        value.copy_from(host)
        return cls(value)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: npt.NDArray[Any], /, onnx_element_type: int
    ) -> OrtValue:
        """Reads the array's bits as another type of the same size, such as bfloat16."""
        bits = np.require(data, requirements=["C_CONTIGUOUS", "ALIGNED"]).view(f"u{data.itemsize}")
        return cls(_core.Value.from_buffer(bits, _dtypes.to_number(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: npt.DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> OrtValue:
        """An uninitialised tensor."""
        dtype = _dtypes.to_number(element_type)
        return cls(_convert.allocate(dtype, shape, device_type, device_id))

    @classmethod
    def from_dlpack(cls, data: object, /) -> OrtValue:
        """Shares another library's tensor, after waiting for the work that is writing it."""
        return cls(_convert.from_dlpack(data))

    def numpy(self) -> Any:
        """A view of a host tensor, or a copy of one on a GPU. A sequence gives a list."""
        return self._value.to_numpy()

    def update_inplace(self, data: npt.NDArray[Any] | OrtValue) -> None:
        """Overwrites the tensor with data of the same dtype and shape."""
        source = data._value if isinstance(data, OrtValue) else _convert.from_array(data)
        self._value.copy_from(source)

    def data_ptr(self) -> int:
        return self._value.address

    def device_name(self) -> str:
        return "cuda" if self.is_tensor() and self._value.gpu is not None else "cpu"

    def shape(self) -> list[int]:
        return self._value.shape

    def data_type(self) -> str:
        key, dtype = self._value.map_dtypes or (0, self._value.dtype)
        name = _dtypes.type_name(dtype, key)
        return f"seq({name})" if self._value.is_sequence else name

    def element_type(self) -> int:
        return self._value.dtype

    def tensor_size_in_bytes(self) -> int:
        return self._value.byte_size

    def has_value(self) -> bool:
        return self.is_tensor() or self._value.is_sequence or self._value.map_dtypes is not None

    def is_tensor(self) -> bool:
        return self._value.is_tensor

    def is_tensor_sequence(self) -> bool:
        return self._value.is_sequence and self._value.map_dtypes is None

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(
        self, dtype: npt.DTypeLike | None = None, copy: bool | None = None
    ) -> npt.NDArray[Any]:
        array: npt.NDArray[Any] = np.asarray(self.numpy(), dtype)
        return array.copy() if copy else array

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        # DLPack's -1 asks for no ordering.
        if (gpu := self._value.gpu) is not None and stream != -1:
            _core.wait_for_runs(gpu, stream or _convert.LEGACY_STREAM)
        return self._value.to_dlpack().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._value.gpu
        return (_convert.DLPACK_CPU, 0) if gpu is None else (_convert.DLPACK_CUDA, gpu)
