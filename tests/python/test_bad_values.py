"""No value in a request can end the process, or make a kernel leave its memory."""

import threading

import numpy as np
import pytest

import subito
from one_node import Fixed, Node, assert_same, normal, run
from subito import errors
from text_models import floats, ints, parse

X = normal(2, 3)
CUBE = normal(1, 2, 4)
IMAGE = normal(1, 1, 2, 2)
TABLE = normal(4, 2)
MICROSOFT = {"domain": "com.microsoft"}
# Every operator that takes positions from a tensor: its inputs for an index, and its attributes.
INDEXED = {
    "Gather": (lambda i: [X, i], {"axis": 1}),
    "GatherElements": (lambda i: [X, i[None]], {"axis": 1}),
    "GatherND": (lambda i: [X, i[None]], {}),
    "GatherND in batches": (lambda i: [X, i[:, None]], {"batch_dims": 1}),
    "Scatter": (lambda i: [X, i[None], X[:1, :2]], {"opset": 10}),
    "ScatterElements": (lambda i: [X, i[None], X[:1, :2]], {}),
    "ScatterElements that adds": (lambda i: [X, i[None], X[:1, :2]], {"reduction": "add"}),
    "ScatterND": (lambda i: [X, i[:, None], X], {}),
    "ScatterND that keeps the largest": (lambda i: [X, i[:, None], X], {"reduction": "max"}),
    "TensorScatter": (lambda i: [CUBE.T, CUBE.T[:, :1], np.tile(i, 2)], {}),
    "MaxUnpool": (lambda i: [CUBE[..., :1], i.reshape(1, 2, 1)], {"kernel_shape": [2]}),
    "NegativeLogLikelihoodLoss": (lambda i: [X, i], {}),
    "SoftmaxCrossEntropyLoss": (lambda i: [X, i], {}),
    "RoiAlign": (lambda i: [normal(2, 1, 2, 2), np.float32([[0, 0, 1, 1]] * 2), i], {}),
    "RotaryEmbedding": (lambda i: [CUBE[None], TABLE, TABLE, i[None]], {}),
    "EmbedLayerNormalization": (
        lambda i: [i[None], None, TABLE, TABLE, None, TABLE[0], TABLE[1]],
        MICROSOFT,
    ),
}
WILD = [9, -9, 2**31 - 1, -(2**31), 2**32, 2**32 + 1, 2**62, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize("name", INDEXED)
def test_an_index_out_of_range_fails_only_that_run(backend, name):
    op, (inputs, attributes) = name.split()[0], INDEXED[name]
    node = Node(backend, op, *inputs(ints([0, 1])), **attributes)
    good = node()
    for index in WILD:
        with pytest.raises(errors.InvalidArgument, match=f"{op}.*out of range"):
            node(*[value for value in inputs(ints([0, index])) if value is not None])
        assert_same(node(), good)


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "ScatterElements"])
@pytest.mark.parametrize("index", [9, -(2**31), 2**31 - 1])
def test_one_bad_index_among_many_of_32_bits(backend, op, index):
    inputs, indices = [normal(9)], np.arange(5000, dtype=np.int32) % 9
    indices[4321] = index
    inputs += [indices, normal(5000)] if op == "ScatterElements" else [indices]
    with pytest.raises(errors.InvalidArgument, match="out of range"):
        run(backend, op, *inputs)


@pytest.mark.parametrize(
    "op", ["SequenceAt(s, i)", "SequenceErase(s, i)", "SequenceInsert(s, x, i)"]
)
def test_a_position_outside_a_sequence(backend, op):
    model = parse(f"g (float[2] x, int64 i) => (y) {{ s = SequenceConstruct(x, x)  y = {op} }}")
    session = backend.session(model)
    for index in WILD:
        with pytest.raises(errors.InvalidArgument, match="Sequence"):
            session.run(None, {"x": floats(2), "i": ints(index)})


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_grid_that_points_nowhere(backend, mode, padding):
    places = np.float32([np.nan, np.inf, -np.inf, 3e38, -1e19, 2**31, 0])
    grid = np.stack([places, places], -1)[None, None]
    y = run(backend, "GridSample", IMAGE, grid, mode=mode, padding_mode=padding)
    alone = run(backend, "GridSample", IMAGE, grid[:, :, -1:], mode=mode, padding_mode=padding)
    assert_same(y[..., -1:], alone, atol=1e-6)


DIVISIONS = {"Div": {}, "Mod": {}, "Mod with fmod": {"fmod": 1}}


