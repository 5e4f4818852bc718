"""Runs a few nodes in one of the GPU's arithmetics, and compares with ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.helper import make_tensor_value_info

from models import make_model

ARITHMETIC = {
    "float32": ({"precision": "fp32", "use_tf32": False}, 2e-5),
    "tf32": ({"precision": "fp32", "use_tf32": True}, 1e-3),
    "fp16": ({"precision": "fp16"}, 1.5e-3),
    "bf16": ({"precision": "bf16"}, 1.2e-2),
}
every_arithmetic = pytest.mark.parametrize("arithmetic", ARITHMETIC)


def integers(shape, seed=0):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float32)


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def sixteenths(shape, seed=0):
    return np.round(16 * normal(shape, seed)) / 16


def model_of(nodes, inputs, weights=None, opset=21):
    declared = [
        make_tensor_value_info(name, TensorProto.FLOAT, dims) for name, dims in inputs.items()
    ]
    return make_model(
        nodes,
        declared,
        [make_tensor_value_info("y", TensorProto.FLOAT, None)],
        weights or {},
        opset,
    )


def feeds_for(inputs, sizes, draw):
    return {
        name: draw([sizes.get(axis, axis) for axis in dims], seed)
        for seed, (name, dims) in enumerate(inputs.items(), 7)
    }


def check(
    backend, arithmetic, nodes, inputs, weights, requests, draw=integers, opset=21, tune=False
):
    options, limit = ARITHMETIC[arithmetic]
    model = model_of(nodes, inputs, weights, opset)
    session = backend.session(model, **options)
    # Its optimiser folds a Pad into a MaxPool, which is not the same.
    as_written = onnxruntime.SessionOptions()
    as_written.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    as_written.intra_op_num_threads = 1
    peer = onnxruntime.InferenceSession(model.SerializeToString(), as_written)
    for sizes in requests:
        feeds = feeds_for(inputs, sizes, draw)
        if tune:
            session.tune(feeds)
        (expected,) = peer.run(None, feeds)
        (actual,) = session.run(None, feeds)
        assert actual.shape == expected.shape
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=limit * np.abs(expected).max(), err_msg=str(sizes)
        )
    assert session.counters()["candidates_rejected"] == 0
    return session
