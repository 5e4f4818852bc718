"""Weights that stay packed: MatMulNBits, blocked DequantizeLinear and GatherBlockQuantized."""

import ml_dtypes
import numpy as np
import onnx
import pytest

from peer import OnnxRuntime
from subito import errors
from text_models import floats, parse

#: One row, a few, several groups of them, and a prompt.
ROWS = (1, 3, 8, 13, 40, 150)
TYPES = {np.float32: "float", np.float16: "float16", ml_dtypes.bfloat16: "bfloat16"}
TOLERANCES = {np.float32: 2e-6, np.float16: 1e-3, ml_dtypes.bfloat16: 8e-3}


def pack(fields, bits):
    """Each row's fields in bytes, the first in the low bits."""
    per_byte = 8 // bits
    padded = np.pad(fields, [(0, 0), (0, -fields.shape[1] % per_byte)])
    grouped = padded.reshape(len(fields), -1, per_byte) << (bits * np.arange(per_byte))
    return grouped.sum(2).astype(np.uint8)


class Matrix:
    """Random weights in MatMulNBits's form, and the real numbers that they stand for."""

    def __init__(self, depth, columns, dtype, bits=4, block=32, zero_points=None, seed=0):
        rng, blocks = np.random.default_rng(seed), -(-depth // block)
        fields = rng.integers(0, 1 << bits, (columns, blocks * block))
        scales = (floats(columns, blocks, seed=seed) / depth**0.5 / 2 ** (bits - 2)).astype(dtype)
        zeros = np.full((columns, blocks), 1 << (bits - 1))
        self.inputs = [pack(fields, bits).reshape(columns, blocks, -1), scales]
        if zero_points == "packed":
            zeros = rng.integers(0, 1 << bits, zeros.shape)
            self.inputs.append(pack(zeros, bits))
        elif zero_points == "float":
            zeros = (zeros + floats(*zeros.shape)).astype(dtype)
            self.inputs.append(zeros)
        steps = fields - np.repeat(np.float64(zeros), block, 1)
        self.real = (steps * np.repeat(np.float64(scales), block, 1))[:, :depth].T
        self.attributes = f"K={depth}, N={columns}, bits={bits}, block_size={block}"

    def weights(self, name):
        return {f"{name}{i}": array for i, array in enumerate(self.inputs)}

    def times(self, x, name, more=""):
        inputs = ", ".join(self.weights(name))
        return f"com.microsoft.MatMulNBits<{self.attributes}{more}>({x}, {inputs})"


class FloatMatrix:
    def __init__(self, depth, columns, dtype, seed=0):
        self.array = (floats(depth, columns, seed=seed) / depth**0.5).astype(dtype)
        self.real = np.float64(self.array)

    def weights(self, name):
        return {name: self.array}

    def times(self, x, name):
        return f"MatMul({x}, {name})"


def assert_near(actual, expected, tolerance):
    """For each row, beside the length of a typical one: a short row's own may cancel."""
    assert actual.shape == expected.shape
    misses = np.linalg.norm(np.float64(actual) - expected, axis=-1)
    assert misses.max() <= tolerance * np.linalg.norm(expected) / misses.size**0.5


@pytest.mark.parametrize(
    ("depth", "columns", "dtype", "bits", "block", "zero_points"),
    [
        (896, 200, np.float16, 4, 32, None),
        (4096, 48, np.float16, 4, 128, "packed"),
        (96, 7, np.float16, 4, 32, "packed"),
        (40, 33, np.float16, 4, 16, "packed"),
        (512, 64, np.float16, 4, 64, "float"),
        (272, 50, np.float16, 8, 16, None),
        (1024, 32, np.float16, 8, 256, "packed"),
        (320, 40, np.float16, 2, 16, "packed"),
        (160, 17, np.float16, 2, 32, None),
        (256, 40, ml_dtypes.bfloat16, 4, 32, "packed"),
        (576, 100, np.float32, 4, 32, None),
        (200, 21, np.float32, 8, 64, "packed"),
        (128, 16, np.float32, 2, 128, "float"),
        (96, 10, np.float32, 4, 24, "packed"),
        (256, 17000, np.float16, 4, 32, None),
    ],
)
def test_every_format_at_every_height(backend, depth, columns, dtype, bits, block, zero_points):
    matrix = Matrix(depth, columns, dtype, bits, block, zero_points)
    real, product = TYPES[dtype], matrix.times("x", "w")
    graph = f"g ({real}[1, n, {depth}] x) => ({real}[] y) {{ y = {product} }}"
    session = backend.session(parse(graph, **matrix.weights("w")))
    for rows in ROWS:
        x = floats(1, rows, depth).astype(dtype)
        assert_near(session.run(None, {"x": x})[0], np.float64(x) @ matrix.real, TOLERANCES[dtype])


def test_weights_that_are_inputs(backend):
    matrix = Matrix(256, 24, np.float16, zero_points="packed")
    graph = f"""g (float16[n, 256] x, uint8[24, 8, 16] w0, float16[24, 8] w1, uint8[24, 4] w2)
        => (float16[] y) {{ y = {matrix.times("x", "w")} }}"""
    session = backend.session(parse(graph))
    for rows in ROWS:
        x = floats(rows, 256).astype(np.float16)
        y = session.run(None, {"x": x, **matrix.weights("w")})[0]
        assert_near(y, np.float64(x) @ matrix.real, 1e-3)


@pytest.mark.parametrize(
    ("depth", "bits", "block", "zero_points"),
    [(576, 4, 32, None), (96, 4, 32, "packed"), (256, 4, 128, "float"), (160, 8, 32, "packed")],
)
def test_activations_in_bytes_where_the_model_allows(cpu, depth, bits, block, zero_points):
    matrix = Matrix(depth, 70, np.float32, bits, block, zero_points)
    product = matrix.times("x", "w", ", accuracy_level=4")
    session = cpu.session(
        parse(f"g (float[n, {depth}] x) => (float[] y) {{ y = {product} }}", **matrix.weights("w"))
    )
    for rows in ROWS:
        # Each block's largest is 127 steps, so rounding to bytes changes nothing.
        steps = np.random.default_rng(rows).integers(-127, 128, (rows, depth // block, block))
        steps[:, :, 5] = 127
        x = np.float32(steps * 2.0 ** -(np.arange(depth // block) % 3)[:, None]).reshape(rows, -1)
        assert_near(session.run(None, {"x": x})[0], np.float64(x) @ matrix.real, 2e-6)
        x = floats(rows, depth)
        assert_near(session.run(None, {"x": x})[0], np.float64(x) @ matrix.real, 2e-2)
    x[0, 0] = np.nan
    assert np.isnan(session.run(None, {"x": x})[0][0]).all()


@pytest.mark.parametrize("make", [Matrix, FloatMatrix])
@pytest.mark.parametrize(
    ("width", "inner", "dtype", "norm"),
    [
        (896, 1000, np.float16, "RMSNormalization(s, gain)"),
        (4096, 288, np.float16, "RMSNormalization(s, gain)"),
        (320, 520, np.float32, "LayerNormalization(s, gain, gain)"),
    ],
)
def test_a_gated_layer_with_its_norm(backend, make, width, inner, dtype, norm):
    gate, up = (make(width, inner, dtype, seed=seed) for seed in (1, 2))
    down, gain = make(inner, width, dtype, seed=3), (1 + floats(width) / 4).astype(dtype)
    graph = f"""g ({TYPES[dtype]}[b, n, {width}] s) => ({TYPES[dtype]}[] y) {{
        x = {norm}
        g = {gate.times("x", "gate")}
        u = {up.times("x", "up")}
        sigmoid = Sigmoid(g)
        silu = Mul(g, sigmoid)
        h = Mul(silu, u)
        d = {down.times("h", "down")}
        y = Add(d, s)
    }}"""
    weights = gate.weights("gate") | up.weights("up") | down.weights("down")
    session = backend.session(parse(graph, opset=23, gain=gain, **weights))
    for rows in ROWS:
        s = floats(1, rows, width).astype(dtype)
        x = np.float64(s) - (np.float64(s).mean(-1, keepdims=True) if "Layer" in norm else 0)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain + ("Layer" in norm) * gain
        g = x @ gate.real
        expected = (g / (1 + np.exp(-g)) * (x @ up.real)) @ down.real + s
        first = session.run(None, {"s": s})[0]
        assert_near(first, expected, 2 * TOLERANCES[dtype])
    if backend.name == "cuda":
        before = session.counters()["kernel_launches"]
        session.run(None, {"s": s[:, :1]})
        assert session.counters()["kernel_launches"] - before <= 2 + (
            make is Matrix and inner % 32 > 0
        )


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("dtype", "has_zero_points"),
    [(ml_dtypes.int4, False), (ml_dtypes.uint4, True), (ml_dtypes.uint4, False), (np.int8, True)],
)
def test_blocked_dequantization_before_a_product_stays_packed(
    backend, axis, dtype, has_zero_points
):
    rng, limits = np.random.default_rng(0), ml_dtypes.iinfo(dtype)
    values, zeros = (rng.integers(limits.min, limits.max + 1, (n, 40)) for n in (128, 4))
    scales = floats(4, 40)
    real = (values - has_zero_points * np.repeat(zeros, 32, 0)) * np.repeat(
        np.float64(scales), 32, 0
    )
    weights = {"q": values.astype(dtype), "s": scales, "z": zeros.astype(dtype)}
    graph = f"""g (float[b, n, 128] x) => (float[] y) {{
        stored = DequantizeLinear<axis={axis}, block_size=32>(q, s{", z" * has_zero_points})
        w = {"Transpose" if axis else "Identity"}(stored)
        y = MatMul(x, w)
    }}"""
    session = backend.session(parse(graph, **{k: v.T if axis else v for k, v in weights.items()}))
    assert "quantized_matmul" in {kernel["kind"] for kernel in session.explain()["kernels"]}
    for rows in ROWS:
        x = floats(2, rows, 128)
        assert_near(session.run(None, {"x": x})[0], np.float64(x) @ real, 2e-6)


@pytest.mark.parametrize(
    ("dtype", "bits", "gather_axis", "quantize_axis"),
    [
        (np.uint8, 4, 0, 1),
        (np.uint8, 8, 0, 1),
        (np.uint8, 2, 0, 1),
        (ml_dtypes.int4, 4, 0, 1),
        (ml_dtypes.uint4, 4, 1, 1),
        (ml_dtypes.uint4, 4, 1, 0),
    ],
)
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_a_quantised_table(backend, dtype, bits, gather_axis, quantize_axis, has_zero_points):
    rng, blocks = np.random.default_rng(0), [(2, 48), (32, 3)][quantize_axis]

    def stored(shape):
        fields = rng.integers(0, 1 << bits, shape)
        return (
            pack(fields, bits)
            if dtype == np.uint8
            else (fields - 8 * (dtype == ml_dtypes.int4)).astype(dtype)
        )

    graph = f"""g (int64[b, n] i) => (float[] y) {{
        y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16,
            gather_axis={gather_axis}, quantize_axis={quantize_axis}>(
            t, i, s{", z" * has_zero_points})
    }}"""
    model = parse(graph, t=stored((32, 48)), s=floats(*blocks), z=stored(blocks))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    session, feeds = backend.session(model), {"i": np.array([[0, 31, -3], [17, 17, 4]])}
    expected = OnnxRuntime.session(onnx.shape_inference.infer_shapes(model)).run(None, feeds)[0]
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, rtol=1e-6, strict=True)
    with pytest.raises(errors.InvalidArgument, match="out of range"):
        session.run(None, {"i": np.array([[48]])})
