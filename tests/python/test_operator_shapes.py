"""Operators over changing sizes in one session, empty tensors, and the forms of old opsets."""

import itertools
import math

import numpy as np
import pytest
from onnx import TensorProto, defs, helper

from models import make_model
from one_node import Fixed, Node, assert_same, ints, normal, run

INT64_MAX = 2**63 - 1


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def erf(x):
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def hardmax(x):
    is_max = x == x.max(0, initial=-np.inf)
    return (is_max & (is_max.cumsum(0) == 1)).astype(x.dtype)


def scattered(x, index, value):
    y = x.copy()
    y[index] = value
    return y


def to_depth(x):
    return np.concatenate([x[:, :, i::2, j::2] for i in range(2) for j in range(2)], 1)


def to_space(x):
    return x.reshape(len(x), 1, 2, 2)


def same(x):
    return [x]


def twice(x):
    return [x, x[::-1] + 1]


def positive(x):
    return [np.abs(x) + 1]


def fraction(x):
    return [np.tanh(x) / 2]


def integers(x):
    return [(3 * v).astype(np.int32) for v in twice(x)]


def booleans(x):
    return [v > 0.5 for v in twice(x)]


def given(*fixed):
    return lambda x: [x, *fixed]


def with_columns(x):
    return [x, np.zeros((len(x), 1), np.int64)]


F32 = np.float32
HALF = Fixed(F32(0.5))

