"""The test cases that the `onnx` package ships or generates, in one form."""

import fcntl
import pickle
import warnings
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

DATA = Path(onnx.__file__).parent / "backend/test/data"
CACHE = Path(__file__).parents[2] / "build/test-cache"


@dataclass(frozen=True)
class Case:
    name: str
    model: bytes
    data_sets: list
    """Pairs of a feed and the expected outputs."""
    rtol: float
    atol: float


def load_cases():
    """Every case. Making them takes long, so they are kept on disk for each version of `onnx`."""
    CACHE.mkdir(parents=True, exist_ok=True)
    versions = "-".join(package.__version__ for package in [onnx, np, ml_dtypes])
    path = CACHE / f"onnx-{versions}.pickle"
    # Of parallel workers, one makes the cases while the others wait.
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            cases = sorted([*_node_cases(), *_model_cases()], key=lambda case: case.name)
            partial = path.with_suffix(".partial")
            partial.write_bytes(pickle.dumps(cases))
            partial.rename(path)
    return pickle.loads(path.read_bytes())


def _case(kind, source, model, data_sets):
    names = [value.name for value in _true_inputs(model)]
    pairs = [
        (dict(zip(names, _plain(inputs), strict=True)), _plain(outputs))
        for inputs, outputs in data_sets
    ]
    name = f"{kind}/{source.name.removeprefix('test_')}"
    return Case(name, model.SerializeToString(), pairs, source.rtol, source.atol)


def _true_inputs(model):
    initialized = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in initialized]


def _plain(value):
    """An array, a list of values or None."""
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if value is None else np.asarray(value)


def _node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The generators overflow on purpose.
        sources = collect_testcases()
    return [_case("node", source, source.model, source.data_sets) for source in sources]


def _model_cases():
    from onnx.backend.test.loader import load_model_tests

    for kind in ["simple", "pytorch-converted", "pytorch-operator"]:
        for source in load_model_tests(kind=kind):
            folder = Path(source.model_dir)
            model = onnx.load(folder / "model.onnx")
            data_sets = [
                (
                    _read_values(data, "input", _true_inputs(model)),
                    _read_values(data, "output", model.graph.output),
                )
                for data in sorted(folder.glob("test_data_set_*"))
            ]
            yield _case(kind, source, model, data_sets)

    for source in load_model_tests(kind="real"):
        stem = DATA / "light" / f"light_{source.model_name}"
        model = onnx.load(f"{stem}.onnx")
        inputs = [_ramp(value) for value in _true_inputs(model)]
        yield _case("light", source, model, [(inputs, [onnx.load_tensor(f"{stem}_output_0.pb")])])


def _read_values(folder, prefix, declared):
    values = []
    for index, value in enumerate(declared):
        data = (folder / f"{prefix}_{index}.pb").read_bytes()
        if value.type.HasField("sequence_type"):
            values.append(numpy_helper.to_list(onnx.SequenceProto.FromString(data)))
        else:
            values.append(onnx.TensorProto.FromString(data))
    return values


def _ramp(declared):
    """The input for which the light models' outputs were recorded."""
    shape = [dim.dim_value or 1 for dim in declared.type.tensor_type.shape.dim]
    return np.linspace(0, 1, np.prod(shape), endpoint=False).reshape(shape).astype(np.float32)
