"""Right answers and costs, from ONNX Runtime's CPU provider in float32, kept beside the models.

`python reference.py MODEL_DIR NAME` computes all that the benchmark will ask for.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import costs
from cases import CASES, PRECISIONS, Array, Point

#: As a profile names them.
DTYPES = {name.lower(): number for name, number in onnx.TensorProto.DataType.items()}


def quiet_options() -> onnxruntime.SessionOptions:
    """Idle threads sleep, so that they take no time from whatever is measured next."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def open_on_cpu(
    model: Path, options: onnxruntime.SessionOptions | None = None
) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class Reference:
    """For a model's known shapes and probed sizes. A newer model file is computed again."""

    def __init__(self, model: Path) -> None:
        self._model = model
        self._case = CASES[model.stem]
        answers, counted = model.with_suffix(".answers.npz"), model.with_suffix(".costs.json")
        if not counted.exists() or counted.stat().st_mtime < model.stat().st_mtime:
            self._compute(answers, counted)
        self._answers = np.load(answers)
        self._costs = json.loads(counted.read_text())

    def error(self, point: Point, y: Array) -> float:
        return relative_error(y, self._answers[str(point)])

    def shape(self, point: Point) -> tuple[int, ...]:
        return self._answers[str(point)].shape

    def costs(self, point: Point, precision: str) -> dict[str, float]:
        return self._costs[str(point)][precision]

    def _compute(self, answers: Path, counted: Path) -> None:
        # A profile of the graph as it was written has the shape of every value. ONNX's shape
        # inference loses those that an exporter computes from other shapes.
        options = quiet_options()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_profiling = True
        options.profile_file_prefix = str(self._model)
        session = open_on_cpu(self._model, options)
        points = [*self._case.points, *((1, size) for size in self._case.probed_sizes)]
        inputs = {str(point): self._case.make_input(*point) for point in points}
        np.savez(answers, **{key: session.run(None, {"x": x})[0] for key, x in inputs.items()})

        graph = onnx.load(self._model).graph
        runs = read_profile(Path(session.end_profiling()), graph)
        table = {}
        for (key, x), computed in zip(inputs.items(), runs, strict=True):
            given = costs.Value(onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            values = {"x": given, **costs.stored_values(graph), **computed}
            for node in graph.node:
                if node.op_type == "HardSwish":  # ONNX Runtime spells it out, under other names.
                    values[node.output[0]] = values[node.input[0]]
            table[key] = {it: costs.count(graph, values, it) for it in PRECISIONS}
        counted.write_text(json.dumps(table))


def read_profile(profile: Path, graph: onnx.GraphProto) -> Sequence[costs.Values]:
    """The values that each run computed. Removes the file."""
    events = json.loads(profile.read_text())
    profile.unlink()
    outputs = {f"{node.name}_kernel_time": node.output for node in graph.node}
    runs, values = [], {}
    for event in events:
        if event["name"] == "model_run":
            runs.append(values)
            values = {}
        elif event["name"] in outputs:
            types = event["args"]["output_type_shape"]
            for name, typed in zip(outputs[event["name"]], types, strict=True):
                ((dtype, shape),) = typed.items()
                values[name] = costs.Value(DTYPES[dtype], tuple(shape))
    return runs


def relative_error(actual: Array, expected: Array) -> float:
    """Infinite for a wrong shape or a NaN, so that the largest of several errors is the worst."""
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return float("inf")
    # Not `linalg.norm`, whose BLAS threads would go on spinning.
    squares = [np.square(it, dtype=np.float64).sum() for it in (actual - expected, expected)]
    return float(np.sqrt(squares[0] / squares[1]))


if __name__ == "__main__":
    Reference(Path(sys.argv[1]) / f"{sys.argv[2]}.onnx")