# Each row: the operator, its inputs from an x of shape [n, 4], its attributes, and NumPy's answer
# from the inputs that are not fixed.
CASES = [
    *((op, same, {}, getattr(np, op.lower())) for op in
      ["Abs", "Ceil", "Cos", "Cosh", "Exp", "Floor", "IsInf", "IsNaN", "Reciprocal", "Round",
       "Sign", "Sin", "Sinh", "Tan", "Tanh", "Transpose"]),
    *((f"A{fn}", fraction, {}, getattr(np, f"arc{fn}")) for fn in
      ["cos", "sin", "sinh", "tan", "tanh"]),
    ("Acosh", positive, {}, np.arccosh),
    ("Log", positive, {}, np.log),
    ("Sqrt", positive, {}, np.sqrt),
    ("Neg", same, {}, np.negative),
    ("Erf", same, {}, erf),
    ("Add", twice, {}, np.add),
    ("Sub", twice, {}, np.subtract),
    ("Mul", twice, {}, np.multiply),
    ("Div", twice, {}, np.divide),
    ("Mod", twice, {"fmod": 1}, np.fmod),
    ("Pow", given(Fixed(3)), {}, lambda x: x**3),
    ("Max", twice, {}, np.maximum),
    ("Min", twice, {}, np.minimum),
    ("Sum", twice, {}, np.add),
    ("Mean", twice, {}, lambda a, b: (a + b) / 2),
    ("Clip", given(None, HALF), {}, lambda x: np.minimum(x, 0.5)),
    ("Equal", integers, {}, np.equal),
    ("Less", twice, {}, np.less),
    ("LessOrEqual", twice, {}, np.less_equal),
    ("Greater", twice, {}, np.greater),
    ("GreaterOrEqual", twice, {}, np.greater_equal),
    *((op, booleans, {}, getattr(np, f"logical_{op.lower()}")) for op in ["And", "Or", "Xor"]),
    *((f"Bitwise{op}", integers, {}, getattr(np, f"bitwise_{op.lower()}")) for op in
      ["And", "Or", "Xor"]),
    ("Not", lambda x: [x > 0], {}, np.invert),
    ("BitwiseNot", lambda x: integers(x)[:1], {}, np.invert),
    ("BitShift", lambda x: [abs(v) for v in integers(x)], {"direction": "LEFT"}, np.left_shift),
    ("Where", lambda x: [x > 0, *twice(x)], {}, np.where),
    ("Relu", same, {}, lambda x: np.maximum(x, 0)),
    ("Sigmoid", same, {}, lambda x: 1 / (1 + np.exp(-x))),
    ("Celu", same, {"alpha": 2.0}, lambda x: np.where(x > 0, x, 2 * np.expm1(x / 2))),
    ("Elu", same, {}, lambda x: np.where(x > 0, x, np.expm1(x))),
    ("Selu", same, {"alpha": 2.0, "gamma": 3.0}, lambda x: np.where(x > 0, 3 * x, 6 * np.expm1(x))),
    ("Gelu", same, {}, lambda x: x * (1 + erf(x * 0.5**0.5)) / 2),
    ("HardSigmoid", same, {}, lambda x: np.clip(x / 5 + 0.5, 0, 1)),
    ("HardSwish", same, {}, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    ("LeakyRelu", same, {}, lambda x: np.maximum(x, x / 100)),
    ("PRelu", given(HALF), {}, lambda x: np.maximum(x, x / 2)),
    ("Mish", same, {}, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    ("Shrink", same, {}, lambda x: x * (abs(x) > 0.5)),
    ("Softplus", same, {}, lambda x: np.logaddexp(x, 0)),
    ("Softsign", same, {}, lambda x: x / (1 + abs(x))),
    ("Swish", same, {}, lambda x: x / (1 + np.exp(-x))),
    ("SwiGLU", twice, {}, lambda a, b: a * b / (1 + np.exp(-a))),
    ("ThresholdedRelu", same, {}, lambda x: x * (x > 1)),
    ("Softmax", same, {}, lambda x: softmax(x, 1)),
    ("Softmax", same, {"axis": 0}, lambda x: softmax(x, 0)),
    ("LogSoftmax", same, {"axis": 0}, lambda x: np.log(softmax(x, 0))),
    ("Hardmax", same, {"axis": 0}, hardmax),
    ("Dropout", same, {"outputs": 2}, lambda x: [x, np.ones(x.shape, bool)]),
    ("Cast", same, {"to": TensorProto.INT16}, lambda x: x.astype(np.int16)),
    ("CastLike", given(Fixed(np.float16(0))), {}, lambda x: x.astype(np.float16)),
    ("BitCast", same, {"to": TensorProto.INT32}, lambda x: x.view(np.int32)),
    ("Shape", same, {}, lambda x: np.array(x.shape)),
    ("Size", same, {}, lambda x: np.array(x.size)),
    ("Reshape", given(ints(-1, 2)), {}, lambda x: x.reshape(-1, 2)),
    ("Reshape", given(ints(0, 2, 2)), {}, lambda x: x.reshape(len(x), 2, 2)),
    ("Flatten", same, {"axis": 0}, lambda x: x.reshape(1, x.size)),
    ("Squeeze", lambda x: [x[:, :1], ints(1)], {}, lambda x: x[:, 0]),
    ("Unsqueeze", given(ints(-1, 0)), {}, lambda x: x[None, ..., None]),
    ("Concat", twice, {"axis": 0}, lambda a, b: np.concatenate([a, b], 0)),
    ("Concat", twice, {"axis": 1}, lambda a, b: np.concatenate([a, b], 1)),
    ("Expand", given(ints(2, 1, 1)), {}, lambda x: np.stack([x, x])),
    ("Tile", given(ints(2, 3)), {}, lambda x: np.tile(x, (2, 3))),
    ("SpaceToDepth", lambda x: [to_space(x)], {"blocksize": 2}, to_depth),
    ("DepthToSpace", lambda x: [x[..., None, None]], {"blocksize": 2}, to_space),
    ("Slice", given(ints(2), ints(6)), {}, lambda x: x[2:6]),
    ("Slice", given(ints(-1), ints(-INT64_MAX), ints(0), ints(-2)), {}, lambda x: x[::-2]),
    ("Split", given(ints(1, 3)), {"axis": 1, "outputs": 2}, lambda x: np.split(x, [1], 1)),
    ("Split", same, {"num_outputs": 2, "outputs": 2}, lambda x: np.array_split(x, 2)),
    ("Pad", given(ints(1, 0, 2, 1)), {}, lambda x: np.pad(x, [(1, 2), (0, 1)])),
    ("Pad", given(ints(1, -1, 2, 1), HALF), {},
     lambda x: np.pad(x[:, 1:], [(1, 2), (0, 1)], constant_values=0.5)),
    ("Pad", given(ints(0, 2, 0, 1)), {"mode": "reflect"},
     lambda x: x[:, [2, 1, 0, 1, 2, 3, 2]]),
    ("CenterCropPad", given(ints(3)), {"axes": [0]},
     lambda x: np.pad(x, [(3, 3), (0, 0)])[3 + math.trunc((len(x) - 3) / 2) :][:3]),
    ("Trilu", given(Fixed(-1)), {"upper": 0}, lambda x: np.tril(x, -1)),
    ("EyeLike", same, {"k": 1}, lambda x: np.eye(*x.shape, 1, x.dtype)),
    ("ConstantOfShape", lambda x: [np.array(x.shape)], {}, lambda s: np.zeros(s, F32)),
    ("Range", lambda x: [Fixed(0), len(x), Fixed(2)], {}, lambda n: np.arange(0, n, 2)),
    ("Range", lambda x: [Fixed(F32(0)), F32(len(x)), HALF], {},
     lambda n: np.arange(0, n, 0.5, F32)),
    ("OneHot", lambda x: [np.arange(len(x)) % 3 - 1, Fixed(3), Fixed([5, 7])], {},
     lambda i: 5 + 2 * np.eye(3, dtype=int)[i]),
    ("Gather", given(ints(3, -4)), {"axis": 1}, lambda x: x[:, [3, 0]]),
    ("Gather", given(Fixed(-1)), {"axis": 1}, lambda x: x[:, -1]),
    ("Gather", lambda x: [x, np.arange(len(x))[::-1]], {}, lambda x, i: x[i]),
    ("GatherElements", with_columns, {"axis": 1}, lambda x, _: x[:, :1]),
    ("GatherND", with_columns, {"batch_dims": 1}, lambda x, _: x[:, 0]),
    ("ScatterElements", lambda x: [*with_columns(x), x[:, 1:2]], {"axis": 1},
     lambda x, _, u: scattered(x, np.s_[:, :1], u)),
    ("ScatterND", lambda x: [x, np.arange(len(x))[::2, None], x[::2] + 1], {},
     lambda x, _, u: scattered(x, np.s_[::2], u)),
    ("ReverseSequence", lambda x: [x, np.full(len(x), 3)], {"batch_axis": 0, "time_axis": 1},
     lambda x, _: x[:, [2, 1, 0, 3]]),
    *((f"Reduce{op}", lambda x: [*positive(x), ints(0)], {"keepdims": 0}, fn) for op, fn in {
        "Sum": lambda x: x.sum(0),
        "Prod": lambda x: x.prod(0),
        "Mean": lambda x: x.sum(0) / F32(len(x)),
        "Max": lambda x: x.max(0, initial=-np.inf),
        "Min": lambda x: x.min(0, initial=np.inf),
        "L1": lambda x: x.sum(0),
        "L2": lambda x: np.sqrt((x * x).sum(0)),
        "SumSquare": lambda x: (x * x).sum(0),
        "LogSum": lambda x: np.log(x.sum(0)),
        "LogSumExp": lambda x: np.log(np.exp(x).sum(0)),
    }.items()),
    ("ReduceSum", given(ints(1)), {}, lambda x: x.sum(1, keepdims=True)),
    ("ArgMax", same, {"axis": 1, "keepdims": 0}, lambda x: x.argmax(1)),
    ("ArgMin", same, {"axis": 1, "keepdims": 0}, lambda x: x.argmin(1)),
    ("CumSum", given(Fixed(0)), {"exclusive": 1}, lambda x: x.cumsum(0) - x),
    ("CumProd", given(Fixed(0)), {"reverse": 1}, lambda x: x[::-1].cumprod(0)[::-1]),
    ("TopK", given(ints(2)), {"outputs": 2, "largest": 0},
     lambda x: [np.sort(x)[:, :2], np.argsort(x)[:, :2]]),
    ("NonZero", lambda x: [x > 0], {}, lambda x: np.array(np.nonzero(x))),
    ("Compress", lambda x: [x, x[:, 0] > 0], {"axis": 0}, lambda x, keep: x[keep]),
    ("Unique", lambda x: [x.round()], {}, np.unique),
    ("MatMul", lambda x: [x, x.T], {}, np.matmul),
    ("Gemm", twice, {"transA": 1}, lambda a, b: a.T @ b),
    ("Einsum", twice, {"equation": "ij,ij->i"}, lambda a, b: (a * b).sum(1)),
    ("Det", lambda x: [x.reshape(len(x), 2, 2)], {}, np.linalg.det),
    ("QuantizeLinear", given(HALF), {}, lambda x: np.rint(2 * x).clip(0).astype(np.uint8)),
    ("DequantizeLinear", lambda x: [integers(x)[0], HALF], {}, lambda x: x.astype(F32) / 2),
    ("DynamicQuantizeLinear", lambda x: [255 * (x == x.max(initial=-9)).astype(F32)], {},
     lambda x: x.astype(np.uint8)),
    ("MatMulInteger", lambda x: [x.astype(np.int8), x.T.astype(np.int8)], {},
     lambda a, b: a.astype(np.int32) @ b),
    ("QLinearMatMul",
     lambda x: [x.astype(np.int8), HALF, Fixed(np.int8(0)), Fixed(np.ones((4, 1), np.int8)),
                Fixed(F32(1)), Fixed(np.int8(0)), HALF, Fixed(np.int8(3))], {},
     lambda a: a.sum(1, np.int8, keepdims=True) + 3),
]  # fmt: skip


@pytest.mark.parametrize(("op", "inputs", "attributes", "answer"), CASES, ids=[c[0] for c in CASES])
def test_new_lengths_need_no_variant_and_empty_ones_work(backend, op, inputs, attributes, answer):
    node = Node(backend, op, *inputs(normal(5, 4)), **attributes)

    def check(length):
        fed = [v for v in inputs(normal(length, 4)) if v is not None and not isinstance(v, Fixed)]
        with np.errstate(all="ignore"):
            expected = answer(*fed)
        assert_same(node(*fed), expected, rtol=1e-5, atol=2e-6)

    for length in [1, 5, 2, 9]:
        check(length)
    # Det is unrolled for the order of its matrices, which this model does not declare.
    assert node.session.counters()["variants_built"] <= (op == "Det")
    for length in [0, 3]:
        check(length)


def of_any_dtype(op, inputs, attributes, answer):
    """The case for each further dtype of its first input, where that is float32."""
    schema = defs.get_schema(op)
    first = inputs(normal(1, 4))[0]
    if getattr(first, "dtype", None) != F32 or op == "BitCast":
        return []
    (allowed,) = [
        c for c in schema.type_constraints if c.type_param_str == schema.inputs[0].type_str
    ]
    names = [name.removeprefix("tensor(")[:-1] for name in allowed.allowed_type_strs]
    return [
        pytest.param(op, inputs, attributes, answer, name, id=f"{op}-{name}")
        for name in names
        if name in OTHER_DTYPES
    ]


# One of each kind that kernels hold or compute differently.
OTHER_DTYPES = {"bfloat16", "double", "int8", "uint64", "bool", "float8e5m2", "int4"}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "answer", "name"), [p for c in CASES for p in of_any_dtype(*c)]
)
def test_other_dtypes(backend, op, inputs, attributes, answer, name):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name.upper()))
    kinds = [formal.type_str for formal in defs.get_schema(op).inputs]
    given_inputs = inputs(np.random.default_rng(0).integers(1, 4, (3, 4)).astype(F32))
    fed = []
    for i, value in enumerate(given_inputs):
        shares_the_dtype = kinds[min(i, len(kinds) - 1)] == kinds[0]
        if isinstance(value, Fixed):
            given_inputs[i] = Fixed(value.array, dtype) if shares_the_dtype else value
        elif value is not None:
            given_inputs[i] = value.astype(dtype) if shares_the_dtype else value
            fed.append(given_inputs[i].astype(float) if shares_the_dtype else value)
    actual, expected = run(backend, op, *given_inputs, **attributes), answer(*fed)
    for got, wanted in zip(
        *(r if isinstance(r, list) else [r] for r in (actual, expected)), strict=True
    ):
        assert_same(
            got,
            np.asarray(wanted).astype(dtype if wanted.dtype == float else wanted.dtype),
            rtol=1e-7 if name == "double" else 2**-7,
        )


