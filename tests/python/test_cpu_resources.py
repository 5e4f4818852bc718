"""What the CPU back end does with threads and with the pages of a model's file."""

import numpy as np
import onnx
import psutil
import pytest
from onnx import helper

import subito
from models import make_model
from one_node import assert_same, normal


def session(model, threads):
    options = subito.SessionOptions()
    options.intra_op_num_threads = threads
    return subito.InferenceSession(model, options, ["CPUExecutionProvider"])


@pytest.mark.parametrize(
    ("op", "shape", "weight_shapes", "attributes"),
    [
        ("MatMul", (1, 700), [(700, 1000)], {}),
        ("MatMul", (197, 600), [(600, 200)], {}),
        ("Conv", (1, 70, 14, 14), [(100, 70, 3, 3)], {"pads": [1] * 4}),
        ("Conv", (1, 120, 28, 28), [(120, 1, 5, 5)], {"pads": [2] * 4, "group": 120}),
        ("ConvTranspose", (1, 40, 150), [(40, 50, 16)], {"strides": [8]}),
        ("Attention", (1, 3, 131, 32), [(1, 3, 131, 32)] * 2, {}),
    ],
)
def test_threads_change_no_bit_of_a_product(op, shape, weight_shapes, attributes):
    x = normal(*shape)
    weights = {f"w{i}": normal(*sizes) for i, sizes in enumerate(weight_shapes)}
    node = helper.make_node(op, ["x", *weights], ["y"], **attributes)
    model = make_model(node, {"x": x}, ["y"], weights, opset=23).SerializeToString()
    expected = session(model, 1).run(None, {"x": x})
    for threads in (2, 7, 16):
        assert_same(session(model, threads).run(None, {"x": x}), expected)


@pytest.mark.parametrize("siblings", [1, 3])
def test_weights_that_were_packed_or_merged_leave_the_file_s_pages(tmp_path, siblings):
    x = np.ones((1, 2048), np.float32)
    weights = {f"w{i}": np.full((2048, 2048), i + 1, np.float32) for i in range(siblings)}
    nodes = [helper.make_node("MatMul", ["x", name], [f"y{name}"]) for name in weights]
    nodes.append(helper.make_node("Concat", [f"y{name}" for name in weights], ["y"], axis=1))
    path = tmp_path / "model.onnx"
    onnx.save(make_model(nodes, {"x": x}, ["y"], weights), path)

    loaded = session(path, 2)
    assert_same(loaded.run(None, {"x": x}), [x @ np.hstack(list(weights.values()))])
    # The snapshot is a nameless file beside the model's.
    mappings = [m for m in psutil.Process().memory_maps() if m.path.startswith(str(tmp_path))]
    assert mappings
    assert sum(m.rss for m in mappings) < path.stat().st_size / 2
