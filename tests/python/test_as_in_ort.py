"""Where ONNX's text is silent or files rely on something else, the answer is ONNX Runtime's."""

import itertools

import numpy as np
import pytest

from one_node import Node, assert_same, ints, normal
from peer import OnnxRuntime, assert_as_in_ort
from subito import errors
from text_models import floats, parse


def agree(backend, model, *feeds, **options):
    ours, theirs = backend.session(model, **options), OnnxRuntime.session(model)
    for feed in feeds:
        assert_same(ours.run(None, feed), theirs.run(None, feed), 1e-4, 1e-4)
    return ours


@pytest.mark.parametrize("count", ["ten", ""])
def test_a_loop_without_a_condition_input_still_breaks(backend, count):
    graph = f"""g (float x) => (float y, float[] each) {{
        y, each = Loop({count}, , x) <body = b (int64 i, bool go, float s)
            => (bool more, float t, float u) {{
            t = Add(s, x)  u = Neg(t)  more = Less(t, three) }}> }}"""
    model = parse(graph, ten=10, three=np.float32(3))
    agree(backend, model, *({"x": np.array(x, np.float32)} for x in (1, 5, 0.125)))


WINDOWS = [
    {"kernel_shape": [k], "strides": [s], "dilations": [d], "auto_pad": pad, "ceil_mode": ceil}
    for (k, s, d), pad, ceil in itertools.product(
        [(2, 2, 1), (4, 3, 1), (3, 2, 2), (1, 5, 1)],
        ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"],
        [0, 1],
    )
]


def agree_where_ort_answers(backend, op, *weights, **options):
    ours, theirs = (
        Node(it, op, normal(1, 2, 9), *weights, **options) for it in (backend, OnnxRuntime)
    )
    answers = 0
    for x in (normal(1, 2, length) for length in range(12, 0, -1)):
        try:
            expected = theirs(x)
        except Exception:
            continue
        answers += 1
        assert_same(ours(x), expected, 1e-5, 1e-5)
    assert answers > 0


@pytest.mark.parametrize("window", WINDOWS, ids=lambda it: "-".join(map(str, it.values())))
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pools_at_every_length(backend, op, window):
    agree_where_ort_answers(backend, op, opset=22, **window)


@pytest.mark.parametrize("opset", [17, 22])
def test_an_average_whose_kernel_passes_the_input(backend, opset):
    window = {"kernel_shape": [4], "strides": [3], "pads": [1, 0], "count_include_pad": 1}
    agree_where_ort_answers(backend, "AveragePool", opset=opset, **window)


