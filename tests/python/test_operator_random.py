"""The distributions of the random operators. Each bound is five standard errors or wider."""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper

from models import make_model
from one_node import Fixed, Node, assert_same, run

COUNT = 40_000
ERROR = 5 / math.sqrt(COUNT)
FLOATS = {TensorProto.FLOAT: np.float32, TensorProto.DOUBLE: float, TensorProto.FLOAT16: np.float16}


def assert_uniform(sample):
    """Kolmogorov and Smirnov's test, and no correlation between neighbours."""
    sample = sample.astype(float)
    assert np.abs(np.sort(sample, None) - np.linspace(0, 1, sample.size)).max() < ERROR / 2
    assert_uncorrelated(sample[1:], sample[:-1])
    assert_uncorrelated(sample[:, 1:], sample[:, :-1])


def assert_uncorrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < ERROR


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform(backend, dtype):
    y = run(backend, "RandomUniform", shape=[200, 200], dtype=dtype, seed=1.0)
    assert y.dtype == FLOATS[dtype]
    assert 0 <= y.min() <= y.max() < 1
    assert_uniform(y)
    scaled = run(backend, "RandomUniformLike", y, low=-2.0, high=6.0, seed=2.0)
    assert_uniform((scaled.astype(float) + 2) / 8)


@pytest.mark.parametrize("dtype", FLOATS)
def test_normal(backend, dtype):
    y = run(backend, "RandomNormal", shape=[200, 200], dtype=dtype, mean=3.0, scale=2.0, seed=1.0)
    assert y.dtype == FLOATS[dtype]
    assert_uniform((1 + np.vectorize(math.erf)((y.astype(float) - 3) / math.sqrt(8))) / 2)


def test_bernoulli(backend):
    chance = np.float32([0, 0.1, 0.5, 1])
    y = run(backend, "Bernoulli", np.tile(chance, (COUNT, 1)), dtype=TensorProto.BOOL, seed=1.0)
    np.testing.assert_allclose(y.mean(0), chance, atol=ERROR / 2)
    assert y[:, 3].all()
    assert not y[:, 0].any()


def test_multinomial(backend):
    logits = np.float32([[0, 1, -np.inf, 2], [500, 500, 499, 0]])
    y = run(backend, "Multinomial", logits, sample_size=COUNT, seed=1.0)
    assert (y.dtype, y.shape) == (np.int32, (2, COUNT))
    for row, drawn in zip(logits.astype(float), y, strict=True):
        chance = np.exp(row - np.logaddexp.reduce(row))
        np.testing.assert_allclose(np.bincount(drawn, minlength=4) / COUNT, chance, atol=ERROR / 2)
    assert 2 not in y[0]


def test_dropout_while_training(backend):
    x = np.full(COUNT, 3, np.float32)
    node = Node(backend, "Dropout", x, Fixed(np.float32(0.25)), True, outputs=2, seed=1)
    y, kept = node()
    assert abs(kept.mean() - 0.75) < ERROR / 2
    assert_same(y, np.float32(4) * kept, rtol=1e-6)
    assert_same(node(x, False), [x, np.ones(COUNT, bool)])


def test_runs_differ_and_a_seed_repeats_their_sequence(backend, cpu):
    def two_runs(where, **seed):
        node = Node(where, "RandomUniform", shape=[COUNT], **seed)
        return [node(), node()]

    first, second = two_runs(backend, seed=7.0)
    assert_uncorrelated(first, second)
    assert_same(two_runs(cpu, seed=7.0), [first, second])
    assert_uncorrelated(first, two_runs(backend, seed=8.0)[0])
    assert not np.array_equal(two_runs(backend)[0], two_runs(backend)[0])


def test_two_like_nodes_draw_different_numbers(backend):
    nodes = [helper.make_node("RandomNormal", [], [name], shape=[100]) for name in "ab"]
    a, b = backend.session(make_model(nodes, [], ["a", "b"])).run(None, {})
    assert (a != b).mean() > 0.9


@pytest.mark.parametrize(
    "op", ["RandomUniformLike", "RandomNormalLike", "Bernoulli", "Multinomial"]
)
def test_any_batch_size(backend, op):
    node = Node(backend, op, np.zeros((3, 1), np.float32))
    for size in [3, 0, 1, 8]:
        assert node(np.zeros((size, 1), np.float32)).shape == (size, 1)
