"""Casts, wide integers, half precision and special values, against NumPy."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from models import make_model
from one_node import Fixed, Node, assert_same, ints, normal, run

BF16 = ml_dtypes.bfloat16
E8M0 = ml_dtypes.float8_e8m0fnu


def number_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


CHAIN_TYPES = [
    np.float32,
    np.float16,
    BF16,
    np.float64,
    np.int8,
    np.uint8,
    np.int32,
    np.int64,
    bool,
]


@pytest.mark.parametrize("source", [np.float32, np.float64, np.float16, np.int32, np.int64])
def test_a_chain_of_casts_loses_what_each_cast_loses(backend, source):
    if np.issubdtype(source, np.integer):
        x = np.array([0, 1, 2, 127], source)
        wide = np.array([-1, 257, 2049, 2**24 + 1, -(2**30) - 1], source)
    else:
        x = np.array([0, 0.1, 0.9999, 1.5, 2.7, 100.001, 126.3], source)
        wide = np.array([-2.7, 257.5, 2049, -1e-9], source)
    for values, middles in [(x, CHAIN_TYPES), (wide, [BF16, np.float32, np.int32, bool])]:
        chains = list(itertools.product(middles, [source, np.float32, np.int64]))
        nodes = []
        for i, (middle, last) in enumerate(chains):
            nodes.append(helper.make_node("Cast", ["x"], [f"m{i}"], to=number_of(middle)))
            nodes.append(helper.make_node("Cast", [f"m{i}"], [f"y{i}"], to=number_of(last)))
        model = make_model(nodes, {"x": values}, [f"y{i}" for i in range(len(chains))])
        expected = [values.astype(middle).astype(last) for middle, last in chains]
        assert_same(backend.session(model).run(None, {"x": values}), expected)


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "uint2", "int8", "uint16"])
def test_a_cast_to_a_narrow_integer_wraps(backend, name):
    dtype = getattr(ml_dtypes, name, None) or getattr(np, name)
    info = ml_dtypes.iinfo(dtype)
    x = np.concatenate([np.arange(-20, 20), [2**40 + 3, -(2**40) - 3]])
    expected = (x - info.min) % (info.max - info.min + 1) + info.min
    assert_same(run(backend, "Cast", x, to=number_of(dtype)).astype(np.int64), expected)
    for real in (np.float16, np.float32):
        fractional = (x[:40] + np.sign(x[:40]) / 2).astype(real)
        found = run(backend, "Cast", fractional, to=number_of(dtype))
        assert_same(found.astype(np.int64), expected[:40])


@pytest.mark.parametrize(
    ("mode", "rounded"),
    [("up", [0, 1, 1, 1, -1]), ("down", [0, 0, 0, 0, -2]), ("nearest", [0, 0, 1, 1, -2])],
)
@pytest.mark.parametrize("saturate", [0, 1])
def test_cast_to_powers_of_two(backend, mode, rounded, saturate):
    x = np.float32([1, 1.25, 1.5, 1.75, 0.3, 2**-127, 2**127, np.nan, 0, 2**-130, 3e38, np.inf])
    y = run(backend, "Cast", x, to=number_of(E8M0), round_mode=mode, saturate=saturate)
    outside = [0, 0, 254, 254] if saturate else [255] * 4
    assert y.view(np.uint8).tolist() == [127 + e for e in rounded] + [0, 254, 255] + outside


def test_bitcast_between_four_bit_types(backend):
    codes = np.arange(16, dtype=np.uint8)
    types = [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn]
    for source, target in itertools.permutations(types, 2):
        y = run(backend, "BitCast", codes.view(source), to=number_of(target))
        assert_same(y.astype(np.float32), codes.view(target).astype(np.float32))


def wide_integers(dtype):
    """Neighbours that a float64, or the low or high 32 bits alone, cannot tell apart."""
    top = np.iinfo(dtype).max
    low = -(2**53) if dtype == np.int64 else 2**63
    a = [[2**53 + 1, 2**53, 2**32, top - 1], [low - 1, low, 2**31, top]]
    b = [[2**53, 2**53 + 1, 2**32 - 1, top], [low, low - 1, 3, top - 1]]
    return np.array(a, dtype), np.array(b, dtype)


WIDE_BINARY = {
    "Max": np.maximum,
    "Min": np.minimum,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Mod": np.mod,
    "Div": lambda a, b: (a - np.fmod(a, b)) // b,
    "Less": np.less,
    "GreaterOrEqual": np.greater_equal,
    "Equal": np.equal,
    "BitwiseXor": np.bitwise_xor,
}


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
@pytest.mark.parametrize("op", WIDE_BINARY)
def test_wide_integers_stay_exact_elementwise(backend, op, dtype):
    a, b = wide_integers(dtype)
    expected = WIDE_BINARY[op](a, b)
    assert_same(run(backend, op, a, b), expected)
    assert_same(run(backend, op, a, Fixed(b)), expected)
    assert_same(run(backend, op, Fixed(a), Fixed(b)), expected)
    assert_same(run(backend, op, a, Fixed(b[0, 1])), WIDE_BINARY[op](a, b[0, 1]))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_wide_integers_stay_exact_elsewhere(backend, dtype):
    a, b = wide_integers(dtype)
    odd = dtype(2**53 + 1)
    rows = {"keepdims": 0}
    assert_same(run(backend, "ReduceMax", a, ints(1), **rows), a.max(1))
    assert_same(run(backend, "ReduceMin", a, ints(1), **rows), a.min(1))
    assert_same(run(backend, "ReduceSum", a, ints(1), **rows), a.sum(1))
    assert_same(run(backend, "ReduceProd", a, ints(1), **rows), a.prod(1))
    assert_same(run(backend, "ReduceMean", np.full(3, odd), **rows), odd)
    assert_same(run(backend, "ArgMax", a[:, :2], axis=1, **rows), a[:, :2].argmax(1))
    assert_same(run(backend, "ArgMin", b[:, :2], axis=1, **rows), b[:, :2].argmin(1))
    assert_same(run(backend, "CumSum", a, Fixed(1)), a.cumsum(1))
    assert_same(run(backend, "TopK", a, ints(4), outputs=2, largest=0)[0], np.sort(a))
    assert_same(run(backend, "Unique", a), np.unique(a))
    assert_same(run(backend, "MatMul", a, b.T), a @ b.T)
    assert_same(run(backend, "Gemm", a, b.T, a[:, :2], alpha=3.0), 3 * (a @ b.T) + a[:, :2])
    assert_same(run(backend, "Einsum", a, b, equation="ij,ij->i"), (a * b).sum(1))
    assert_same(run(backend, "Clip", a, None, Fixed(odd)), np.minimum(a, odd))
    assert_same(run(backend, "Abs", a), np.abs(a))
    assert_same(run(backend, "Sign", a), np.sign(a))
    assert_same(run(backend, "Pad", a[0], ints(1, 0), Fixed(odd)), np.insert(a[0], 0, odd))
    one = helper.make_tensor("", number_of(dtype), [1], [int(odd)])
    assert_same(run(backend, "ConstantOfShape", ints(2), value=one), np.full(2, odd))
    for exponent in [np.int64(39), np.int32(39), np.float32(39)]:
        assert_same(run(backend, "Pow", dtype(3), exponent), dtype(3**39))


def test_range_of_wide_integers(backend):
    bounds = [2**60 + 1, 2**60 + 8, 3]
    assert_same(run(backend, "Range", *map(Fixed, bounds)), np.arange(*bounds))
    assert_same(run(backend, "Range", *map(np.int64, bounds)), np.arange(*bounds))


def test_the_mean_of_large_int32s_does_not_overflow(backend):
    x = np.full(4, 2**31 - 1, np.int32)
    assert_same(run(backend, "ReduceMean", x), x[:1])


HALF_REDUCTIONS = {
    "ReduceMean": lambda x: x.mean(1),
    "ReduceL2": lambda x: np.sqrt((x * x).sum(1)),
    "ReduceLogSum": lambda x: np.log(x.sum(1)),
    "ReduceLogSumExp": lambda x: np.logaddexp.reduce(x, 1),
}


@pytest.mark.parametrize("level", ["none", "all"])
@pytest.mark.parametrize("op", HALF_REDUCTIONS)
def test_float16_sums_do_not_overflow(backend, op, level):
    x = (600 + 20 * normal(3, 2000)).astype(np.float16)
    y = run(backend, op, x, ints(1), keepdims=0, level=level)
    assert_same(y, HALF_REDUCTIONS[op](x.astype(float)).astype(np.float16), rtol=1e-3)


@pytest.mark.parametrize("level", ["none", "all"])
def test_float16_partial_results_do_not_overflow(backend, level):
    x = np.float16([60000, 60000, -60000])
    assert_same(run(backend, "ReduceSum", x, level=level), x[:1])
    assert_same(run(backend, "Sum", x, x, -x, level=level), x)
    assert_same(run(backend, "Mean", x, x, level=level), x)
    small = np.float16([2**-4])
    assert_same(run(backend, "Einsum", x[:2], small, equation="i,j->j", level=level), x[:1] / 8)
    ones = np.ones(4000, np.float16)
    assert run(backend, "CumSum", ones, Fixed(0), level=level)[-1] == 4000


def test_activations_of_extreme_values(backend):
    x = np.float32([-1e4, -100, -1e-6, 0, 1e-6, 100, 1e4])
    wide = x.astype(float)
    softplus = np.logaddexp(wide, 0)
    for op, expected in {
        "Softplus": softplus,
        "Mish": wide * np.tanh(softplus),
        "Elu": np.where(x > 0, wide, np.expm1(np.minimum(wide, 0))),
        "Swish": wide * np.exp(wide - softplus),
    }.items():
        assert_same(run(backend, op, x), expected.astype(np.float32), rtol=1e-5, atol=1e-30)


def test_log_sum_exp_of_infinities(backend):
    x = np.float32([[-np.inf, -np.inf], [np.inf, 1], [-np.inf, 1], [1000, 1000]])
    y = run(backend, "ReduceLogSumExp", x, ints(1), keepdims=0)
    assert_same(y, np.logaddexp.reduce(x, 1), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("op", "reference"), [("ArgMax", np.argmax), ("ArgMin", np.argmin)])
def test_arg_extremes_of_ties_zeros_and_nans(backend, op, reference, dtype):
    inf, nan = np.inf, np.nan
    rows = [[1, 3, 3, 1], [-0.0, 0, -0.0, 0], [inf, nan, nan, -inf], [-inf] * 4, [-2, -1, -3, -1]]
    x = np.array(rows, dtype)
    assert_same(run(backend, op, x, axis=1, keepdims=0), reference(x, 1))
    last = run(backend, op, x, axis=1, keepdims=0, select_last_index=1)
    assert_same(last, 3 - reference(x[:, ::-1], 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.int32, np.int64])
def test_an_empty_inner_axis_gives_zeros_after_a_full_one(backend, dtype):
    def operands(inner):
        return np.ones((3, inner), dtype), np.ones((inner, 4), dtype)

    bias = np.arange(4).astype(dtype)
    nodes = [
        (Node(backend, "MatMul", *operands(5)), 0),
        (Node(backend, "Einsum", *operands(5), equation="ik,kj"), 0),
        (Node(backend, "Gemm", *operands(5), Fixed(bias)), bias),
    ]
    for (node, offset), inner in itertools.product(nodes, [5, 0, 2]):
        assert_same(node(*operands(inner)), np.full((3, 4), inner, dtype) + offset)
    a, b = operands(0)
    assert_same(run(backend, "MatMul", a, Fixed(b)), a @ b)


@pytest.mark.parametrize("order", [0, 1, 2, 7])
def test_determinants(backend, order):
    x = normal(4, order, order, dtype=np.float64)
    x[1, :1, :1] = 0
    x[2, :, :1] = 0
    assert_same(run(backend, "Det", x), np.linalg.det(x), rtol=1e-10, atol=1e-12)


EQUATIONS = [
    ("bij,bjk->bik", [(2, 3, 4), (2, 4, 5)]),
    ("bhqd,bkhd->bhkq", [(2, 3, 4, 5), (2, 6, 3, 5)]),
    ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
    ("i...j->j...", [(2, 3, 4, 5)]),
    ("iji->j", [(3, 2, 3)]),
    ("iii,ij->ji", [(3, 3, 3), (3, 2)]),
    ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
    ("ij,ij,ij->j", [(2, 3), (1, 3), (2, 1)]),
    ("ab, cd -> ad", [(2, 3), (4, 5)]),
    ("aB", [(2, 3)]),
    (",i->i", [(), (3,)]),
    ("ii", [(4, 4)]),
]


@pytest.mark.parametrize(("equation", "shapes"), EQUATIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_einsum(backend, equation, shapes, dtype):
    operands = [np.asarray(4 * normal(*shape)).round().astype(dtype) for shape in shapes]
    assert_same(
        run(backend, "Einsum", *operands, equation=equation), np.einsum(equation, *operands)
    )


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique(backend, axis, is_sorted):
    rng = np.random.default_rng(0)
    x = rng.integers(-2, 2, (3, 3, 3)).astype(np.float32)
    x = x[np.ix_(*(rng.integers(0, 3, size) for size in (7, 5, 6)))]
    _, first, inverse, counts = np.unique(x, True, True, True, axis=axis)
    order = np.arange(len(first)) if is_sorted else np.argsort(first)
    expected = [x.take(first[order], axis), first[order], order.argsort()[inverse.ravel()]]
    y = run(backend, "Unique", x, outputs=4, sorted=is_sorted, axis=axis)
    assert_same(y, [*expected, counts[order]])


def test_unique_takes_nans_as_equal(backend):
    x = np.float32([np.nan, 1, np.nan, -1, 1])
    assert_same(run(backend, "Unique", x), np.unique(x))


def test_matmul_integer_with_a_zero_point_for_each_row_and_column(backend):
    rng = np.random.default_rng(0)
    a, a_zero = (rng.integers(0, 256, shape, np.uint8) for shape in [(2, 3, 3000), 3])
    b, b_zero = (rng.integers(-128, 128, shape, np.int8) for shape in [(3000, 3), 3])
    expected = (a.astype(np.int32) - a_zero[:, None]) @ (b.astype(np.int32) - b_zero)
    assert_same(run(backend, "MatMulInteger", a, Fixed(b), a_zero, Fixed(b_zero)), expected)


def test_blocked_quantization_with_a_short_last_block(backend):
    x, scale = 20 * normal(2, 7), np.abs(normal(2, 3)) + 0.1
    spread = scale.repeat(3, 1)[:, :7]
    codes = np.clip(np.rint(x / spread), -8, 7)
    blocks = {"axis": 1, "block_size": 3}
    y = run(backend, "QuantizeLinear", x, scale, output_dtype=number_of(ml_dtypes.int4), **blocks)
    assert_same(y, codes.astype(ml_dtypes.int4))
    assert_same(run(backend, "DequantizeLinear", y, scale, **blocks), codes * spread)


def test_quantization_saturates_far_outside_its_range(backend):
    x = np.float32([1e10, -1e10, np.inf, -np.inf, 2.5, 3.5, np.nan])
    y = run(backend, "QuantizeLinear", x, np.float32(1), np.int8(1))
    assert_same(y, np.int8([127, -128, 127, -128, 3, 5, -128]))
