"""Every optimisation level gives NumPy's answer, over a sequence of shapes in one session."""

import os

import numpy as np
import onnxruntime
import pytest
from onnx.helper import make_node

from models import make_model
from random_graphs import RandomGraph

LEVELS = ["none", "basic", "extended", "all"]
SEEDS = range(int(os.environ.get("SUBITO_RANDOM_GRAPHS", "200")))
# Each graph costs the GPU several compilations.
GPU_SEEDS = 8


def check(session, graph, tolerance):
    for feed, expected in graph.requests():
        for actual, wanted in zip(session.run(None, feed), expected, strict=True):
            assert actual.shape == wanted.shape
            scale = max(1, np.abs(wanted).max())
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=tolerance * scale)


def graphs(backend):
    for seed in SEEDS if backend.name == "cpu" else SEEDS[:GPU_SEEDS]:
        yield seed, RandomGraph(seed, length=3 + seed % 14)


def test_the_expected_values_are_onnx_runtimes():
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for seed in SEEDS[:40]:
        graph = RandomGraph(seed, length=12)
        check(onnxruntime.InferenceSession(graph.model().SerializeToString(), options), graph, 1e-4)


@pytest.mark.parametrize(
    ("level", "precision", "tolerance"),
    [*[(level, "fp32", 1e-4) for level in LEVELS], ("none", "fp16", 3e-3), ("all", "fp16", 3e-3)],
)
def test_random_graphs(backend, subtests, level, precision, tolerance):
    for seed, graph in graphs(backend):
        with subtests.test(seed=seed):
            check(backend.session(graph.model(), level, precision, threads=1), graph, tolerance)


def spelled_out_norm(mean_axis=-1, variance_axis=-1, power=2.0, epsilon_inside=True, keep=1):
    """The nodes of a layer norm, or of something that looks like one, and its NumPy function."""
    tail = ["Add", "Sqrt"] if epsilon_inside else ["Sqrt", "Add"]
    nodes = [
        make_node("ReduceMean", ["x"], ["mean"], axes=[mean_axis], keepdims=keep),
        make_node("Sub", ["x", "mean"], ["centered"]),
        make_node("Pow", ["centered", "power"], ["powers"]),
        make_node("ReduceMean", ["powers"], ["t0"], axes=[variance_axis], keepdims=keep),
        *[
            make_node(op, [f"t{i}", "epsilon"][: 2 if op == "Add" else 1], [f"t{i + 1}"])
            for i, op in enumerate(tail)
        ],
        make_node("Div", ["centered", "t2"], ["y"]),
    ]
    constants = {"power": np.float32(power), "epsilon": np.float32(0.25)}

    def function(x):
        centered = x - x.mean(mean_axis, keepdims=bool(keep))
        spread = (centered**power).mean(variance_axis, keepdims=bool(keep))
        return centered / (np.sqrt(spread + 0.25) if epsilon_inside else np.sqrt(spread) + 0.25)

    return make_model(nodes, {"x": (np.float32, ["n", "n"])}, ["y"], constants, 13), function


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"mean_axis": 0},
        {"variance_axis": 0},
        {"power": 4.0},
        {"epsilon_inside": False},
        {"keep": 0},
    ],
    ids=str,
)
def test_what_looks_like_a_layer_norm(backend, level, change):
    model, function = spelled_out_norm(**change)
    session = backend.session(model, level)
    for size in (5, 8):
        x = np.random.default_rng(size).standard_normal((size, size), np.float32)
        np.testing.assert_allclose(session.run(None, {"x": x})[0], function(x), 1e-5, 1e-6)
