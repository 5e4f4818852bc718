"""Pools against NumPy, written from the operators' text."""

import math

import numpy as np
import pytest

import subito
from one_node import Node, assert_same, ints, normal, run
from peer import variants


def axis_windows(size, taps, stride, dilation, before, after, auto_pad, ceil_mode, skips):
    """For each window: the positions of its taps that lie in the input or its pads."""
    reach = (taps - 1) * dilation + 1
    if auto_pad.startswith("SAME"):
        # As in ONNX Runtime, whose division truncates and whose padding ignores dilation.
        total = (math.ceil(size / stride) - 1) * stride + taps - size
        before = int((total + (auto_pad == "SAME_LOWER")) / 2) if skips or total > 0 else 0
        after = total - before
    count = (math.ceil if ceil_mode else math.floor)((size + before + after - reach) / stride) + 1
    starts = [start for start in np.arange(count) * stride - before if start < size]
    return [np.arange(start, min(start + reach, size + after), dilation) for start in starts]


def pool(fold, x, kernel_shape, auto_pad="NOTSET", ceil_mode=0, **attributes):
    """`fold` gets each window's [N, C, elements], and how many taps it has with the pads."""
    rank = x.ndim - 2
    pads = attributes.get("pads", [0] * 2 * rank)
    steps = [attributes.get(name, [1] * rank) for name in ("strides", "dilations")]
    axes = zip(x.shape[2:], kernel_shape, *steps, pads[:rank], pads[rank:], strict=True)
    windows = [
        axis_windows(*axis, auto_pad, ceil_mode, fold is not POOLS["max"][2]) for axis in axes
    ]
    y = np.zeros((*x.shape[:2], *map(len, windows)))
    for place in np.ndindex(y.shape[2:]):
        taps = [axis[i] for axis, i in zip(windows, place, strict=True)]
        inside = [t[(t >= 0) & (t < size)] for t, size in zip(taps, x.shape[2:], strict=True)]
        values = x[(..., *np.ix_(*inside))].astype(float)
        values = values.reshape(*x.shape[:2], math.prod(values.shape[2:]))
        y[(..., *place)] = fold(values, math.prod(map(len, taps)))
    return y.astype(x.dtype)


POOLS = {
    "max": ("MaxPool", {}, lambda v, _: v.max(-1)),
    "average": ("AveragePool", {}, lambda v, _: v.mean(-1)),
    "with_pads": ("AveragePool", {"count_include_pad": 1}, lambda v, taps: v.sum(-1) / taps),
    "lp": ("LpPool", {"p": 3}, lambda v, _: (abs(v) ** 3).sum(-1) ** (1 / 3)),
}


def check(backend, kind, inputs, tolerance=1e-5, **attributes):
    op, extra, fold = POOLS[kind]
    node = Node(backend, op, inputs[0], **attributes, **extra)
    counts = set()
    for x in inputs:
        assert_same(node(x), pool(fold, x, **attributes), tolerance, tolerance)
        counts.add(variants(node.session))
    assert len(counts) == 1


def random_pool(seed):
    rng = np.random.default_rng(seed)
    rank = [1, 2, 2, 3, 1, 2, 4][seed % 7]
    kernel = rng.integers(1, [0, 7, 5, 4, 3][rank], rank)
    dilations = rng.choice([1, 1, 2], rank)
    attributes = {
        "kernel_shape": kernel.tolist(),
        "strides": rng.integers(1, 4, rank).tolist(),
        "dilations": dilations.tolist(),
        "ceil_mode": int(rng.integers(2)),
        "auto_pad": str(rng.choice(["NOTSET"] * 4 + ["VALID", "SAME_UPPER", "SAME_LOWER"])),
    }
    if attributes["auto_pad"] == "NOTSET":
        attributes["pads"] = rng.integers(0, np.tile(kernel, 2)).tolist()
    channels, reach = int(rng.choice([1, 3, 8, 20])), (kernel - 1) * dilations + 1
    sizes = [reach + rng.integers(0, [0, 30, 8, 4, 3][rank], rank) for _ in range(4)]
    return [normal(n, channels, *s) for n, s in zip([1, 3, 0, 2], sizes, strict=True)], attributes


