"""What a session assumes about its requests, and what happens when a request breaks it."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from models import make_model
from subito import errors
from text_models import assert_runs, assert_same, builds, floats, ints, parse

FLATTEN_ROWS = """g (float[n, t, 4] x) => (float[] y)
    <int64[1] zero = {0}, int64[1] rest = {-1}, float[4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}> {
    product = MatMul(x, w)
    shape = Shape(product)
    rows = Gather(shape, zero)
    target = Concat<axis = 0>(rows, rest)
    flat = Reshape(product, target)
    y = Relu(flat)
}"""


def test_a_new_size_builds_and_allocates_nothing(backend):
    session = backend.session(parse(FLATTEN_ROWS))
    assert builds(session) == (1, 0), "the load compiles the model"
    weights = np.arange(1, 9, dtype=np.float32).reshape(4, 2)
    session.run(None, {"x": floats(9, 90, 4)})
    first = session.counters()
    for n, t in [(1, 1), (3, 7), (9, 2), (2, 64), (1, 77)]:
        x = floats(n, t, 4)
        assert_runs(session, {"x": x}, np.maximum(x @ weights, 0).reshape(n, -1))
    last = session.counters()
    for name in ["programs_built", "variants_built", "kernels_compiled", "library_plans"]:
        assert last[name] == first[name], name
    assert last["arena_growths"] == first["arena_growths"]
    assert last["allocations"] == first["allocations"]
    assert last["readbacks"] == 0


def test_one_name_on_axes_of_unequal_size(backend):
    session = backend.session(
        parse("g (float[n, 2] a, float[n, 2] b) => (float[] y) { y = Concat<axis = 0>(a, b) }")
    )
    for rows_a, rows_b in [(3, 3), (2, 5), (4, 4), (6, 1), (0, 2), (1, 1)]:
        a, b = floats(rows_a, 2), floats(rows_b, 2, seed=1)
        assert_runs(session, {"a": a, "b": b}, np.concatenate([a, b]))
    assert builds(session) == (1, 1)


def test_one_name_twice_in_an_input_costs_no_variant(backend):
    session = backend.session(parse("g (float[n, n] x) => (float[] y) { y = Transpose(x) }"))
    for shape in [(3, 3), (2, 5)]:
        assert_runs(session, {"x": floats(*shape)}, floats(*shape).T)
    assert builds(session) == (1, 0)


@pytest.mark.parametrize("names", [("n, m", "n, m"), ("a, b", "c, d"), ("?, ?", "?, ?")])
def test_symbolic_axes_that_turn_out_to_broadcast(backend, names):
    session = backend.session(
        parse("g (float[{}] a, float[{}] b) => (float[] y) {{ y = Sub(a, b) }}".format(*names))
    )
    shapes = [(3, 4), (1, 4), (3, 1), (1, 1)]
    for _ in range(2):
        for shape_a in shapes:
            for shape_b in shapes:
                a, b = floats(*shape_a), floats(*shape_b, seed=1)
                assert_runs(session, {"a": a, "b": b}, a - b)
        with pytest.raises(errors.InvalidArgument, match=r"Sub.*\[3,4\] and \[2,4\]"):
            session.run(None, {"a": floats(3, 4), "b": floats(2, 4)})
    assert builds(session)[1] <= 8, "each axis is equal, or 1 on either side"


def test_undeclared_rank_and_dtype(backend):
    session = backend.session(make_model(helper.make_node("Neg", ["x"], ["y"]), ["x"], ["y"]))
    for x in [floats(), floats(3), floats(2, 3), floats(5), ints([1, 2]), floats(4, 1)]:
        assert_runs(session, {"x": x}, -x)
    assert builds(session) == (1, 3)


def test_stale_declarations_of_values_and_outputs_are_ignored(backend):
    model = parse("g (float[n] x) => (float[7, 7] y) <float[1] t> { t = Abs(x)  y = Neg(t) }")
    assert_runs(backend.session(model), {"x": floats(3)}, -abs(floats(3)))


def test_axes_given_at_run_time(backend):
    session = backend.session(
        parse("g (float[a, b, c] x, int64[k] axes) => (float[] y) { y = ReduceSum(x, axes) }")
    )
    for size in [2, 5]:
        for axes in [(0,), (-1,), (0, 2), (1,)]:
            x = floats(size, 3, 4)
            assert_runs(session, {"x": x, "axes": ints(axes)}, x.sum(axes, keepdims=True))
    assert builds(session) == (1, 3)


def test_positions_given_at_run_time_are_symbols(backend):
    model = parse("g (float[n] x, int64[1] a, int64[1] b) => (float[] y) { y = Slice(x, a, b) }")
    session = backend.session(model)
    x = floats(20)
    for start, end in [(2, 9), (0, 20), (5, 6), (7, 12)]:
        assert_runs(session, {"x": x, "a": ints([start]), "b": ints([end])}, x[start:end])
    assert builds(session) == (1, 0)
    for start, end in [(-3, 2**63 - 1), (-5, -1), (9, 2), (-(2**63), 4), (3, 2**50), (2, 9)]:
        assert_runs(session, {"x": x, "a": ints([start]), "b": ints([end])}, x[start:end])


def test_scales_given_at_run_time_are_read_on_every_request(backend):
    model = parse("g (float[1, 1, n] x, float[3] s) => (float[] y) { y = Resize(x, , s) }")
    session = backend.session(model)
    scales = np.ones(3, np.float32)
    for scale in [2, 3, 2]:
        scales[2] = scale
        x = floats(1, 1, 4)
        assert_runs(session, {"x": x, "s": scales}, x.repeat(scale, 2))


def test_more_variants_than_a_session_keeps(backend):
    graph = "g (float[2, 2, 2, 2, 2, 2, 2] x, int64[2] a) => (float[] y) { y = ReduceSum(x, a) }"
    session = backend.session(parse(graph), level="none")
    x, pairs = floats(*[2] * 7), list(itertools.permutations(range(7), 2))
    for axes in [*pairs[:35], pairs[0]]:
        assert_runs(session, {"x": x, "a": np.array(axes)}, x.sum(axes, keepdims=True))
    assert builds(session) == (1, 35)


@pytest.mark.parametrize(
    ("op", "number", "rounding", "segments"),
    [
        ("Mul", 0.5, "Floor", 1),
        ("Mul", 1.5, "Ceil", 1),
        ("Div", 3.0, "Ceil", 1),
        ("Div", 7.0, "Identity", 1),
        ("Mul", 0.7, "Floor", 2),
        ("Pow", 0.5, "Round", 2),
    ],
)
def test_float_arithmetic_on_sizes(backend, op, number, rounding, segments):
    """It stays symbolic where that is exact, and is otherwise computed. Neither recompiles."""
    session = backend.session(
        parse(f"""g (float[n] x) => (float[] y) <float c = {{{number}}}> {{
            size = Shape(x)
            real = Cast<to = 1>(size)
            scaled = {op}(real, c)
            rounded = {rounding}(scaled)
            shape = Cast<to = 7>(rounded)
            y = ConstantOfShape(shape)
        }}""")
    )
    apply = {"Mul": np.multiply, "Div": np.divide, "Pow": np.power}[op]
    to_whole = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Identity": np.trunc}
    for n in [10, 1, 20, 21, 30, 333]:
        size = int(to_whole[rounding](apply(np.float32(n), np.float32(number))))
        assert_runs(session, {"x": floats(n)}, np.zeros(size, np.float32))
    assert builds(session) == (segments, 0)


def test_a_size_that_float32_rounds(backend):
    session = backend.session(
        parse("""g (float[0, n] x) => (int64[] y) {
            size = Shape(x)
            real = Cast<to = 1>(size)
            y = Cast<to = 7>(real)
        }""")
    )
    for n in [5, 2**24 + 1, 6]:
        assert_runs(session, {"x": np.empty((0, n), np.float32)}, ints([0, np.float32(n)]))


INTEGER_OPS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Min": np.minimum,
    "Max": np.maximum,
    "Mod": np.mod,
    "Div": lambda a, b: (a - np.fmod(a, b)) // b,
    "Less": np.less,
    "Equal": np.equal,
    "GreaterOrEqual": np.greater_equal,
}


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    steps=st.lists(
        st.tuples(st.sampled_from(sorted(INTEGER_OPS)), st.sampled_from([-7, -1, 2, 5, None])),
        min_size=1,
        max_size=5,
    ),
    dtype=st.sampled_from([np.int64, np.int32, np.int8]),
    as_size=st.booleans(),
)
def test_integer_arithmetic_on_sizes(backend, steps, dtype, as_size):
    """Each step combines the value so far with a constant, or with the input's shape reversed."""
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    lines = [f"s = Shape(x) v0 = Cast<to = {to}>(s) flipped = Gather(v0, order)"]
    for index, (op, number) in enumerate(steps):
        lines.append(f"k{index} = Constant<value_int = {number or 0}>()")
        lines.append(f"c{index} = CastLike(k{index}, v0)")
        lines.append(f"r{index} = {op}(v{index}, {f'c{index}' if number else 'flipped'})")
        lines.append(f"v{index + 1} = CastLike(r{index}, v0)")
    lines.append(f"last = Cast<to = 7>(v{len(steps)})")
    lines.append(
        "bounded = Mod(last, limit) zeros = ConstantOfShape(bounded) y = Shape(zeros)"
        if as_size
        else "y = Identity(last)"
    )
    constants = "<int64[2] order = {1, 0}, int64 limit = {50}>"
    body = "\n".join(lines)
    session = backend.session(parse(f"g (bool[a, b] x) => (int64[2] y) {constants} {{{body}}}"))
    for shape in [(3, 9), (5, 5), (1, 2), (130, 7), (12, 1)]:
        value = start = ints(shape).astype(dtype)
        for op, number in steps:
            value = INTEGER_OPS[op](value, dtype(number) if number else start[::-1]).astype(dtype)
        value = value.astype(np.int64)
        assert_runs(session, {"x": np.zeros(shape, bool)}, value % 50 if as_size else value)