@pytest.mark.parametrize("step", [1, 2, -1, -3, INT64_MAX, -INT64_MAX - 1])
def test_slice_bounds(backend, step):
    bounds = [-INT64_MAX - 1, -7, -3, -1, 0, 1, 2, 7, 2**31 - 1, INT64_MAX]
    pairs = list(itertools.product(bounds, bounds))
    nodes = [
        helper.make_node("Slice", ["x", f"n{start}", f"n{end}", "n0", f"n{step}"], [f"y{i}"])
        for i, (start, end) in enumerate(pairs)
    ]
    # One output keeps the model cheap; the separators keep the slices apart.
    parts = [name for node in nodes for name in (node.output[0], "n-7")]
    nodes.append(helper.make_node("Concat", parts, ["y"], axis=0))
    numbers = {f"n{n}": np.int64([n]) for n in [*bounds, step]}
    session = backend.session(make_model(nodes, {"x": (np.int64, ["n"])}, ["y"], numbers))
    for size in [5, 1, 2, 0, 7, 12]:
        x = list(range(size))
        # Going backwards, ONNX clamps the start to the first element, where Python gives nothing.
        # And for ONNX Runtime, the largest integers mean "to the end" in either direction.
        ends = {end: None if end in bounds[-2:] else end for end in bounds}
        expected = [v for a, b in pairs for v in [*x[max(a, -size) : ends[b] : step], -7]]
        assert session.run(None, {"x": np.array(x, np.int64)})[0].tolist() == expected


