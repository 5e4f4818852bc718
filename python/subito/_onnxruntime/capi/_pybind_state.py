from typing import Any

from subito import _installed

from .onnxruntime_pybind11_state import *

_TOOL_FUNCTIONS = ("quantize_", "pack_", "get_all_operator_schema", "get_shape_inference_function")


def __getattr__(name: str) -> Any:
    """The functions that ONNX Runtime's tools have in its extension module. None runs a model."""
    if not name.startswith(_TOOL_FUNCTIONS):
        raise AttributeError(f"module {__name__!r}, which is Subito's, has no attribute {name!r}")
    return getattr(_installed.hidden_module("capi", "onnxruntime_pybind11_state"), name)