def test_shapes_as_outputs_launch_nothing(backend):
    session = backend.session(
        parse("g (float[a, b] x) => (int64[2] s, int64 n) { s = Shape(x)  n = Size(x) }")
    )
    assert_runs(session, {"x": floats(3, 5)}, ints([3, 5]), ints(15))
    assert session.counters()["kernel_launches"] == 0


def test_a_size_that_depends_on_data(backend):
    session = backend.session(
        parse("""g (float[n, 2] x, int64[n] durations) => (float[] y, int64[] where)
            <int64[1] two = {2}, float half = {0.5}> {
            total = ReduceSum(durations)
            shape = Concat<axis = 0>(total, two)
            mean = ReduceMean(x)
            y = Expand(mean, shape)
            large = Greater(x, half)
            where = NonZero(large)
        }""")
    )
    rng = np.random.default_rng(0)
    for n in [6, 3, 11, 40]:
        x, durations = floats(n, 2, seed=n), rng.integers(1, 5, n)
        y = np.full((durations.sum(), 2), x.mean(), np.float32)
        assert_runs(session, {"x": x, "durations": durations}, y, ints(np.nonzero(x > 0.5)))
    assert builds(session) == (3, 0)


def test_a_mask_that_is_used_twice_is_counted_once(backend):
    session = backend.session(
        parse("g (bool[n] m) => (int64[] y) { a = NonZero(m)  b = NonZero(m)  y = Add(a, b) }")
    )
    assert_runs(session, {"m": np.array([False, True, True])}, ints([[2, 4]]))
    assert builds(session) == (2, 0)


