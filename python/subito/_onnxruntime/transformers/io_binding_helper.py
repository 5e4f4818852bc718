"""The conversions of type names that Optimum takes from ONNX Runtime."""

import importlib
from typing import Any

import numpy as np
import numpy.typing as npt

from subito import InferenceSession, NodeArg, _dtypes, _installed

_NUMBERS = {_dtypes.type_name(number): number for number in _dtypes.NAMES}


def _type_of(args: list[NodeArg], name: str) -> str:
    for arg in args:
        if arg.name == name:
            return arg.type
    raise ValueError(f'the model has no value "{name}"')


def _declared_types(session: InferenceSession) -> dict[str, str]:
    return {arg.name: arg.type for arg in session.get_inputs() + session.get_outputs()}


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        if ort_type not in _NUMBERS:
            raise ValueError(f"{ort_type} is not a tensor type")
        return _NUMBERS[ort_type]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[Any]:
        scalar: type[Any] = _dtypes.to_numpy(TypeHelper.ort_type_to_onnx_type(ort_type)).type
        return scalar

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(TypeHelper.ort_type_to_numpy_type(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: npt.DTypeLike) -> Any:
        return getattr(importlib.import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> type[Any]:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        types = _declared_types(ort_session)
        return {name: TypeHelper.ort_type_to_onnx_type(it) for name, it in types.items()}

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type[Any]]:
        types = _declared_types(ort_session)
        return {name: TypeHelper.ort_type_to_numpy_type(it) for name, it in types.items()}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        types = _declared_types(ort_session)
        return {name: TypeHelper.ort_type_to_torch_type(it) for name, it in types.items()}


def __getattr__(name: str) -> Any:
    """The module's other helpers need PyTorch, so they are loaded when they are asked for."""
    if name not in ("CudaSession", "GpuBinding", "GpuBindingManager", "IOBindingHelper"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_installed.hidden_module("transformers", "io_binding_helper"), name)