@pytest.mark.parametrize("given", ["inputs", "a constant divisor", "constants"])
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint8, np.uint64])
@pytest.mark.parametrize("name", DIVISIONS)
def test_integer_division_that_traps_on_x86(backend, name, dtype, given):
    """As in NumPy, a divisor of 0 gives 0, and the least integer over -1 is itself."""
    info = np.iinfo(dtype)
    a = np.array([info.min, info.max, 0, 7] * 20, dtype)
    function = {"Div": np.floor_divide, "Mod": np.mod}.get(name, np.fmod)
    for divisor in [0, -1] if info.min else [0]:
        b = np.array(divisor, dtype)
        inputs = {"inputs": [a, b], "constants": [Fixed(a), Fixed(b)]}.get(given, [a, Fixed(b)])
        with np.errstate(all="ignore"):
            assert_same(run(backend, name.split()[0], *inputs, **DIVISIONS[name]), function(a, b))


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_division_by_a_size_of_zero(backend, op):
    session = backend.session(
        parse(f"""g (float[n] x) => (int64[] y, float[] z) <int64[1] seven = {{7}}> {{
            n = Shape(x)  y = {op}(seven, n)  z = ConstantOfShape(y)
        }}""")
    )
    for n, expected in [(4, 1 if op == "Div" else 3), (0, 0)]:
        assert_same(
            session.run(None, {"x": floats(n)}), [ints([expected]), np.zeros(expected, np.float32)]
        )


def test_division_by_a_size_that_may_be_minus_one(backend):
    session = backend.session(
        parse(f"""g (float[n] x) => (int64[] y) <int64[1] least = {{{-(2**63)}}}> {{
            n = Shape(x)  negated = Neg(n)  y = Div(least, negated)
        }}""")
    )
    for n, expected in [(2, 2**62), (1, -(2**63))]:
        assert_same(session.run(None, {"x": floats(n)}), [ints([expected])])


BODY = "body = b (int64 i, bool go, float[] v) => (bool go, float[] w)"
ENDLESS = {
    "with no count and no condition": f'y = Loop("", "", x) <{BODY} {{ w = Neg(v) }}>',
    "with an empty body": f'y = Loop("", "", x) <{BODY} {{ w = Identity(v) }}>',
    "inside another": f"""y = Loop("", "", x) <body = a (int64 j, bool on, float[] u)
        => (bool on, float[] t) {{ t = Loop("", "", u) <{BODY} {{ w = Neg(v) }}> }}>""",
}


@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_loop_can_be_cancelled(backend, name):
    session = backend.session(parse(f"g (float[n] x) => (float[] y) {{ {ENDLESS[name]} }}"))
    options = subito.RunOptions()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    with pytest.raises(errors.Error, match="cancelled"):
        session.run(None, {"x": floats(2)}, options)


def test_a_bad_index_is_blamed_on_its_own_node(backend):
    session = backend.session(
        parse(
            """g (int64[n] i, int64[n] j) => (float[n, 8] y) {
            [words] a = Gather(t, i)  [places] b = Gather(u, j)  y = Add(a, b) }""",
            t=floats(100, 8),
            u=floats(16, 8),
        )
    )
    for name, i, j in [("words", 999, 0), ("places", 0, 999)]:
        with pytest.raises(errors.InvalidArgument, match=name):
            session.run(None, {"i": np.array([i]), "j": np.array([j])})


@pytest.mark.parametrize("options", [{"use_tf32": True}, {"precision": "fp16"}], ids=str)
@pytest.mark.parametrize(
    ("node", "weights"),
    [
        ("Conv<group = 4, pads = [1, 1, 1, 1]>", (8, 2, 3, 3)),
        ("Conv<pads = [1, 1, 1, 1]>", (8, 8, 3, 3)),
        ("ConvTranspose<strides = [2, 2]>", (8, 8, 3, 3)),
        ("ConvTranspose<strides = [4, 3], group = 2>", (8, 3, 2, 2)),
        ("MatMul", (7, 9)),
    ],
)
def test_a_nan_stays_in_its_item_of_the_batch(backend, node, weights, options):
    graph = f"g (float[b, 8, h, 7] x) => (float[] y) {{ y = {node}(x, w) }}"
    session = backend.session(parse(graph, w=floats(*weights)), **options)
    x = floats(3, 8, 5, 7)
    x[1] = np.nan
    (y,) = session.run(None, {"x": x})
    assert np.isfinite(y[::2]).all() and np.isnan(y[1]).any()
