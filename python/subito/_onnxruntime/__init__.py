"""Subito under ONNX Runtime's name and module layout. `replace_onnxruntime` loads it."""

from subito import *
from subito import _core

from . import capi as capi

# Libraries parse this to learn which of ONNX Runtime's features they may use.
__version__ = _core.ORT_VERSION


def get_version_string() -> str:
    return __version__
