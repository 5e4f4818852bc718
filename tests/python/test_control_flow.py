"""If, Loop and Scan."""

import threading

import numpy as np
import pytest

import subito
from subito import errors
from text_models import assert_runs, builds, floats, ints, parse


def test_if_on_a_size_is_inlined(backend):
    session = backend.session(
        parse("""g (float[n] x) => (float[] y) <int64 limit = {4}> {
            n = Size(x)
            long = Greater(n, limit)
            chosen = If(long) <
                then_branch = a () => (float[] t) { t = Neg(x) },
                else_branch = b () => (float[] e) { e = Concat<axis = 0>(x, x) }>
            y = Exp(chosen)
        }""")
    )
    for n in [9, 2, 5, 4, 0]:
        x = floats(n)
        assert_runs(session, {"x": x}, np.exp(-x if n > 4 else np.tile(x, 2)))
    assert builds(session) == (1, 1)
    assert session.counters()["readbacks"] == 0


def test_if_on_data_with_branches_of_different_rank(backend):
    session = backend.session(
        parse("""g (float[n] x) => (float[] y, float[] z) <float zero = {0}> {
            total = ReduceSum<keepdims = 0>(x)
            positive = Greater(total, zero)
            doubled = Add(x, x)
            chosen, z = If(positive) <
                then_branch = a () => (float[] t, float[] u) { t = Neg(doubled) u = Identity(x) },
                else_branch = b () => (float[] total, float[] zero) {}>
            y = Abs(chosen)
        }""")
    )
    for n in [3, 4, 5]:
        x = abs(floats(n))
        assert_runs(session, {"x": x}, 2 * x, x)
        assert_runs(session, {"x": -x}, x.sum(), np.float32(0))


def test_the_branch_not_taken_may_not_fit_the_inputs(backend):
    session = backend.session(
        parse("""g (bool flag, float[n] x) => (float[] y) <int64[2] square = {2, 2}> {
            y = If(flag) <
                then_branch = a () => (float[] t) { ["fold"] t = Reshape(x, square) },
                else_branch = b () => (float[] e) { e = Neg(x) }>
        }""")
    )
    assert_runs(session, {"flag": np.array(False), "x": floats(3)}, -floats(3))
    with pytest.raises(errors.InvalidArgument, match='Reshape "fold": '):
        session.run(None, {"flag": np.array(True), "x": floats(3)})
    assert_runs(session, {"flag": np.array(True), "x": floats(4)}, floats(4).reshape(2, 2))


def test_a_data_dependent_size_inside_nested_inlined_branches(backend):
    session = backend.session(
        parse("""g (float[n] x, int64 mode) => (float[] y) <int64 one = {1}, float zero = {0}> {
            on = Greater(mode, one)
            n = Size(x)
            many = Greater(n, one)
            chosen = If(on) <
                then_branch = a () => (float[] t) {
                    t = If(many) <
                        then_branch = c () => (float[] kept) {
                            mask = Greater(x, zero)
                            kept = Compress(x, mask)
                        },
                        else_branch = d () => (float[] negated) { negated = Neg(x) }>
                },
                else_branch = b () => (float[] x) {}>
            y = Concat<axis = 0>(chosen, x)
        }""")
    )
    for n, mode in [(6, 2), (1, 2), (6, 0), (9, 5), (1, -3)]:
        x = floats(n, seed=n)
        chosen = x if mode <= 1 else x[x > 0] if n > 1 else -x
        assert_runs(session, {"x": x, "mode": ints(mode)}, np.concatenate([chosen, x]))


RECURRENCE = """g (int64 count, float[n, 2] x) => (float[] last, float[] all)
    <float[2, 2] w = {0.5, -1, 0.25, 0.75}> {
    turned = Transpose(w)
    last, all = Loop(count, , x) <body = step (int64 i, bool go, float[] h)
        => (bool go, float[] next, float[] next) {
        product = MatMul(h, turned)
        at = Cast<to = 1>(i)
        next = Add(product, at)
    }>
}"""


