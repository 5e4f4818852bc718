"""A load compiles the whole model, so that a first request compiles nothing."""

import numpy as np
import pytest

from text_models import assert_runs, builds, floats, ints, parse

X = floats(9)
MODELS = {
    "after a count": (
        "(float[n] x) => (float[m] y) { z = Constant<value = float {0}>()  p = Greater(x, z)"
        "  kept = Compress(x, p)  y = Neg(kept) }",
        [({"x": X}, -X[X > 0])],
    ),
    "both branches": (
        "(float[n] x) => (float[n] y) { z = Constant<value = float {0}>()"
        "  s = ReduceSum<keepdims = 0>(x)  p = Greater(s, z)"
        "  r = If(p) <then_branch = a () => (t) { t = Neg(x) },"
        "             else_branch = b () => (e) { e = Abs(x) }>  y = Add(r, x) }",
        [({"x": abs(X)}, 0 * X), ({"x": -abs(X)}, 0 * X)],
    ),
    "a flag that is an input": (
        "(float[n] x, bool[1] p) => (float[n] y) {"
        "  y = If(p) <then_branch = a () => (t) { t = Neg(x) },"
        "             else_branch = b () => (e) { e = Abs(x) }> }",
        [({"x": X, "p": np.array([flag])}, -X if flag else abs(X)) for flag in (False, True)],
    ),
    "a loop and what follows": (
        "(float[n] x, int64 trips) => (float[n] y) { go = Constant<value = bool {1}>()"
        "  r = Loop(trips, go, x) <body = b (int64 i, bool c, float[n] s) => (bool d, float[n] t)"
        "    { d = Identity(c)  t = Add(s, x) }>  y = Neg(r) }",
        [({"x": X, "trips": ints(3)}, -4 * X)],
    ),
    "a mask over the past": (
        '(float[new] x, float[old] past, float["old + 1"] mask) => (float[m] y) {'
        "  all = Concat<axis = 0>(past, x)  y = Mul(all, mask) }",
        [({"x": X[7:], "past": X[:7], "mask": X}, X * X)],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_requests_build_nothing(backend, name):
    graph, requests = MODELS[name]
    session = backend.session(parse("g " + graph))
    loaded = session.counters()
    assert loaded["readbacks"] == loaded["kernel_launches"] == 0
    for feed, expected in requests:
        assert_runs(session, feed, expected)
    assert builds(session) == (loaded["programs_built"], loaded["variants_built"])
    assert session.counters()["kernels_compiled"] == loaded["kernels_compiled"]


def test_a_loop_without_an_end_loads(backend):
    graph = """g (float[n] x) => (float[n] y) { go = Constant<value = bool {1}>()
      y = Loop("", go, x) <body = b (int64 i, bool c, float[n] s) => (bool d, float[n] t)
        { d = Identity(c)  t = Neg(s) }> }"""
    assert builds(backend.session(parse(graph)))[0] > 0


def test_a_load_takes_no_memory_for_a_declared_size(backend):
    text = "g (float[4, 1099511627776] x) => (seq(float[]) y) { y = SplitToSequence<axis = 1>(x) }"
    assert backend.session(parse(text)).get_outputs()[0].type == "seq(tensor(float))"


def test_sizes_that_the_gpu_computes_share_one_wait(cuda):
    graph = """g (float[n] x) => (float[m] y) {
      low = ReduceMin(x)  high = ReduceMax(x)  a = Cast<to = 7>(low)  b = Cast<to = 7>(high)
      y = Slice(x, a, b) }"""
    session = cuda.session(parse(graph))
    x = np.float32([1, 2, 3, 2])
    assert_runs(session, {"x": x}, x[1:3])
    assert session.counters()["readbacks"] == 1
