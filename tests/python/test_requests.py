"""Which outputs a request gets, where they go, and what a bad request leaves behind."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import subito
from subito import errors
from text_models import assert_runs, assert_same, builds, floats, ints, parse

LOOKUP = """g (float[n, 2] x, int64[k] i) => (float[] rows, float[] negated) {
    ["lookup"] rows = Gather(x, i)
    negated = Neg(x)
}"""


def test_only_the_requested_outputs_are_computed(backend):
    session = backend.session(parse(LOOKUP))
    x = floats(3, 2)
    assert_same(session.run(["negated"], {"x": x, "i": ints([99])}), [-x])
    assert_same(session.run(["negated", "rows"], {"x": x, "i": ints([2])}), [-x, x[2:]])


@pytest.mark.parametrize(
    ("outputs", "feeds", "message"),
    [
        (None, {"x": floats(3, 2), "i": ints([3])}, 'Gather "lookup"'),
        (None, {"x": floats(3, 2), "i": ints([0]), "j": ints([0])}, 'no input.* "j".*"x"'),
        (None, {"x": floats(3, 5), "i": ints([0])}, r'"x" has shape \[3,5\].*\[n,2\]'),
        (None, {"x": floats(2), "i": ints([0])}, r'"x" has shape \[2\].*\[n,2\]'),
        (None, {"x": np.zeros((3, 2)), "i": ints([0])}, '"x" is float64.*expects float32'),
        (["row"], {"x": floats(3, 2), "i": ints([0])}, 'no output named "row".*"rows"'),
    ],
)
def test_the_session_works_after_a_bad_request(backend, outputs, feeds, message):
    session = backend.session(parse(LOOKUP))
    with pytest.raises(errors.InvalidArgument, match=message):
        session.run(outputs, feeds)
    x = floats(3, 2)
    assert_runs(session, {"x": x, "i": ints([-1, 0])}, x[[-1, 0]], -x)


def test_a_result_too_large_for_memory(backend):
    session = backend.session(parse("g (int64[1] n) => (float[] y) { y = ConstantOfShape(n) }"))
    with pytest.raises((errors.Error, MemoryError), match="memory"):
        session.run(None, {"n": ints([2**47])})
    assert_runs(session, {"n": ints([3])}, np.zeros(3, np.float32))


def test_outputs_share_no_memory(backend):
    session = backend.session(
        parse("""g (float[2] x) => (float[] x, float[] w, float[] y, float[] y, float[] z)
            <float[2] w = {1, 2}> { y = Add(x, w)  z = Identity(y) }""")
    )
    x, w = floats(2), np.float32([1, 2])
    for _ in range(2):
        outputs = session.run(None, {"x": x})
        for found, expected in zip(outputs, [floats(2), w, x + w, x + w, x + w], strict=True):
            assert_same(found, expected)
            found[:] = np.nan


def test_an_output_that_a_later_segment_reads(backend):
    session = backend.session(
        parse("""g (float[n] x) => (float[] y, float[] kept) {
            y = Relu(x)
            mask = Cast<to = 9>(y)
            kept = Compress(y, mask)
        }""")
    )
    x = floats(600)
    assert_runs(session, {"x": x}, np.maximum(x, 0), x[x > 0])


def test_state_bound_in_place(backend):
    session = backend.session(
        parse("""g (float[n, n] a, float[n, n] b) => (float[] next_a, float[] next_b) {
            next_a = Transpose(b)
            next_b = Identity(a)
        }""")
    )
    a, b = floats(70, 70), floats(70, 70, seed=1)
    binding = session.io_binding()
    state = [subito.OrtValue.ortvalue_from_numpy(x.copy(), backend.name) for x in (a, b)]
    for name, value in zip("ab", state, strict=True):
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(f"next_{name}", value)
    for _ in range(3):
        session.run_with_iobinding(binding)
        a, b = b.T, a
        assert_same([value.numpy() for value in state], [a, b])


def test_a_bound_output_of_the_wrong_shape(backend):
    session = backend.session(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"))
    binding = session.io_binding()
    binding.bind_cpu_input("x", floats(3))
    binding.bind_ortvalue_output("y", subito.OrtValue.ortvalue_from_numpy(floats(2), backend.name))
    with pytest.raises(errors.InvalidArgument, match=r'"y" is float32\[3\].*float32\[2\]'):
        session.run_with_iobinding(binding)


WITH_DEFAULTS = """g (float[4] x, float[k] w, int64[2] shape) => (float[] y)
    <float[1] w = {3}, int64[2] shape = {2, 2}> {
    squared = Mul(w, w)
    scaled = Mul(x, squared)
    y = Reshape(scaled, shape)
}"""


def test_initializers_that_a_request_overrides(backend):
    session = backend.session(parse(WITH_DEFAULTS))
    assert [given.name for given in session.get_inputs()] == ["x"]
    assert [given.name for given in session.get_overridable_initializers()] == ["w", "shape"]
    x = floats(4)
    for seed in range(2):
        w = floats(4, seed=seed)
        assert_runs(session, {"x": x}, (9 * x).reshape(2, 2))
        assert_runs(session, {"x": x, "w": w}, (w * w * x).reshape(2, 2))
        assert_runs(session, {"x": x, "shape": ints([4, 1])}, (9 * x).reshape(4, 1))
    assert builds(session) == (3, 0)


def test_a_default_that_only_an_override_makes_valid(backend):
    session = backend.session(parse(WITH_DEFAULTS.replace("{2, 2}", "{3, 3}")))
    assert_runs(session, {"x": floats(4), "shape": ints([1, 4])}, 9 * floats(1, 4))


def test_initializers_of_ir_version_3_are_constants(cpu):
    session = cpu.session(parse(WITH_DEFAULTS, opset=8, ir_version=3))
    assert [given.name for given in session.get_inputs()] == ["x"]
    assert session.get_overridable_initializers() == []


def test_threads_share_a_session_and_its_variants(backend):
    session = backend.session(
        parse("""g (float[a] x, float[b] y) => (float[] kept) <float zero = {0}> {
            sum = Add(x, y)
            mask = Greater(sum, zero)
            kept = Compress(sum, mask)
        }""")
    )

    def work(seed):
        for n in range(2 + seed, 200, 8):
            x, y = floats(n, seed=seed), floats(n if n % 3 else 1, seed=n)
            assert_runs(session, {"x": x, "y": y}, (x + y)[x + y > 0])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert builds(session) == (2, 1)
