"""Each weight is held once, for all variants, lists of outputs and sessions."""

import gc
import itertools
import sys

import numpy as np
import onnx
import pytest

from programs import run
from text_models import assert_runs, builds, floats, ints, parse

GRAPH = """g (float[n, 2048] x, int64[1] axis) => (float[] a, float[] b, float[] c) {
    scaled = Mul(v, half)
    p = MatMul(x, u)
    q = MatMul(p, scaled)
    a = ReduceSum(q, axis)
    b = Tanh(q)
    c = Neg(q)
}"""
WEIGHT_BYTES = 2 * 4 * 2048 * 2048


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    weights = {"u": floats(2048, 2048), "v": floats(2048, 2048, seed=1), "half": np.float32(0.5)}
    path = tmp_path_factory.mktemp("weights") / "model.onnx"
    onnx.save(parse(GRAPH, **weights), path)
    return path


def test_variants_and_lists_of_outputs_add_nothing_on_the_gpu(cuda, path):
    session, x = cuda.session(path), floats(2, 2048)
    session.run(None, {"x": x, "axis": ints([0])})
    before = session.counters()["device_bytes"]
    assert before > WEIGHT_BYTES
    for names, axis in itertools.product(itertools.permutations("abc"), (0, 1)):
        session.run(list(names), {"x": x, "axis": ints([axis])})
    assert session.counters()["device_bytes"] - before < WEIGHT_BYTES / 20


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_sessions_share_their_weights_on_the_cpu_and_the_last_frees_them(path):
    program = """
import itertools, sys, numpy as np, subito
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
def use():
    session = subito.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
    for names, axis in itertools.product(["abc", "cba", "a"], (0, 1)):
        session.run(list(names), {"x": np.ones((2, 2048), np.float32), "axis": np.array([axis])})
    return session
sizes, sessions = [resident()], []
for _ in range(4):
    sessions.append(use())
    sizes.append(resident())
sessions.clear()
print(*sizes, resident())
"""
    start, one, _, _, four, none = map(int, run(sys.executable, "-c", program, path).stdout.split())
    assert one - start < 1.5 * WEIGHT_BYTES
    assert (four - one) / 3 < WEIGHT_BYTES / 20
    assert four - none > 0.9 * WEIGHT_BYTES


def test_a_shared_weight_outlives_the_session_that_packed_it(backend, path):
    feeds = {"x": floats(2, 2048), "axis": ints([1])}
    first = backend.session(path)
    expected = first.run(None, feeds)
    second = backend.session(path)
    second.run(None, feeds)
    del first
    gc.collect()
    assert_runs(second, feeds, *expected)


def test_weights_that_differ_only_in_how_they_are_folded(backend):
    w, x = floats(100, 100), floats(3, 100)
    sessions = []
    for fold, expected in [
        ("Mul(w, two)", 2 * w),
        ("Mul(w, three)", 3 * w),
        ("Add(w, two)", w + 2),
        ("Sub(w, two)", w - 2),
        ("Sub(two, w)", 2 - w),
        ("Transpose(w)", w.T),
        ("Identity(w)", w),
    ]:
        graph = f"g (float[n, 100] x) => (float[] y) {{ v = {fold} y = MatMul(x, v) }}"
        sessions.append(backend.session(parse(graph, w=w, two=np.float32(2), three=np.float32(3))))
        np.testing.assert_allclose(sessions[-1].run(None, {"x": x})[0], x @ expected, atol=1e-4)


def test_scales_that_come_with_the_request_compile_once(backend):
    graph = """g (float[1, 1, h, w] x, float[4] scales) => (float[] y) {
        y = Resize<mode="nearest", coordinate_transformation_mode="asymmetric",
                   nearest_mode="floor">(x, , scales)
    }"""
    session, seen = backend.session(parse(graph)), set()
    for size in range(10, 30):
        x, scale = floats(1, 1, size, size), np.float32(23.5 / size)
        at = np.int64(np.arange(23, dtype=np.float32) / scale)
        assert_runs(
            session, {"x": x, "scales": np.float32([1, 1, scale, scale])}, x[:, :, at][..., at]
        )
        seen.add(builds(session))
    assert len(seen) == 1
    assert builds(session)[1] == 0