def test_slice_bounds_given_at_run_time(backend):
    x = np.arange(6)
    node = Node(backend, "Slice", x, [0], [1], [0], [1])
    for start, end, step in [(1, 4, 1), (2, 9, 1), (-2, INT64_MAX, 1), (4, -9, -2), (3, 1, 1)]:
        assert_same(node(x, [start], [end], [0], [step]), x[start:end:step])


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_borders_wider_than_the_tensor(backend, mode):
    node = Node(backend, "Pad", normal(9, 9), ints(3, 0, 5, 4), mode=mode)
    for shape in [(9, 9), (2, 3), (1, 1), (6, 5)]:
        x = normal(*shape)
        assert_same(node(x), np.pad(x, [(3, 5), (0, 4)], mode))


def test_reshape_to_shapes_given_at_run_time(backend):
    x = normal(2, 3, 4)
    node = Node(backend, "Reshape", x, [6, 4])
    for asked, shape in [([6, 4], (6, 4)), ([0, 12], (2, 12)), ([-1, 0], (8, 3)), ([24], (24,))]:
        assert_same(node(x, asked), x.reshape(shape))


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_range_up_to_a_size_stays_symbolic(backend, dtype):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        helper.make_node("Size", ["x"], ["size"]),
        helper.make_node("Cast", ["size"], ["limit"], to=to),
        helper.make_node("Range", ["zero", "limit", "one"], ["positions"]),
        helper.make_node("Add", ["x", "positions"], ["y"]),
    ]
    numbers = {"zero": dtype(0), "one": dtype(1)}
    session = backend.session(make_model(nodes, {"x": (dtype, ["n"])}, ["y"], numbers))
    for size in [4, 1, 9, 0]:
        x = np.ones(size, dtype)
        assert_same(session.run(None, {"x": x})[0], x.cumsum())
    assert session.counters()["variants_built"] == 0


