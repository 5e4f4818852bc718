"""Masks that attention computes for itself, and masks that let it skip keys."""

import numpy as np
import pytest
from onnx.helper import make_node

from kernel_checks import check, every_arithmetic, feeds_for, model_of, sixteenths

HEADS, SIZE = 3, 64
QKV = {name: ["b", HEADS, "t", SIZE] for name in "qkv"}
LOWEST = np.finfo(np.float32).min


def attending(*nodes):
    """The nodes make "mask"."""
    return [*nodes, make_node("Attention", ["q", "k", "v", "mask"], ["y"])]


def by_row_and_column():
    """As in Segment Anything: a term for a key's row in the image, and one for its column."""
    nodes = attending(
        make_node("Add", ["down", "across"], ["bias"]),
        make_node("Reshape", ["bias", "shape"], ["mask"]),
    )
    inputs = {name: ["b", HEADS, 135, SIZE] for name in "qkv"}
    inputs |= {"down": ["b", HEADS, 135, 9, 1], "across": ["b", HEADS, 135, 1, 15]}
    return nodes, inputs, {"shape": np.array([0, 0, 0, 135])}


def by_distance():
    """As in DeBERTa: each query has a term for each distance."""
    buckets = np.clip(np.subtract.outer(range(135), range(135)), -8, 7) + 8
    nodes = attending(
        make_node("Shape", ["q"], ["outer"], end=3),
        make_node("Concat", ["outer", "keys"], ["shape"], axis=0),
        make_node("Expand", ["buckets", "shape"], ["at"]),
        make_node("GatherElements", ["terms", "at"], ["mask"], axis=3),
    )
    inputs = {name: ["b", HEADS, 135, SIZE] for name in "qkv"} | {"terms": ["b", HEADS, 135, 16]}
    return nodes, inputs, {"buckets": buckets, "keys": np.array([135])}


@every_arithmetic
@pytest.mark.parametrize("case", [by_row_and_column, by_distance])
def test_a_bias_gives_the_same_as_a_formula(backend, arithmetic, case):
    check(backend, arithmetic, *case(), [{"b": 1}, {"b": 40}], sixteenths, opset=23)


@pytest.mark.parametrize("case", [by_row_and_column, by_distance])
def test_a_bias_is_not_stored(cuda, case):
    nodes, inputs, weights = case()
    session = cuda.session(model_of(nodes, inputs, weights, 23), precision="fp16")
    session.run(None, feeds_for(inputs, {"b": 2}, sixteenths))
    assert session.counters()["kernel_launches"] == 2, "one casts the inputs"


def band(tokens):
    return abs(np.subtract.outer(range(tokens), range(tokens)))[None, None] <= 40


def padding(tokens):
    seen = np.arange(tokens)
    return np.stack([seen < 70, seen >= tokens - 201, seen >= 0])[:, None, None]


def band_with_blind_rows(tokens):
    """A row that hides every key weighs them all alike."""
    return band(tokens) & (np.arange(tokens) % 300 != 7)[:, None]


@pytest.mark.parametrize("arithmetic", ["tf32", "fp16"])
@pytest.mark.parametrize("visible", [band, padding, band_with_blind_rows])
def test_hidden_keys_may_be_skipped(backend, arithmetic, visible):
    nodes = [
        make_node("Transpose", ["k"], ["turned"], perm=[0, 1, 3, 2]),
        make_node("MatMul", ["q", "turned"], ["scores"]),
        make_node("Add", ["scores", "mask"], ["masked"]),
        make_node("Softmax", ["masked"], ["weights"]),
        make_node("MatMul", ["weights", "v"], ["y"]),
    ]
    dims = ["b", 1, 1, "t"] if visible is padding else [1, 1, "t", "t"]
    options = {"precision": "fp16"} if arithmetic == "fp16" else {"use_tf32": True}
    session = backend.session(model_of(nodes, QKV | {"mask": dims}), **options)
    for tokens in (250, 333, 1100, 250):
        q, k, v = (sixteenths([3, HEADS, tokens, SIZE], seed) / 2 for seed in range(3))
        mask = np.where(visible(tokens), 0, LOWEST).astype(np.float32)
        scores = q @ k.swapaxes(2, 3) + mask
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        (y,) = session.run(None, {"q": q, "k": k, "v": v, "mask": mask})
        np.testing.assert_allclose(y, weights @ v / weights.sum(-1, keepdims=True), atol=3e-3)
