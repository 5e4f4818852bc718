"""Times Subito on the GPU and prints a JSON line for each figure.

`python subito_gpu.py MODEL_DIR [NAME ...]`, after `workloads.py MODEL_DIR`. Each time stands beside
the error of that very result, against ONNX Runtime's CPU provider in float32.
"""

import functools
import json
import random
import statistics
import sys
from pathlib import Path

import onnxruntime
from timing import Array, ResidentRequest, milliseconds, open_session, relative_error, warm
from workloads import WORKLOADS

PRECISIONS = ("fp16", "tf32")
NEW_SHAPES = 24
#: Of the new shapes, how many are checked against the reference.
CHECKED_SHAPES = 3


class Benchmark:
    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.workload = WORKLOADS[name]
        self.path = folder / f"{name}.onnx"
        reference = onnxruntime.InferenceSession(self.path, self._reference_options())
        self.input = functools.cache(self._make_input)
        self.expected = functools.cache(
            lambda *point: reference.run(None, {"x": self.input(*point)})[0]
        )

    @staticmethod
    def _reference_options() -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return options

    def _make_input(self, batch: int, size: int) -> Array:
        x: Array = self.workload.make_input(batch, size).numpy()
        return x

    def report(self, precision: str, **figure: object) -> None:
        print(json.dumps({"model": self.name, "precision": precision, **figure}), flush=True)

    def new_shapes(self, precision: str) -> None:
        if self.workload.sizes is None:
            return
        session = open_session(self.path, precision)
        # The same sizes as the peer's, after one request of another size, as the peer has had.
        sizes = random.Random(0).sample(self.workload.sizes, 28)[:NEW_SHAPES]
        ResidentRequest(session, self.input(*self.workload.steady[0]))()
        before = session.counters()
        times, errors = [], []
        for size in sizes:
            request = ResidentRequest(session, self.input(1, size))
            times.append(milliseconds(request))
            errors.append((size, request.take_result()))
        grown = {key: count - before[key] for key, count in session.counters().items()}
        self.report(
            precision,
            new_shape=statistics.median(times),
            worst=max(times),
            error=max(
                relative_error(y, self.expected(1, size)) for size, y in errors[:CHECKED_SHAPES]
            ),
            compiled=grown["kernels_compiled"] + grown["variants_built"],
        )

    def known_shapes(self, precision: str) -> None:
        session = open_session(self.path, precision, deterministic=True)
        for point in self.workload.steady:
            x = self.input(*point)
            request = ResidentRequest(session, x)
            untuned = warm(request)
            untuned_error = relative_error(request.take_result(), self.expected(*point))
            tune_ms = milliseconds(functools.partial(session.tune, {"x": x}))
            tuned = warm(request)
            y = request.take_result()
            self.report(
                precision,
                point=point,
                untuned=untuned,
                tuned=tuned,
                error=max(untuned_error, relative_error(y, self.expected(*point))),
                host_arrays=warm(functools.partial(session.run, None, {"x": x})),
                host_bytes=x.nbytes + y.nbytes,
                tune_s=tune_ms / 1e3,
                readbacks=session.counters()["readbacks"] + session.counters()["host_nodes"],
                rejected=session.counters()["candidates_rejected"],
            )


def main(folder: str, *names: str) -> None:
    for name in names or WORKLOADS:
        benchmark = Benchmark(Path(folder), name)
        for precision in PRECISIONS:
            benchmark.known_shapes(precision)
            benchmark.new_shapes(precision)


if __name__ == "__main__":
    main(*sys.argv[1:])