X = normal(2, 3, 4)
OLD_FORMS = [
    ("Add", 6, [X[0, :, 0]], {"broadcast": 1, "axis": 1}, X + X[0, :, :1]),
    ("PRelu", 6, [X[0, :, 0]], {}, np.where(X < 0, X * X[0, :, :1], X)),
    ("Clip", 10, [], {"min": -0.5}, np.maximum(X, -0.5)),
    ("Slice", 9, [], {"starts": [1], "ends": [-1], "axes": [2]}, X[..., 1:-1]),
    ("Pad", 10, [], {"pads": [0, 0, 1, 0, 0, 0], "value": 2.0}, np.insert(X, 0, 2, 2)),
    ("Split", 11, [], {"split": [1, 2], "axis": 1, "outputs": 2}, np.split(X, [1], 1)),
    ("Split", 13, [], {"axis": -1, "outputs": 2}, np.split(X, 2, 2)),
    ("Unsqueeze", 11, [], {"axes": [4, 0]}, X[None, ..., None]),
    ("ReduceSum", 11, [], {"axes": [2, 0], "keepdims": 0}, X.sum((0, 2))),
    ("ReduceMax", 17, [], {"axes": [-1]}, X.max(-1, keepdims=True)),
    ("TopK", 9, [], {"k": 1, "outputs": 2}, [X.max(2)[..., None], X.argmax(2)[..., None]]),
    ("Softmax", 11, [], {}, softmax(X, (1, 2))),
    ("LogSoftmax", 12, [], {"axis": 0}, np.log(softmax(X, None))),
    ("Hardmax", 11, [], {}, (X.max((1, 2), keepdims=True) == X).astype(F32)),
    ("Dropout", 7, [], {"ratio": 0.9, "outputs": 2}, [X, np.ones_like(X)]),
    ("Dropout", 10, [], {"outputs": 2}, [X, np.ones(X.shape, bool)]),
    ("Scatter", 9, [[[[1]]], F32([[[9]]])], {"axis": 2}, scattered(X, (0, 0, 1), 9)),
]


@pytest.mark.parametrize(
    ("op", "opset", "rest", "attributes", "expected"),
    OLD_FORMS,
    ids=[f"{form[0]}-{form[1]}" for form in OLD_FORMS],
)
def test_old_opsets(backend, op, opset, rest, attributes, expected):
    assert_same(run(backend, op, X, *rest, opset=opset, **attributes), expected, 1e-5, 1e-6)


def test_squeeze_without_axes_follows_the_sizes(backend):
    node = Node(backend, "Squeeze", X, opset=11)
    for x in [X, X[:1], X[:, :1, :1], X]:
        assert_same(node(x), x.squeeze())
