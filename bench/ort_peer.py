"""Times ONNX Runtime's CUDA provider on one model, and prints a JSON line for each result.

`python ort_peer.py MODEL_DIR NAME fp16|tf32`. Its fp16 is a converted file. A known shape is timed
with the defaults; with fixed sizes, `prefer_nhwc` and a CUDA graph; and for a transformer, with
those after the offline optimiser. New shapes are timed with the defaults and with cuDNN's
heuristic. A setting that fails, or whose answer is too far off, is left out.
"""

import functools
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.optimizer import optimize_model

from cases import CASES, Array, Point
from gpu_lock import gpu_lock
from reference import Reference
from results import ERROR_LIMITS
from timing import ResidentRequest, emit, milliseconds, rested

FIXED = {"prefer_nhwc": "1", "enable_cuda_graph": "1"}
#: The optimiser's name for each one's architecture.
TRANSFORMERS = {"bert_base": "bert", "vit_b16": "vit", "wav2vec2": "bert"}

Session = onnxruntime.InferenceSession


def load(path: Path, precision: str, optimized: bool = False) -> onnx.ModelProto:
    model = onnx.load(path)
    if optimized:
        fused = optimize_model(model, TRANSFORMERS[path.stem], 12, 768, opt_level=0, use_gpu=True)
        if precision == "fp16":
            fused.convert_float_to_float16(keep_io_types=True)
        fused.topological_sort()
        return fused.model
    return convert_float_to_float16(model, keep_io_types=True) if precision == "fp16" else model


def open_session(
    model: onnx.ModelProto, options: dict[str, str], x: Array | None = None
) -> Session:
    """With `x`, the sizes are fixed to its own."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    # Idle threads would spin beside whichever session is timed next.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    axes = model.graph.input[0].type.tensor_type.shape.dim
    for axis, size in zip(axes, () if x is None else x.shape, strict=False):
        if axis.dim_param:
            settings.add_free_dimension_override_by_name(axis.dim_param, size)
    session = Session(model.SerializeToString(), settings, [("CUDAExecutionProvider", options)])
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    return session


def attempt(name: str, action: Callable[[], object]) -> object:
    try:
        return action()
    except Exception as error:
        print(f"{name} is left out: {str(error)[:200]}", file=sys.stderr)
        return None


class Peer:
    def __init__(self, path: Path, precision: str) -> None:
        self.case, self.precision = CASES[path.stem], precision
        self.reference = Reference(path)
        self.report = functools.partial(emit, model=path.stem, precision=precision)
        files = {"fixed": load(path, precision)}
        if path.stem in TRANSFORMERS:
            files["optimized"] = attempt(path.stem, lambda: load(path, precision, True))
        self.default = open_session(files["fixed"], {})
        self.known = {
            point: {"default": self.default} | self.open_fixed(files, point)
            for point in self.case.points
        }
        self.new = {"default": self.default}
        if self.case.new_sizes:
            heuristic = {"cudnn_conv_algo_search": "HEURISTIC"}
            for name, file in files.items():
                if file is not None:
                    self.new[f"{name} heuristic"] = open_session(file, heuristic)

    def open_fixed(self, files: dict, point: Point) -> dict[str, Session]:
        x = self.case.make_input(*point)
        opened = {
            name: attempt(name, functools.partial(open_session, file, FIXED, x))
            for name, file in files.items()
        }
        return {name: session for name, session in opened.items() if session}

    def check(self, point: Point, y: Array) -> None:
        error = self.reference.error(point, y)
        assert error <= ERROR_LIMITS[self.precision], f"its error is {error:.1e}"

    def time_known(self, session: Session, point: Point) -> float:
        x = self.case.make_input(*point)
        request = ResidentRequest(onnxruntime, session, x, self.reference.shape(point))
        request()
        median = rested(request)
        self.check(point, request.take_result())
        return median

    def time_new(self, session: Session) -> float:
        """Only at the sizes that are checked, since one request can take seconds."""
        ResidentRequest(onnxruntime, session, self.case.make_input(*self.case.points[0]))()
        times = []
        for size in self.case.probed_sizes:
            request = ResidentRequest(onnxruntime, session, self.case.make_input(1, size))
            times.append(milliseconds(request))
            self.check((1, size), request.take_result())
        return statistics.median(times)

    def measure(self) -> None:
        def times(sessions: dict[str, Session], timer: Callable, *arguments: object) -> dict:
            found = {
                name: attempt(name, functools.partial(timer, session, *arguments))
                for name, session in sessions.items()
            }
            return {name: time for name, time in found.items() if time}

        for point, sessions in self.known.items():
            self.report("ort_known", point=point, times=times(sessions, self.time_known, point))
        if self.case.new_sizes:
            self.report("ort_new", times=times(self.new, self.time_new))


if __name__ == "__main__":
    with gpu_lock(alone=False):
        peer = Peer(Path(sys.argv[1]) / f"{sys.argv[2]}.onnx", sys.argv[3])
    with gpu_lock(alone=True):
        peer.measure()
        del peer