def test_loop_compiles_its_body_once(backend):
    session = backend.session(parse(RECURRENCE))
    turned = np.float32([[0.5, -1], [0.25, 0.75]]).T
    for count, n in [(3, 2), (1, 5), (6, 1), (0, 4), (-2, 3)]:
        states = [floats(n, 2)]
        for i in range(count):
            states.append(states[-1] @ turned + np.float32(i))
        feeds = {"count": ints(count), "x": states[0]}
        assert_runs(session, feeds, states[-1], np.stack(states)[1:])
    assert builds(session) == (1, 0)
    assert session.counters()["readbacks"] == 0


def test_loop_until_a_condition_on_data(backend):
    session = backend.session(
        parse("""g (bool start, float x) => (float y, int64 steps)
            <float limit = {100}, int64 zero = {0}, int64 one = {1}> {
            y, steps = Loop(, start, x, zero) <body = step (int64 i, bool go, float v, int64 k)
                => (bool more, float doubled, int64 counted) {
                doubled = Add(v, v)
                counted = Add(k, one)
                more = Less(doubled, limit)
            }>
        }""")
    )
    x = np.array(3, np.float32)
    assert_runs(session, {"start": np.array(True), "x": x}, np.float32(192), ints(6))
    assert_runs(session, {"start": np.array(False), "x": x}, x, ints(0))
    assert builds(session) == (1, 0)


def test_a_condition_on_the_counter_needs_no_readback(backend):
    session = backend.session(
        parse("""g (float[n] x) => (float[] rows) <bool yes = {1}, int64 one = {1}> {
            n = Size(x)
            rows = Loop(, yes) <body = step (int64 i, bool go) => (bool more, float row) {
                row = Gather(x, i)
                next = Add(i, one)
                more = Less(next, n)
            }>
        }""")
    )
    for n in [4, 1, 7]:
        assert_runs(session, {"x": floats(n)}, floats(n))
    assert builds(session)[1] == 0
    assert session.counters()["readbacks"] == 0


def test_state_that_grows_becomes_symbolic(backend):
    session = backend.session(
        parse("""g (int64 count, float[1, 2] x) => (float[] y) {
            y = Loop(count, , x) <body = step (int64 i, bool go, float[] rows)
                => (bool go, float[] more) { more = Concat<axis = 0>(rows, x) }>
        }""")
    )
    x = floats(1, 2)
    assert_runs(session, {"count": ints(50), "x": x}, x.repeat(51, 0))
    assert builds(session) == (1, 1)


def test_state_that_trades_places(backend):
    session = backend.session(
        parse("""g (int64 count, int64 a, int64 b) => (int64 c, int64 d) {
            c, d = Loop(count, , a, b) <body = step (int64 i, bool go, int64 p, int64 q)
                => (bool go, int64 q, int64 sum) { sum = Add(p, q) }>
        }""")
    )
    feeds = {"count": ints(90), "a": ints(0), "b": ints(1)}
    assert_runs(session, feeds, ints(2880067194370816120), ints(4660046610375530309))


def test_nested_loops_read_every_enclosing_scope(backend):
    session = backend.session(
        parse("""g (int64 count, float[n] x) => (float[] y) <int64 two = {2}> {
            scaled = Add(x, x)
            y = Loop(count, , x) <body = f (int64 i, bool go, float[] a) => (bool go, float[] b) {
                b = Loop(i, , a) <body = h (int64 j, bool on, float[] c) => (bool on, float[] d) {
                    sum = Add(i, j)
                    rest = Mod(sum, two)
                    odd = Cast<to = 9>(rest)
                    d = If(odd) <
                        then_branch = t () => (float[] e) { e = Add(c, scaled) },
                        else_branch = f () => (float[] h) { h = Neg(c) }>
                }>
            }>
        }""")
    )
    for count, n in [(5, 3), (4, 8)]:
        y = x = floats(n)
        for i in range(count):
            for j in range(i):
                y = y + 2 * x if (i + j) % 2 else -y
        assert_runs(session, {"count": ints(count), "x": x}, y)
    assert builds(session)[1] <= 1


