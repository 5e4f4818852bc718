"""Writes autoencoder.onnx: a small 1-D convolutional model with random weights.

It takes `x`, of shape [batch, 80, frames], halves the length twice with Conv, restores it with
ConvTranspose, and returns `y`, whose length is `frames` rounded up to a multiple of 4.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# The operator, input channels, output channels, kernel size and stride of each layer.
LAYERS = [
    ("Conv", 80, 48, 5, 2),
    ("Conv", 48, 64, 3, 2),
    ("ConvTranspose", 64, 48, 4, 2),
    ("ConvTranspose", 48, 32, 4, 2),
    ("Conv", 32, 80, 3, 1),
]


def make_model() -> onnx.ModelProto:
    random = np.random.default_rng(0)
    nodes, weights = [], []
    x = "x"
    for index, (op, inputs, outputs, kernel, stride) in enumerate(LAYERS):
        name = f"layer{index}"
        shape = (outputs, inputs, kernel) if op == "Conv" else (inputs, outputs, kernel)
        weight = random.normal(0, (2 / (inputs * kernel)) ** 0.5, shape)
        bias = random.normal(0, 0.1, outputs)
        weights.append(numpy_helper.from_array(weight.astype(np.float32), f"{name}.weight"))
        weights.append(numpy_helper.from_array(bias.astype(np.float32), f"{name}.bias"))
        operands = [x, f"{name}.weight", f"{name}.bias"]
        pads = [(kernel - 1) // 2] * 2
        nodes.append(helper.make_node(op, operands, [name], name, strides=[stride], pads=pads))
        activation, x = ("Tanh", "y") if index == len(LAYERS) - 1 else ("Relu", f"{name}.out")
        nodes.append(helper.make_node(activation, [name], [x], f"{name}.activation"))
    graph = helper.make_graph(
        nodes,
        "autoencoder",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 80, "frames"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 80, "padded_frames"])],
        weights,
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8, model_version=1)


if __name__ == "__main__":
    onnx.save(make_model(), Path(__file__).with_name("autoencoder.onnx"))
