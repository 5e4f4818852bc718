"""Models in ONNX's text syntax, and checks of a session against expected arrays."""

import numpy as np
import onnx.parser


def parse(graph, opset=21, ir_version=10, **weights):
    """A model of one graph, which functions of the domain "local" may follow."""
    contrib = ', "com.microsoft": 1' * ("com.microsoft" in graph)
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}, "local": 1{contrib}]>'
    model = onnx.parser.parse_model(header + graph)
    arrays = (onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
    model.graph.initializer.extend(arrays)
    return model


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def ints(values):
    return np.array(values, np.int64)


def assert_same(actual, expected):
    """For arrays, lists of them, and None. Dtypes and shapes must agree exactly."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for found, wanted in zip(actual, expected, strict=True):
            assert_same(found, wanted)
    elif np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_runs(session, feeds, *expected):
    assert_same(session.run(None, feeds), list(expected))


def builds(session):
    """How many segments were compiled, and how many further variants of them."""
    counters = session.counters()
    return counters["programs_built"], counters["variants_built"]
