"""Positions, angles, coordinates and spectra keep their digits in every arithmetic."""

import numpy as np
import pytest

from peer import OnnxRuntime
from text_models import floats, parse

ROUNDING = {
    "tf32": {"use_tf32": True},
    "fp16": {"use_tf32": True, "precision": "fp16"},
    "bf16": {"use_tf32": True, "precision": "bf16"},
}
pytestmark = pytest.mark.parametrize("level", ["none", "all"])
every_rounding = pytest.mark.parametrize("rounding", ROUNDING)
FREQUENCIES = np.float32(1e4 ** -np.linspace(0, 1, 16))
POSITIONS = np.arange(8192)
TIME = np.arange(1024)
BASIS = np.float32(np.cos(np.outer(np.arange(24), TIME) * (2 * np.pi / 1024)))
LOUD_AND_QUIET = np.float32(0.9 * BASIS[3] + 1e-3 * BASIS.sum(0))

#: The graph, its weights, its input and the error allowed in each element.
CASES = {
    "rotary angles": (
        "g (int64[1, n] x) => (float[] y) { p = Cast<to = 1>(x)  a = MatMul(f, p)  y = Cos(a) }",
        {"f": FREQUENCIES[:, None]},
        POSITIONS[None],
        1e-3,
    ),
    "angles by Einsum, from a float input": (
        'g (float[n] x) => (float[] y) { a = Einsum<equation = "i,j->ij">(x, f)  y = Sin(a) }',
        {"f": FREQUENCIES},
        np.float32(POSITIONS),
        1e-3,
    ),
    "angles that leave the model": (
        "g (int64[n, 8] x) => (float[] y) { p = Cast<to = 1>(x)  y = MatMul(p, w) }",
        {"w": np.eye(8, dtype=np.float32)},
        POSITIONS.reshape(-1, 8),
        0,
    ),
    "Fourier features": (
        "g (float[n, 16] x) => (float[] y) { a = MatMul(x, w)  y = Sin(a) }",
        {"w": 100 * floats(16, 32)},
        floats(40, 16, seed=1),
        1e-3,
    ),
    "a phase by a convolution": (
        "g (float[1, 8, n] x) => (float[] y) { a = Conv(x, w)  y = Cos(a) }",
        {"w": 100 * floats(8, 8, 3)},
        floats(1, 8, 50, seed=1),
        1e-3,
    ),
    "coordinates": (
        "g (float[n, 3] x) => (float[] y) { y = MatMul(x, w) }",
        {"w": floats(3, 3)},
        3000 * floats(100, 3, seed=1),
        1e-2,
    ),
    "the expected position": (
        "g (float[n, 4096] x) => (float[] y) { p = Softmax(x)  y = MatMul(p, w) }",
        {"w": np.float32(POSITIONS[:4096, None])},
        30 * floats(20, 4096),
        1e-2,
    ),
    "a flat index": (
        "g (float[n, 8] x) => (int64[] y) { f = MatMul(x, w)  y = Cast<to = 7>(f) }",
        {"w": np.ones((8, 1), np.float32)},
        np.float32(POSITIONS[::-1].reshape(-1, 8)),
        0,
    ),
    "a log-mel spectrum": (
        """g (float[1, 1, n] x) => (float[] y) {
            s = Conv(x, basis)  p = Mul(s, s)  m = MatMul(mel, p)  y = Log(m) }""",
        {"basis": BASIS[:, None], "mel": np.eye(24, dtype=np.float32)},
        LOUD_AND_QUIET[None, None],
        1e-3,
    ),
    "the log of a spectrum that is given": (
        "g (float[n, 24] x) => (float[] y) { m = MatMul(x, mel)  y = Log(m) }",
        {"mel": abs(floats(24, 8))},
        np.exp(20 * floats(9, 1)) * abs(floats(9, 24)),
        1e-4,
    ),
}


@every_rounding
@pytest.mark.parametrize("case", CASES)
def test_what_needs_its_digits_keeps_them(backend, level, rounding, case):
    graph, weights, x, limit = CASES[case]
    model = parse(graph, **weights)
    (expected,) = OnnxRuntime.session(model).run(None, {"x": x})
    (actual,) = backend.session(model, level, **ROUNDING[rounding]).run(None, {"x": x})
    np.testing.assert_allclose(actual, expected, rtol=0, atol=limit)


@pytest.mark.parametrize(
    "growth",
    [
        "b = Mul(a, a)",
        "b = Pow(a, three)",
        "c = Div(a, forty)  b = Exp(c)",
        "b = Mul(a, large)",
        "c = Sigmoid(a)  d = Mul(c, tiny)  e = Add(d, tiny)  b = Div(a, e)",
        "c = Abs(a)  b = CumSum(c, zero)",
    ],
)
def test_a_value_without_a_bound_is_not_narrowed(backend, level, growth):
    numbers = {"three": 3, "forty": 40, "large": 32768, "tiny": 1e-3}
    model = parse(
        f"g (float[n, 16] x) => (float[] y) {{ a = MatMul(x, u)  {growth}  y = MatMul(b, v) }}",
        u=floats(16, 16),
        v=floats(16, 8),
        zero=0,
        **{name: np.float32(number) for name, number in numbers.items()},
    )
    feed = {"x": 50 * floats(900, 16, seed=1)}
    (expected,) = OnnxRuntime.session(model).run(None, feed)
    (actual,) = backend.session(model, level, **ROUNDING["fp16"]).run(None, feed)
    assert abs(expected).max() > 65504
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-2 * abs(expected).max())