@pytest.mark.parametrize(("target", "segments"), [("x", 2), ("wider", 3)])
def test_an_assignment_through_a_mask_counts_it_again_only_if_it_may_grow(
    backend, target, segments
):
    session = backend.session(
        parse(f"""g (float[1, n] x, float[k, n] wider) => (float[] y)
            <float half = {{0.5}}, float one = {{1}}> {{
            small = Less(x, half)  large = Not(small)
            found = NonZero(large)  at = Transpose(found)  picked = GatherND(x, at)
            peak = ReduceMax<keepdims = 0>(picked)
            size = Shape({target})  zeros = ConstantOfShape(size)  again = Shape(zeros)
            mask = Expand(large, again)  places = NonZero(mask)  to = Transpose(places)
            count = Shape<end = 1>(to)  updates = Expand(peak, count)
            y = ScatterND(zeros, to, updates)
        }}""")
    )
    assert builds(session) == (segments, 0)
    feeds = {"x": np.float32([[0.7, 0.2, 0.9, 0.4]]), "wider": floats(3, 4)}
    assert_runs(session, feeds, np.broadcast_to(np.float32([0.9, 0, 0.9, 0]), feeds[target].shape))


def test_a_model_that_the_made_up_sizes_do_not_fit_waits_for_a_request(backend):
    model = parse("g (float[n] x) => (float[] y) <int64[2] s = {7, -1}> { y = Reshape(x, s) }")
    session = backend.session(model)
    assert builds(session) == (0, 0)
    for n in [14, 35]:
        assert_runs(session, {"x": floats(n)}, floats(n).reshape(7, -1))
    assert builds(session) == (1, 0)