def test_scan_outputs_that_change_shape_are_an_error(backend):
    session = backend.session(
        parse("""g (int64 count) => (int64[] y) <int64 zero = {0}, int64 one = {1}> {
            ["ranges"] y = Loop(count) <body = step (int64 i, bool go) => (bool go, int64[] r) {
                r = Range(zero, i, one)
            }>
        }""")
    )
    with pytest.raises(errors.InvalidArgument, match=r'Loop "ranges": .*\[0\] and \[1\]'):
        session.run(None, {"count": ints(2)})


def test_an_endless_loop_can_be_cancelled(backend):
    session = backend.session(parse(RECURRENCE))
    options = subito.RunOptions()
    timer = threading.Timer(0.05, lambda: setattr(options, "terminate", True))
    timer.start()
    with pytest.raises(errors.Error, match="cancelled"):
        session.run(None, {"count": ints(2**62), "x": floats(1, 2)}, options)
    timer.join()
    assert session.run(None, {"count": ints(2), "x": floats(1, 2)})[1].shape == (2, 1, 2)


@pytest.mark.parametrize(("input_axis", "output_axis"), [(0, 0), (1, -1), (-1, 1)])
@pytest.mark.parametrize(("backwards", "prepend"), [(0, 0), (1, 0), (1, 1)])
def test_scan_axes_and_directions(backend, input_axis, output_axis, backwards, prepend):
    session = backend.session(
        parse(f"""g (float[a, b] start, float[?, ?, ?] x) => (float[] last, float[] all) {{
            last, all = Scan(start, x) <num_scan_inputs = 1,
                scan_input_axes = [{input_axis}], scan_input_directions = [{backwards}],
                scan_output_axes = [{output_axis}], scan_output_directions = [{prepend}],
                body = step (float[] sum, float[] item) => (float[] next, float[] next) {{
                    next = Add(sum, item)
                }}>
        }}""")
    )
    for length in [4, 1, 0]:
        start, steps = floats(2, 3), floats(length, 2, 3, seed=1)
        sums = start + steps[:: -1 if backwards else 1].cumsum(0)
        x = np.moveaxis(steps, 0, input_axis).copy()
        stacked = np.moveaxis(sums[:: -1 if prepend else 1], 0, output_axis)
        assert_runs(session, {"start": start, "x": x}, start + steps.sum(0), stacked)


def test_scan_of_opset_8_with_lengths(backend):
    graph = """g (int64[b] lengths, float[b, 2] start, float[b, t, 2] x) => (float[] s, float[] y) {
        s, y = Scan(lengths, start, x) <num_scan_inputs = 1,
            body = step (float[] sum, float[] item) => (float[] next, float[] next) {
                next = Add(sum, item)
            }>
    }"""
    session = backend.session(parse(graph, opset=8))
    for lengths in [ints([3, 1, 0]), ints([])]:
        start, x = floats(len(lengths), 2), floats(len(lengths), 3, 2, seed=1)
        inside = (np.arange(3) < lengths[:, None])[..., None]
        sums = (start[:, None] + x.cumsum(1)) * inside
        feeds = {"lengths": lengths, "start": start, "x": x}
        assert_runs(session, feeds, start + (x * inside).sum(1), sums)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = Loop(n, , x) <body = b (int64 i) => (bool c) { c = Cast<to = 9>(i) }>", "1 inputs"),
        ("y = Loop(n, , x)", "body is missing"),
        ("y = Loop(x) <body = b (int64 i, bool c) => (bool c, int64 i) {}>", "one integer"),
        ("y = Scan(x) <num_scan_inputs = 2, body = b (float v) => (float v) {}>", "is 2"),
        (
            "y = If(x) <then_branch = a () => (float x) {}, else_branch = b () => (float x) {}>",
            "bool",
        ),
        ("y = If(x) <then_branch = a () => (float x) {}>", "else_branch is missing"),
    ],
)
def test_malformed_control_flow(backend, node, message):
    model = parse(f"g (int64 n, float[2] x) => (float[] y) {{ {node} }}")
    with pytest.raises(errors.Error, match=message):
        backend.session(model).run(None, {"n": ints(1), "x": floats(2)})
