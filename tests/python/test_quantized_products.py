"""Q/DQ around MatMul and Conv: what runs in 8 bits, and that it is within a step of its meaning."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, reference

from models import make_model
from one_node import assert_same, normal
from peer import OnnxRuntime

E4M3 = ml_dtypes.float8_e4m3fn

NO_ZERO_POINT = np.int8(0)


class Net:
    def __init__(self):
        self.nodes, self.weights = [], {}

    def __call__(self, op, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        output = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [output], output, **attributes))
        return output

    def constant(self, array):
        self.weights[name := f"c{len(self.weights)}"] = array
        return name

    def q(self, x, scale, zero):
        return self("QuantizeLinear", x, np.float32(scale), zero)

    def qdq(self, x, scale, zero):
        return self("DequantizeLinear", self.q(x, scale, zero), np.float32(scale), zero)

    def quantized_weights(self, shape, axis, zero=NO_ZERO_POINT, per_channel=True):
        count = shape[axis] if per_channel else 1
        limits, rng = np.iinfo(zero.dtype), np.random.default_rng([len(self.nodes), *shape])
        codes = rng.integers(limits.min, limits.max + 1, shape, zero.dtype)
        scales = rng.uniform(0.5, 1, count) / 64 / np.sqrt(np.prod(shape) / shape[axis])
        parameters = np.float32(scales), np.full(count, zero)
        return self("DequantizeLinear", codes, *(p.squeeze() for p in parameters), axis=axis)

    def model(self, shape, *outputs, opset=21):
        return make_model(self.nodes, {"x": (np.float32, shape)}, outputs, self.weights, opset)


def reasons(session, x):
    nodes = session.explain({"x": x})["nodes"]
    return [node["reason"] for node in nodes if node["op_type"].startswith(("Conv", "MatMul"))]


def assert_within_a_step(session, model, x):
    (actual,), (expected,) = (
        it.run(None, {"x": x}) for it in (session, OnnxRuntime.session(model))
    )
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    steps = abs(actual.astype(int) - expected)
    assert steps.max(initial=0) <= 1
    assert steps.sum() <= 1 + 0.002 * steps.size
    assert expected.size < 1000 or len(np.unique(expected)) > 20


ZEROS = [np.int8(0), np.int8(-128), np.int8(-17), np.uint8(0), np.uint8(128), np.uint8(99)]


@pytest.mark.parametrize("zero", ZEROS, ids=repr)
@pytest.mark.parametrize("weight_zero", [np.int8(0), np.uint8(121)], ids=repr)
def test_a_linear_layer(backend, zero, weight_zero):
    net = Net()
    y = net("MatMul", net.qdq("x", 0.03, zero), net.quantized_weights((200, 72), 1, weight_zero))
    y = net.q(net("Relu", net("Add", y, normal(72))), 0.02, zero)
    model = net.model(["n", "m", 200], y)
    session = backend.session(model)
    for sizes in [(1, 1), (3, 50), (0, 2), (40, 500)]:
        assert_within_a_step(session, model, normal(*sizes, 200))
    assert reasons(session, normal(1, 2, 200)) == ["in 8 bits"]


CONVOLUTIONS = {
    "3x3": ("Conv", (40, 32, 3, 3), {"pads": [1, 1, 1, 1]}),
    "1x1": ("Conv", (64, 32, 1, 1), {}),
    "strided": ("Conv", (24, 32, 3, 2), {"pads": [2, 0, 0, 1], "strides": [2, 3]}),
    "dilated": (
        "Conv",
        (16, 32, 3, 3),
        {"auto_pad": "NOTSET", "pads": [3] * 4, "dilations": [3, 2]},
    ),
    "grouped": ("Conv", (48, 8, 3, 3), {"pads": [1, 1, 1, 1], "group": 4}),
    "transposed": ("ConvTranspose", (32, 20, 4, 4), {"pads": [1, 1, 1, 1], "strides": [2, 2]}),
}


def convolution(name, zero, weight_zero=NO_ZERO_POINT):
    op, shape, attributes = CONVOLUTIONS[name]
    net = Net()
    weights = net.quantized_weights(shape, int(op != "Conv"), weight_zero)
    y = net(op, net.qdq("x", 0.03, zero), weights, **attributes)
    return net.model(["n", 32, "h", "w"], net.q(y, 0.03, zero))


@pytest.mark.parametrize("zero", [np.int8(0), np.int8(-128), np.uint8(99)], ids=repr)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_pads_with_its_zero_point(backend, name, zero):
    model = convolution(name, zero)
    session = backend.session(model)
    for n, h, w in [(1, 3, 2), (2, 19, 23), (9, 56, 56)]:
        assert_within_a_step(session, model, normal(n, 32, h, w))
    if name != "transposed" or zero == -128:
        assert reasons(session, normal(1, 32, 5, 5)) == ["in 8 bits"]


@pytest.mark.parametrize("name", ["3x3", "strided", "grouped"])
def test_convolution_weights_with_a_zero_point(backend, name):
    model = convolution(name, np.uint8(99), np.uint8(140))
    assert_within_a_step(backend.session(model), model, normal(2, 32, 11, 13))


@pytest.mark.parametrize("name", ["3x3", "1x1"])
def test_every_tuned_kernel_gives_the_same_integers(cuda, name):
    model, x = convolution(name, np.int8(-128)), normal(4, 32, 40, 40)
    session = cuda.session(model)
    before = session.run(None, {"x": x})
    session.tune({"x": x})
    assert_same(session.run(None, {"x": x}), before)
    assert session.counters()["candidates_rejected"] == 0


@pytest.mark.parametrize("zero", [np.int8(0), np.int8(-128)], ids=repr)
def test_only_bytes_pass_between_the_layers_of_a_block(backend, zero):
    net, pads = Net(), {"pads": [1, 1, 1, 1]}

    def conv(x):
        return net("Conv", x, net.quantized_weights((16, 16, 3, 3), 0), **pads)

    x = net.qdq(net("Relu", conv(net.qdq("x", 0.03, zero))), 0.02, zero)
    x = net.qdq(net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), 0.02, zero)
    y = net.q(net("Add", net.qdq(conv(x), 0.0523, np.int8(3)), x), 0.0617, np.int8(-9))
    model, x = net.model([1, 16, 64, 64], y), normal(1, 16, 64, 64)
    session = backend.session(model)
    assert_within_a_step(session, model, x)
    explanation = session.explain({"x": x})
    kinds = [kernel["kind"] for kernel in explanation["kernels"]]
    assert [kind for kind in kinds if kind != "pointwise"] == ["conv", "pool", "conv"]
    if backend.name == "cpu":
        assert max(it["bytes"] for it in explanation["segments"][0]["temporaries"]) < 2 * x.size


@pytest.mark.parametrize(
    "move",
    [
        lambda net, x: net("MaxPool", x, kernel_shape=[3], pads=[1, 1]),
        lambda net, x: net("Transpose", x, perm=[0, 2, 1]),
        lambda net, x: net("Concat", x, net("Neg", "x"), axis=1),
    ],
)
@pytest.mark.parametrize("scale", [0.05, 0.0501, -0.05])
def test_quantising_again_after_a_move_changes_no_bit(backend, move, scale):
    net = Net()
    y = net.q(move(net, net.qdq("x", 0.05, np.uint8(90))), scale, np.uint8(90))
    model, feed = net.model([2, 5, 301], y), {"x": 3 * normal(2, 5, 301)}
    expected = backend.session(model, level="none").run(None, feed)
    assert_same(backend.session(model).run(None, feed), expected)


def test_sibling_products_and_a_table_stay_in_bytes(backend):
    net = Net()
    rows = net("Cast", net("Abs", "x"), to=7)
    table = net.quantized_weights((3000, 256), 0, per_channel=False)
    x = net.qdq(net("Gather", table, rows), 1e-3, np.int8(0))
    parts = [net("MatMul", x, net.quantized_weights((256, 64), 1)) for _ in range(3)]
    y = net("Concat", *(net("Transpose", part) for part in parts), axis=0)
    model, x = net.model(["n"], net.q(y, 1e-3, np.int8(0))), 600 * normal(70)
    session = backend.session(model)
    assert_within_a_step(session, model, x)
    assert reasons(session, x) == ["in 8 bits"] * 3
    assert session.explain({"x": x})["segments"][0]["weight_bytes"] < 3000 * 256 * 1.3


def attention(zero, weights_zero):
    """Two heads of 32, with Q and DQ on each operand of each product, as quantisers put them."""
    net = Net()
    x = net.qdq("x", 0.03, zero)

    def heads(order, factor):
        y = net("Add", net("MatMul", x, net.quantized_weights((64, 64), 1)), normal(64))
        y = net("Transpose", net("Reshape", y, np.array([0, 0, 2, 32])), perm=order)
        return net.qdq(net("Mul", y, np.float32(factor)), 0.037 * factor, zero)

    q, k, v = heads([0, 2, 1, 3], 0.42), heads([0, 2, 3, 1], 0.43), heads([0, 2, 1, 3], 1)
    weights = net.qdq(net("Softmax", net("MatMul", q, k)), 0.0021, weights_zero)
    return net.model(["n", "t", 64], net("MatMul", weights, v))


@pytest.mark.parametrize(
    "zeros",
    [(np.int8(0), np.int8(0)), (np.int8(-9), np.int8(-128)), (np.uint8(128), np.uint8(0))],
    ids=repr,
)
def test_attention_rounds_its_weights_as_the_model_does(backend, zeros):
    model = attention(*zeros)
    ours, theirs = backend.session(model, use_tf32=True), OnnxRuntime.session(model)
    for n, t in [(2, 1), (1, 40), (3, 128), (20, 333)]:
        feed = {"x": normal(n, t, 64)}
        (actual,), (expected,) = ours.run(None, feed), theirs.run(None, feed)
        # Weights that were not rounded would be off by several times as much.
        assert np.linalg.norm(actual - expected) < 2e-3 * np.linalg.norm(expected)
    kinds = [kernel["kind"] for kernel in ours.explain(feed)["kernels"]]
    if backend.name == "cuda" and zeros[0] == 0:
        assert kinds[:3] == ["pointwise", "matmul", "attention"]


def test_fp16_keeps_a_quantised_residual_stream_close(backend):
    net, x = Net(), "x"
    for _ in range(3):
        y = net("MatMul", net.qdq(x, 0.03, np.int8(-5)), net.quantized_weights((128, 128), 1))
        x = net("LayerNormalization", net("Add", y, x), np.ones(128, np.float32))
    model, feed = net.model(["n", 128], x), {"x": normal(300, 128)}
    (narrow,), (wide,) = (
        backend.session(model, precision=it).run(None, feed) for it in ("fp16", "fp32")
    )
    # Below the noise of one quantisation, which is 0.03 / sqrt(12).
    assert 0 < np.sqrt(np.mean((narrow - wide) ** 2)) < 0.006


@pytest.mark.parametrize("scale", [0, np.inf, np.nan, 1e-42, 3e38])
def test_an_extreme_scale_gives_what_the_definition_does(backend, scale):
    net = Net()
    x = net("DequantizeLinear", net.q("x", 0.1, np.int8(0)), np.float32(scale))
    model = net.model([4, 16], net("MatMul", x, net.quantized_weights((16, 8), 1)))
    feed = {"x": normal(4, 16)}
    with np.errstate(all="ignore"):
        expected = reference.ReferenceEvaluator(model).run(None, feed)
    assert_same(backend.session(model).run(None, feed), expected, 1e-5, 1e-37)


def test_explain_says_why_a_product_is_not_in_8_bits(backend):
    def reason(build):
        net = Net()
        session = backend.session(net.model([4, 16], build(net)))
        return reasons(session, normal(4, 16))[0]

    def product(activation, axis):
        return lambda net: net("MatMul", activation(net), net.quantized_weights((16, 8), axis))

    assert "only one operand" in reason(product(lambda net: "x", 1))
    assert "not both int8" in reason(product(lambda net: net.qdq("x", 0.1, np.int16(0)), 1))
    assert "varies within a sum" in reason(product(lambda net: net.qdq("x", 0.1, np.int8(0)), 0))


@pytest.mark.parametrize("form", ["onnx", "trt"])
def test_fp8(backend, form):
    net = Net()

    def qdq(x, scale):
        if form == "onnx":
            return net.qdq(x, scale, np.array(0, E4M3))
        codes = net("TRT_FP8QuantizeLinear", x, np.float32(scale), domain="trt")
        return net("TRT_FP8DequantizeLinear", codes, np.float32(scale), domain="trt")

    def rounded(array, scale):
        return np.clip(array / np.float32(scale), -448, 448).astype(E4M3).astype(float) * scale

    w = normal(320, 96) / 16
    y = net("MatMul", qdq("x", 0.005), qdq(w, 0.001))
    session = backend.session(net.model(["n", 320], y, qdq(y, 0.005)), use_tf32=True)
    for rows in (1, 77, 20000):
        x = normal(rows, 320)
        product, again = session.run(None, {"x": x})
        assert_same(product, np.float32(rounded(x, 0.005) @ rounded(w, 0.001)), 0, 5e-3)
        # A product with the reciprocal may differ in the last bit, which decides a tie.
        nearest = [rounded(product * np.float32(1 + e), 0.005) for e in (-3e-7, 3e-7)]
        assert np.isclose(again, nearest, 1e-6, 0).any(0).all()


def test_a_dynamic_range_of_long_rows(backend):
    nodes = [helper.make_node("DynamicQuantizeLinear", ["x"], ["y", "scale", "zero"])]
    model = make_model(nodes, {"x": (np.float32, ["n", "m", 384])}, ["y", "scale", "zero"])
    ours, theirs = backend.session(model), OnnxRuntime.session(model)
    for sizes in [(1, 1), (7, 300)]:
        feed = {"x": normal(*sizes, 384)}
        assert_same(ours.run(None, feed), theirs.run(None, feed))


@pytest.mark.parametrize("producer", ["Sin", "MatMul", "Softmax"])
@pytest.mark.parametrize("shift", [0, 1000, -1000])
def test_a_dynamic_range_comes_from_the_step_that_makes_the_values(backend, producer, shift):
    nodes = [
        helper.make_node(producer, ["x", "w"] if producer == "MatMul" else ["x"], ["made"]),
        helper.make_node("Add", ["made", "shift"], ["moved"]),
        helper.make_node("DynamicQuantizeLinear", ["moved"], ["y", "scale", "zero"]),
    ]
    stored = {"w": np.round(normal(384, 384)), "shift": np.float32(shift)}
    model = make_model(nodes, {"x": (np.float32, ["n", 384])}, ["y", "scale", "zero"], stored)
    ours, theirs = backend.session(model, use_tf32=True), OnnxRuntime.session(model)
    # A range must not outlast its request.
    for rows, size in [(3001, 8), (1, 1), (70, 2), (70, 1), (70, 1)]:
        feed = {"x": np.round(size * normal(rows, 384))}
        (y, scale, zero), expected = ours.run(None, feed), theirs.run(None, feed)
        np.testing.assert_allclose(scale, expected[1], rtol=1e-6)
        np.testing.assert_allclose(y, expected[0].astype(int), atol=1, rtol=0)
        assert zero == expected[2]


@pytest.mark.parametrize("per_column", [False, True])
def test_dynamic_projections_of_one_input_are_one_product(backend, per_column):
    nodes, stored = [helper.make_node("DynamicQuantizeLinear", ["x"], ["codes", "s", "z"])], {}
    for index, name in enumerate("qkv", 1):
        nodes += [
            helper.make_node("Mul", ["s", f"{name}_step"], [f"{name}_scale"]),
            helper.make_node("MatMulInteger", ["codes", f"{name}_w", "z"], [f"{name}_sums"]),
            helper.make_node("Cast", [f"{name}_sums"], [f"{name}_real"], to=1),
            helper.make_node("Mul", [f"{name}_real", f"{name}_scale"], [f"{name}_scaled"]),
            helper.make_node("Add", [f"{name}_bias", f"{name}_scaled"], [name]),
        ]
        stored[f"{name}_w"] = np.roll(np.int8(15 * normal(96, 64)), index, 0)
        stored[f"{name}_step"] = np.float32(index / 8 * (1 + np.arange(64) if per_column else 1))
        stored[f"{name}_bias"] = index * normal(64)
    nodes.append(helper.make_node("Concat", list("vkq"), ["y"], axis=0))
    model = make_model(nodes, {"x": (np.float32, ["n", 96])}, ["y"], stored)
    ours, feed = backend.session(model), {"x": normal(37, 96)}
    assert_same(ours.run(None, feed), OnnxRuntime.session(model).run(None, feed), 1e-5, 1e-3)
    assert [kernel["kind"] for kernel in ours.explain(feed)["kernels"]].count("matmul") == 1