@pytest.mark.parametrize("size", ["3", "n"])
def test_a_fault_that_no_size_avoids_is_reported_at_load(backend, size):
    model = parse(f'g (float[{size}] x) => (float[] y) {{ ["join"] y = Concat(x, x) }}')
    with pytest.raises(errors.InvalidGraph, match='Concat "join": the attribute axis is missing'):
        backend.session(model)


HUGE_SUM = """
    count = Constant<value = int64[1] {{ {} }}>()
    ones = ConstantOfShape<value = int64[1] {{1}}>(count)
    total = ReduceSum(ones)
"""


@pytest.mark.parametrize("use", ["Add(x, total)", "Gather(x, total)", "Pad(x, pads, total)"])
def test_loading_does_not_compute_a_constant_from_a_huge_one(backend, use):
    model = parse(f"""g (int64[n] x) => (int64[] y, int64[] z) <int64[2] pads = {{1, 1}}> {{
        {HUGE_SUM.format(2**46)}
        y = {use}
        z = Neg(x)
    }}""")
    assert_same(backend.session(model).run(["z"], {"x": ints([1, 2])}), [ints([-1, -2])])


def test_a_shape_may_depend_on_a_constant_too_large_to_fold(backend):
    model = parse(f"""g (int64[1] x) => (int64[] y, int64[] total) {{
        {HUGE_SUM.format(2**21)}
        negated = Neg(x)
        y = Expand(negated, total)
    }}""")
    assert_runs(backend.session(model), {"x": ints([3])}, np.full(2**21, -3), ints([2**21]))


def test_a_coordinate_may_change_its_sign(backend):
    """The part of a box that lies right of a line."""
    graph = """g (float[n] x, int64[1] corner, int64[1] line) => (float[] y) {
        start = Sub(line, corner)  end = Shape(x)  y = Slice(x, start, end)
    }"""
    session, x = backend.session(parse(graph)), floats(20)
    for corner in (3, -2, 0, -7, 5):
        feed = {"x": x, "corner": np.array([corner]), "line": np.array([5])}
        assert_runs(session, feed, x[5 - corner :])
    assert builds(session) == (1, 0)