@pytest.mark.parametrize("seed", range(56))
def test_pools_with_random_attributes(backend, seed):
    inputs, attributes = random_pool(seed)
    check(backend, list(POOLS)[seed % 4], inputs, **attributes)


@pytest.mark.parametrize("kind", POOLS)
def test_ceil_mode_with_uneven_pads_at_every_length(backend, kind):
    inputs = [normal(1, 1, length) for length in range(4, 14)]
    check(backend, kind, inputs, kernel_shape=[7], pads=[0, 3], strides=[3], ceil_mode=1)


@pytest.mark.parametrize("seed", range(100, 108))
def test_max_pool_indices_name_the_first_maximum(backend, seed):
    inputs, attributes = random_pool(seed)
    storage_order = seed % 2
    node = Node(backend, "MaxPool", inputs[0], outputs=2, storage_order=storage_order, **attributes)
    for x in map(np.round, inputs):
        # Among equal values, the key prefers the earlier place.
        key = x.astype(float) * x.size - np.arange(x.size).reshape(x.shape)
        expected = -pool(POOLS["max"][2], key, **attributes).astype(np.int64) % max(x.size, 1)
        values = x.ravel()[expected]
        if storage_order:
            n, c, *place = np.unravel_index(expected.ravel(), np.maximum(x.shape, 1))
            sizes = np.maximum([*x.shape[:2], *x.shape[:1:-1]], 1)
            expected = np.ravel_multi_index([n, c, *place[::-1]], sizes).reshape(values.shape)
        assert_same(node(x), [values, expected])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float16, np.float64])
def test_max_pool_ignores_padding_in_every_type(backend, dtype):
    x = np.arange(-128, -68).reshape(1, 2, 5, 6).astype(dtype)
    check(backend, "max", [x], 0, kernel_shape=[2, 3], pads=[1, 2, 1, 2])


@pytest.mark.parametrize("kind", ["average", "with_pads", "lp"])
def test_float16_sums_do_not_overflow(backend, kind):
    x = np.full((1, 2, 6, 6), 9000, np.float16)
    check(backend, kind, [x], 1e-3, kernel_shape=[4, 4], pads=[1, 1, 1, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("op", "kind"),
    [("GlobalMaxPool", "max"), ("GlobalAveragePool", "average"), ("GlobalLpPool", "lp")],
)
def test_global_pools(backend, op, kind, dtype):
    _, extra, fold = POOLS[kind]
    node = Node(backend, op, normal(1, 1, 1, 1, dtype=dtype), **extra)
    for shape in [(2, 5, 30, 17), (0, 5, 2, 2), (1, 5, 1, 1)]:
        x = (normal(*shape) + 300).astype(dtype)
        assert_same(node(x), pool(fold, x, shape[2:]), 2e-3 if dtype == np.float16 else 1e-5)


@pytest.mark.parametrize("shape", [(2, 3, 4, 6), (2, 3, 5, 7), (0, 3, 4, 4)])
def test_max_unpool_puts_the_maxima_back(backend, shape):
    x, window = normal(*shape), {"kernel_shape": [2, 2], "strides": [2, 2]}
    values, indices = run(backend, "MaxPool", x, outputs=2, **window)
    expected = np.zeros_like(x)
    expected.flat[indices] = values
    output_shape = [ints(*shape)] if shape[2] % 2 else []
    assert_same(run(backend, "MaxUnpool", values, indices, *output_shape, **window), expected)


def test_max_unpool_refuses_an_index_outside_the_result(backend):
    with pytest.raises(subito.errors.Error, match="the node"):
        run(backend, "MaxUnpool", normal(1, 1, 2), np.array([[[0, 3]]]), kernel_shape=[2])
