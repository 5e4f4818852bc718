from subito import _installed

from . import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state

__path__ += _installed.folders("capi")