@pytest.mark.parametrize("pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_same_padding_with_a_kernel_shorter_than_its_stride(backend, op, pad):
    agree_where_ort_answers(backend, op, normal(2, 2, 2), opset=22, strides=[8], auto_pad=pad)


@pytest.mark.parametrize("end", [2**31 - 1, 2**31, 2**63 - 2, 2**63 - 1])
def test_a_backward_slice_to_the_largest_integer(backend, end):
    for given in (ints(end), np.int64([end])):
        assert_as_in_ort(backend, "Slice", normal(5), ints(-1), given, ints(0), ints(-2))


def test_an_empty_part_of_a_concat_may_have_any_other_sizes(backend):
    model = parse(
        "g (float[a, b, c] p, float[d, e, f] x) => (float[] y) { y = Concat<axis = 1>(p, x) }"
    )
    shapes = [
        ((2, 1, 4), (2, 3, 4)),
        ((1, 0, 7), (2, 3, 4)),
        ((2, 3, 4), (0, 0, 0)),
        ((1, 0, 4), (2, 0, 3)),
    ]
    session = agree(backend, model, *({"p": floats(*p), "x": floats(*x)} for p, x in shapes))
    with pytest.raises(errors.InvalidArgument, match="cannot concatenate"):
        session.run(None, {"p": floats(1, 1, 4), "x": floats(2, 3, 4)})


@pytest.mark.parametrize(
    "names", [["w"], ["a", "a"], ["x"]], ids=["an initializer", "a Constant", "an input"]
)
def test_a_constant_may_take_the_name_of(backend, names):
    nodes = (f"{name} = Constant<value = float[2] {{{i}, 7}}>()" for i, name in enumerate(names))
    graph = f"g (float[2] x) => (float[] y) {{ {' '.join(nodes)}  y = Sum(x, w, {names[0]}) }}"
    agree(backend, parse(graph, w=floats(2)), {"x": floats(2, seed=1)})


def test_unidirectional_attention_with_more_keys_than_queries(backend):
    model = parse("""g (float[2, s, 16] q, float[2, t, 16] k) => (float[] y) {
        y = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, k, k) }""")
    sizes = [(4, 4), (1, 5), (3, 7), (3, 2)]
    agree(
        backend, model, *({"q": floats(2, s, 16), "k": floats(2, t, 16, seed=1)} for s, t in sizes)
    )


@pytest.mark.parametrize(
    ("queries", "last", "total"),
    [(1, 4, 4), (1, -1, 4), (1, 5, 6), (2, 0, 4), (2, 9, 2), (1, 2**31 - 1, 4)],
)
def test_a_length_outside_the_kv_cache_is_an_error(backend, queries, last, total):
    model = parse("""g (float[1, s, 8] q, float[1, 1, p, 8] past, int32[1] last, int32 total)
        => (float[] y, float[] k, float[] v) {
        [heads] y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
            q, q, q, past, past, last, total) }""")

    def feed(queries, last, total):
        lengths = {"last": np.int32([last]), "total": np.array(total, np.int32)}
        return {"q": floats(1, queries, 8), "past": floats(1, 1, 4, 8), **lengths}

    session = backend.session(model)
    with pytest.raises(errors.InvalidArgument, match=r"heads.*seqlens_k"):
        session.run(None, feed(queries, last, total))
    assert_same(
        session.run(None, feed(1, 3, 4)),
        OnnxRuntime.session(model).run(None, feed(1, 3, 4)),
        1e-5,
        1e-5,
    )


COSINE = """g (float[1, 1, t, 16] q, float[1, 1, s, 16] k, bool[1, 1, 1, s] keep) => (float[] y) {
    n = ReduceL2(k, last)  u = Div(k, n)  ut = Transpose<perm = [0, 1, 3, 2]>(u)  z = MatMul(q, ut)
    %s  y = MatMul(p, k) }"""


@pytest.mark.parametrize("fill", [-np.inf, -3e38, -1e9, -1e4, -3])
@pytest.mark.parametrize(
    "middle",
    [
        "w = Where(keep, z, fill)  p = Softmax(w)",
        "w = Where(keep, z, fill)  h = Mul(w, half)  p = Softmax(h)",
        "a = Add(z, half)  w = Where(keep, a, fill)  p = Softmax(w)",
        "w = Softmax(z)  bad = IsNaN(w)  p = Where(bad, zero, w)",
    ],
)
def test_attention_hides_what_where_hides(backend, middle, fill):
    numbers = {"fill": np.float32(fill), "half": np.float32(0.5), "zero": np.float32(0)}
    keys = floats(1, 1, 70, 16) * (np.arange(70) < 66)[:, None]
    feed = {"q": floats(1, 1, 3, 16), "k": keys, "keep": keys.any(-1)[:, :, None]}
    model = parse(COSINE % middle, last=[3], **numbers)
    (expected,) = OnnxRuntime.session(model).run(None, feed)
    assert np.isfinite(expected).all()
    for options, limit in [({}, 1e-5), ({"use_tf32": True}, 5e-3), ({"precision": "fp16"}, 5e-3)]:
        assert_same(backend.session(model, **options).run(None, feed)[0], expected, atol=limit)


def test_an_empty_batch_passes_through_grouped_heads(backend):
    model = parse(
        """g (float[b, 4, t, 8] q4, float[b, 2, 5, 8] k0) => (float[] y) {
        q = Reshape(q4, flat)  n = Shape<end = 1>(q4)  k5 = Unsqueeze(k0, two)
        s5 = Concat<axis = 0>(n, wide)  e = Expand(k5, s5)  s4 = Concat<axis = 0>(n, heads)
        k4 = Reshape(e, s4)  m = Shape<end = 1>(q)  s3 = Concat<axis = 0>(m, rest)
        k = Reshape(k4, s3)  kt = Transpose<perm = [0, 2, 1]>(k)  z = MatMul(q, kt)
        p = Softmax(z)  y = MatMul(p, k) }""",
        flat=[-1, 3, 8],
        two=[2],
        wide=[2, 2, 5, 8],
        heads=[4, 5, 8],
        rest=[5, 8],
    )
    agree(backend, model, *({"q4": floats(b, 4, 3, 8), "k0": floats(b, 2, 5, 8)} for b in (2, 0)))


@pytest.mark.parametrize("layers", [12, 60])
def test_a_size_whose_formula_doubles_in_each_layer(backend, layers):
    layer = """a{0} = Slice(x{0}, zero, end, one, two)  b{0} = Slice(x{0}, one, end, one, two)
        c{0} = Slice(a{0}, two, end, one)  x{1} = Concat<axis = 1>(c{0}, b{0}) """
    body = "".join(layer.format(i, i + 1) for i in range(layers))
    graph = f"g (float[1, n, 8] x0) => (float[] x{layers}) {{ {body} }}"
    model = parse(graph, zero=[0], one=[1], two=[2], end=[2**63 - 1])
    session = agree(backend, model, *({"x0": floats(1, n, 8)} for n in (197, 150, 301, 20)))
    assert "?" not in session.explain({"x0": (1, 197, 8)})["outputs"][0]["shape"]


def test_arithmetic_on_a_size_whose_formula_doubles(backend):
    step = "h{0} = Div(n{0}, two)  t{0} = Div(n{0}, three)  n{1} = Add(h{0}, t{0}) "
    body = "".join(step.format(i, i + 1) for i in range(20))
    graph = f"g (float[n] x) => (float[] y) {{ n0 = Shape(x)  {body}  y = Slice(x, zero, n20) }}"
    agree(
        backend,
        parse(graph, zero=[0], two=[2], three=[3]),
        *({"x": floats(n)} for n in (900, 5000, 3)),
    )
