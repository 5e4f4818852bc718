"""Steps that a back end runs over each other's memory, or as one kernel."""

import numpy as np
import pytest
from onnx.helper import make_node

from kernel_checks import check, every_arithmetic, feeds_for, model_of, normal


class Layers:
    """Nodes with random weights that keep the size of their values."""

    def __init__(self):
        self.nodes, self.weights = [], {}

    def add(self, op, *inputs, **attributes):
        names = [it if isinstance(it, str) else self.constant(it) for it in inputs]
        self.nodes.append(make_node(op, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value):
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(value, np.float32)
        return name

    def conv(self, x, channels, outputs, *taps):
        w = normal([outputs, channels, *taps], len(self.nodes)) / np.sqrt(channels * np.prod(taps))
        bias = normal([outputs], len(self.nodes)) / 4
        return self.add("Conv", x, w, bias, pads=[it // 2 for it in taps] * 2)

    def check(self, backend, arithmetic, y, inputs, requests, **options):
        nodes = [*self.nodes, make_node("Identity", [y], ["y"])]
        return check(backend, arithmetic, nodes, inputs, self.weights, requests, normal, **options)


def branches(layers, channels):
    """A vocoder's stage: residual chains of unequal cost, and their mean."""
    x, ends = layers.conv("x", channels, channels, 1), []
    for taps in (3, 7, 11):
        y = x
        for _ in range(2):
            inner = layers.add("Relu", layers.conv(y, channels, channels, taps))
            y = layers.add("Add", y, layers.conv(inner, channels, channels, taps))
        ends.append(y)
    return layers.conv(layers.add("Mean", *ends), channels, 8, 1)


@pytest.mark.parametrize("tune", [False, True])
def test_residual_branches(backend, tune):
    layers = Layers()
    requests = [{"n": 1, "t": 40}, {"n": 2, "t": 9000}]
    layers.check(backend, "tf32", branches(layers, 64), {"x": ["n", 64, "t"]}, requests, tune=tune)


@pytest.mark.parametrize("length", [50, 3000, 60000])
def test_branches_never_read_the_last_request(cuda, length):
    layers, inputs = Layers(), {"x": [1, 64, "t"]}
    layers.nodes.append(make_node("Identity", [branches(layers, 64)], ["y"]))
    model = model_of(layers.nodes, inputs, layers.weights)
    session = cuda.session(model, precision="fp16", deterministic=True)
    x = feeds_for(inputs, {"t": length}, normal)["x"]
    feeds = [{"x": x}, {"x": 1 - x}]
    first = [session.run(None, feed)[0] for feed in feeds]
    for turn in range(100):
        np.testing.assert_array_equal(session.run(None, feeds[turn % 2])[0], first[turn % 2])


@pytest.mark.parametrize("use", ["last", "read later", "the operand too", "transposed"])
def test_a_residual(backend, use):
    layers = Layers()
    x = layers.conv("x", 24, 24, 1, 1)
    inner = x if use == "the operand too" else layers.conv(x, 24, 24, 1, 1)
    residual = layers.add("Transpose", x, perm=[0, 1, 3, 2]) if use == "transposed" else x
    y = layers.conv(layers.add("Add", layers.conv(inner, 24, 24, 3, 3), residual), 24, 24, 3, 3)
    y = layers.add("Sub", y, x) if use == "read later" else y
    requests = [{"n": 1}, {"n": 40}]
    layers.check(backend, "tf32", y, {"x": ["n", 24, 45, 45]}, requests, tune=use == "last")


def excited(layers, channels, hidden):
    x = layers.conv("x", 16, channels, 1, 1)
    inner = layers.conv(layers.add("GlobalAveragePool", x), channels, hidden, 1, 1)
    gate = layers.conv(layers.add("Softplus", inner), hidden, channels, 1, 1)
    return layers.conv(layers.add("Mul", x, layers.add("Sigmoid", gate)), channels, 16, 1, 1)


@every_arithmetic
@pytest.mark.parametrize(
    ("channels", "hidden", "side"),
    [(72, 24, 28), (960, 240, 7), (144, 6, 9), (8, 1, 2), (20, 5, 3), (1152, 48, 1)],
)
def test_squeeze_and_excitation(backend, arithmetic, channels, hidden, side):
    layers = Layers()
    y = excited(layers, channels, hidden)
    requests = [{"n": n} for n in (1, 3, 40, 1)]
    layers.check(backend, arithmetic, y, {"x": ["n", 16, side, side]}, requests)


@pytest.mark.parametrize("batch", [1, 8, 9])
def test_squeeze_and_excitation_at_a_fixed_batch(backend, batch):
    layers = Layers()
    y = excited(layers, 72, 24)
    layers.check(backend, "tf32", y, {"x": [batch, 16, 7, 7]}, [{}], tune=True)


EPILOGUES = {
    "hard swish": lambda add, x: add("HardSwish", x),
    "as Paddle writes it": lambda add, x: add(
        "Div", add("Mul", x, add("Clip", add("Add", x, 3), 0, 6)), 6
    ),
    "a square": lambda add, x: add("Mul", x, x),
    "subtracted from": lambda add, x: add("Sub", 2, add("Relu", x)),
    "two values kept": lambda add, x: add("Add", add("Mul", y := add("Relu", x), y), x),
    "a residual": lambda add, x: add("Min", add("Sub", x, "x"), 1),
}


@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize("channels", [3, 16, 41])
def test_an_epilogue_of_plain_arithmetic(backend, epilogue, channels):
    layers = Layers()
    y = EPILOGUES[epilogue](layers.add, layers.conv("x", channels, channels, 3))
    y = layers.add("Concat", y, layers.conv(y, channels, 2, 1), axis=1)
    requests = [{"t": length} for length in (1, 4, 7, 8, 9, 1001)]
    layers.check(
        backend, "float32", layers.conv(y, channels + 2, 4, 1), {"x": [2, channels, "t"]}, requests
    )


def test_a_tuned_norm_of_many_rows(backend):
    layers = Layers()
    x = layers.add("Add", layers.add("MatMul", "x", normal([16, 384])), normal([7, 384]))
    y = layers.add("LayerNormalization", x, normal([384], 1), normal([384], 2))
    y = layers.add("MatMul", y, normal([384, 8]))
    layers.check(backend, "float32", y, {"x": ["n", 7, 16]}, [{"n": 2001}], tune=True)
