"""The thread that tunes a recurring shape while requests go on."""

import gc
import re
import sys
import time

import numpy as np
import pytest
from onnx import helper

from models import make_model
from programs import SUBITO, run
from subito import OrtValue

SIZE = 128
MODULUS = 1021
PATIENCE_SECONDS = 240
# Past the point at which a shape is handed to the tuner.
RECURRING = 20

# Small whole numbers, which every kernel multiplies and sums exactly, in TF32 too.
X, *WEIGHTS = np.random.default_rng(0).integers(-1, 2, (4, SIZE, SIZE)).astype(np.float32)
SQUARE = (np.float32, [SIZE, SIZE])
MODEL = make_model(
    [
        helper.make_node("MatMul", ["x", "w0"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("MatMul", ["b", "w1"], ["c"]),
        helper.make_node("Relu", ["c"], ["d"]),
        helper.make_node("MatMul", ["d", "w2"], ["y"]),
        helper.make_node("Transpose", ["state"], ["turned"]),
        helper.make_node("Add", ["turned", "y"], ["total"]),
        helper.make_node("Mod", ["total", "modulus"], ["next"], fmod=1),
    ],
    {"x": SQUARE, "state": SQUARE},
    {"y": SQUARE, "next": SQUARE},
    {f"w{i}": w for i, w in enumerate(WEIGHTS)} | {"modulus": np.float32(MODULUS)},
)
Y = np.maximum(np.maximum(X @ WEIGHTS[0], 0) @ WEIGHTS[1], 0) @ WEIGHTS[2]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty kernel cache, so that the tuner has all its work to do."""
    monkeypatch.setenv("SUBITO_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def rounds_until_tuned(session):
    """Counts on until the session has tuned a shape, and some way past that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    count = 0
    while session.counters()["shapes_tuned"] == 0:
        assert session.counters()["tuning_failures"] == 0
        assert time.monotonic() < deadline, "no shape was tuned"
        yield (count := count + 1)
    yield from range(count + 1, count + RECURRING)
    assert (session.counters()["shapes_tuned"], session.counters()["tuning_failures"]) == (1, 0)


def check_request(session, shift=0):
    y, following = session.run(None, {"x": np.roll(X, shift, 0), "state": X})
    np.testing.assert_array_equal(y, np.roll(Y, shift, 0))
    np.testing.assert_array_equal(following, np.fmod(X.T + y, MODULUS))


def test_answers_are_right_before_during_and_after(cuda, cache):
    session = cuda.session(MODEL, use_tf32=True)
    for count in rounds_until_tuned(session):
        check_request(session, count)


def test_state_bound_in_place_is_not_disturbed(cuda, cache):
    session = cuda.session(MODEL, use_tf32=True)
    expected = X
    state = OrtValue.ortvalue_from_numpy(X.copy(), "cuda")
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(X, "cuda"))
    binding.bind_ortvalue_input("state", state)
    binding.bind_ortvalue_output("next", state)
    for _ in rounds_until_tuned(session):
        session.run_with_iobinding(binding)
        expected = np.fmod(expected.T + Y, MODULUS)
        np.testing.assert_array_equal(state.numpy(), expected)


def test_a_deterministic_session_keeps_its_bits(cuda, cache):
    steady = cuda.session(MODEL, use_tf32=True, deterministic=True)
    tuning = cuda.session(MODEL, use_tf32=True)
    feed = {"x": np.random.default_rng(1).standard_normal(X.shape, np.float32), "state": X}
    first = steady.run(None, feed)[0].tobytes()
    for _ in rounds_until_tuned(tuning):
        tuning.run(None, feed)
        assert steady.run(None, feed)[0].tobytes() == first
    assert steady.counters()["shapes_tuned"] == 0


def test_a_second_session_finds_the_winners(cuda, cache):
    def entries():
        # An entry is written by rename, so one that is written again has another inode.
        return {(path, path.stat().st_ino) for path in cache.rglob("*") if path.is_file()}

    def written_by_tuning(model, feed):
        session = cuda.session(model, use_tf32=True)
        session.run(None, feed)
        before = entries()
        for _ in rounds_until_tuned(session):
            session.run(None, feed)
        return entries() - before

    # A pool has several candidates on every card. So small a product may have just one.
    image = {"x": X.reshape(1, 16, 32, 32)}
    pool = make_model(helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[3, 3]), image, ["y"])
    assert written_by_tuning(pool, image)
    assert not written_by_tuning(pool, image)
    written_by_tuning(MODEL, {"x": X, "state": X})
    assert not written_by_tuning(MODEL, {"x": X, "state": X})


def test_closing_a_session_in_mid_tune(cuda, cache):
    # Each session gets further than the last, from compiling candidates to timing them.
    for extra in (0, 30, 300, 1000):
        session = cuda.session(MODEL, use_tf32=True)
        for count in range(RECURRING + extra):
            check_request(session, count)
        assert session.counters()["tuning_failures"] == 0
        del session
        gc.collect()
    session = cuda.session(MODEL, use_tf32=True)
    for count in rounds_until_tuned(session):
        check_request(session, count)


EXITS_IN_MID_TUNE = """
import ctypes, sys
import numpy as np
import subito

session = subito.InferenceSession(sys.argv[1], providers=["CUDAExecutionProvider"])
feed = {it.name: np.ones(it.shape, np.float32) for it in session.get_inputs()}
for _ in range(int(sys.argv[2])):
    session.run(None, feed)
if sys.argv[3] == "open":
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))  # Python will not destroy it.
"""


@pytest.mark.parametrize("left", ["closed", "open"])
def test_exiting_in_mid_tune(cuda, cache, tmp_path, left):
    path = tmp_path / "model.onnx"
    path.write_bytes(MODEL.SerializeToString())
    done = run(sys.executable, "-c", EXITS_IN_MID_TUNE, path, RECURRING, left)
    assert done.stderr == ""


@pytest.mark.parametrize(("dilation", "groups"), [(1, ["2"]), (13, ["1", "1"])])
def test_steps_share_a_winner_only_if_they_share_all_code(mock_gpu, tmp_path, dilation, groups):
    """On Hopper, the weights stay in shared memory beside a narrow patch, and not a wide one."""
    nodes = [
        helper.make_node("Conv", ["a", "w"], ["y"], pads=[1, 1]),
        helper.make_node("Conv", ["b", "w"], ["z"], pads=[dilation] * 2, dilations=[dilation]),
    ]
    inputs = dict.fromkeys("ab", (np.float32, [1, 256, 20000]))
    model = make_model(nodes, inputs, ["y", "z"], {"w": np.ones((256, 256, 3), np.float32)})
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    hopper = mock_gpu | {"MOCK_MAJOR": "9", "SUBITO_DUMP": "tuning"}
    report = run(SUBITO, "tune", tmp_path / "m.onnx", **hopper).stderr
    assert re.findall(r"(\d) x gemm.*halo", report) == groups
