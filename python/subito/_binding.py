"""Inputs and outputs that stay bound from run to run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from subito import _convert, _core, _dtypes, errors
from subito._value import OrtValue

if TYPE_CHECKING:
    from subito._session import InferenceSession


class IOBinding:
    """Memory for `InferenceSession.run_with_iobinding`. One thread uses it at a time."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session._sess
        self._binding = _core.Binding(session._sess)

    def bind_cpu_input(self, name: str, arr_on_cpu: npt.NDArray[Any]) -> None:
        self._binding.bind_input(name, _convert.from_array(np.asarray(arr_on_cpu)))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: npt.DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds dense, row-major memory that the caller keeps alive."""
        value = _at_address(device_type, device_id, element_type, shape, buffer_ptr)
        self._binding.bind_input(name, value)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._binding.bind_input(name, ortvalue._value)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: npt.DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Binds the caller's memory. Without `buffer_ptr`, each run allocates on that device."""
        if not buffer_ptr:
            self._binding.bind_output_to_device(name, _convert.gpu_index(device_type, device_id))
            return
        if element_type is None or shape is None:
            raise ValueError("`buffer_ptr` needs `element_type` and `shape`")
        value = _at_address(device_type, device_id, element_type, shape, buffer_ptr)
        self._binding.bind_output(name, value)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._binding.bind_output(name, ortvalue._value)

    def get_outputs(self) -> list[OrtValue]:
        """The outputs, in the order in which they were first bound."""
        return [OrtValue(value) for value in self._binding.outputs()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [_copy_to_cpu(value) for value in self._binding.outputs()]

    def clear_binding_inputs(self) -> None:
        self._binding.clear_inputs()

    def clear_binding_outputs(self) -> None:
        self._binding.clear_outputs()

    def synchronize_inputs(self) -> None:
        """Waits for all work on the session's GPU, such as the kernels that write the inputs."""
        self._binding.synchronize_inputs()

    def synchronize_outputs(self) -> None:
        """Waits for the runs that did not wait themselves."""
        self._binding.synchronize_outputs()


def _at_address(
    device_type: str,
    device_id: int,
    element_type: npt.DTypeLike | int,
    shape: Sequence[int],
    address: int,
) -> _core.Value:
    dtype = _dtypes.to_number(element_type)
    if dtype == _dtypes.STRING:
        raise errors.InvalidArgument("strings cannot be bound by address")
    gpu = _convert.gpu_index(device_type, device_id)
    return _core.Value.from_pointer(dtype, shape, address, gpu)


def _copy_to_cpu(value: _core.Value) -> Any:
    array = value.to_numpy()
    return array.copy() if value.is_tensor and value.gpu is None else array
