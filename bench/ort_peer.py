"""Times ONNX Runtime's CUDA and TensorRT providers at the known shapes, where it has them.

`python ort_peer.py MODEL_DIR NAME` prints a JSON line for each result. A session has the provider's
default options, and sizes fixed to the one shape. Inputs and outputs stay on the GPU.
"""

import itertools
import sys
from pathlib import Path

import onnx
import onnxruntime

from cases import CASES, PRECISIONS, Array
from reference import Reference
from timing import ResidentRequest, emit, warm

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
PARTS = {CUDA: "ort_cuda", TENSORRT: "tensorrt"}


def available() -> list[str]:
    return [provider for provider in PARTS if provider in onnxruntime.get_available_providers()]


def open_session(
    path: Path, provider: str, precision: str, x: Array
) -> onnxruntime.InferenceSession:
    model = onnx.load(path)
    for axis, size in zip(model.graph.input[0].type.tensor_type.shape.dim, x.shape, strict=True):
        axis.dim_value = size
    providers = [(CUDA, {})]
    if provider == TENSORRT:
        providers.insert(0, (TENSORRT, {"trt_fp16_enable": precision == "fp16"}))
    elif precision == "fp16":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        model = convert_float_to_float16(model, keep_io_types=True)
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=providers)


def main(folder: str, name: str) -> None:
    path, case = Path(folder) / f"{name}.onnx", CASES[name]
    for provider, precision, point in itertools.product(available(), PRECISIONS, case.points):
        x = case.make_input(*point)
        session = open_session(path, provider, precision, x)
        if session.get_providers()[0] != provider:  # It is built in, but lacks its libraries.
            continue
        request = ResidentRequest(onnxruntime, session, x)
        median = warm(request)
        error = Reference(path).error(point, request.take_result())
        emit(PARTS[provider], name, precision, point=point, median=median, error=error)


if __name__ == "__main__":
    main(*sys.argv[1:])
