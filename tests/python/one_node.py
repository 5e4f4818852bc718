"""Runs a single ONNX node."""

import numpy as np
from onnx import helper

from models import make_model


class Fixed:
    """Marks an input that is stored in the model."""

    def __init__(self, value, dtype=None):
        self.array = np.asarray(value, dtype)


def ints(*values):
    return Fixed(values, np.int64)


class Node:
    """One session of one node. Inputs are arrays, `Fixed` or None, and all sizes are symbolic."""

    def __init__(self, backend, op, *inputs, opset=28, outputs=1, level="all", **attributes):
        names = ["" if value is None else f"in{i}" for i, value in enumerate(inputs)]
        named = [(name, value) for name, value in zip(names, inputs, strict=True) if name]
        self.feed = {n: np.asarray(v) for n, v in named if not isinstance(v, Fixed)}
        results = [f"out{i}" for i in range(outputs)]
        model = make_model(
            helper.make_node(op, names, results, name="the node", **attributes),
            {n: (v.dtype, [None] * v.ndim) for n, v in self.feed.items()},
            results,
            {n: v.array for n, v in named if isinstance(v, Fixed)},
            opset=opset,
        )
        self.session = backend.session(model, level=level)

    def __call__(self, *arrays):
        """Runs on the first inputs, or on others in place of those that are not `Fixed`."""
        feed = self.feed | dict(zip(self.feed, map(np.asarray, arrays), strict=False))
        results = self.session.run(None, feed)
        return results[0] if len(results) == 1 else results


def run(backend, op, *inputs, **options):
    return Node(backend, op, *inputs, **options)()


def assert_same(actual, expected, rtol=0.0, atol=0.0):
    """Dtype and shape must agree. Without a tolerance, so must every element."""
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, rtol, atol)
        return
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if "float" in expected.dtype.name:
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)
