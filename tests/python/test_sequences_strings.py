"""Sequences, optionals and strings."""

import re

import numpy as np
import pytest
from onnx import TensorProto, helper

from models import make_model
from subito import errors
from text_models import assert_runs, builds, floats, ints, parse


def strings(values):
    return np.array(values, object)


@pytest.mark.parametrize(("split", "cuts"), [(2, [2, 4]), (9, []), ([1, 0, 4], [1, 1]), ([5], [])])
def test_split_and_join_along_an_inner_axis(backend, split, cuts):
    session = backend.session(
        parse("""g (float[a, b, c] x, int64[] split) => (seq(float[]) parts, float[] y) {
            parts = SplitToSequence<axis = -2>(x, split)
            y = ConcatFromSequence<axis = 1>(parts)
        }""")
    )
    for x in [floats(2, 5, 3), floats(0, 5, 3)]:
        assert_runs(session, {"x": x, "split": ints(split)}, np.split(x, cuts, 1), x)


def test_editing_a_sequence_leaves_the_original(backend):
    session = backend.session(
        parse("""g (seq(float[]) s, float[] x, int64 at)
            => (seq(float[]) more, seq(float[]) fewer, float[] item, int64 n, seq(float[]) s) {
            more = SequenceInsert(s, x, at)
            fewer = SequenceErase(s, at)
            item = SequenceAt(s, at)
            n = SequenceLength(more)
        }""")
    )
    items, x = [floats(1), floats(2, 2), floats(3)], floats(4)
    for at in [0, 2, -1, -3]:
        more, fewer = list(items), list(items)
        more.insert(at, x)
        item = fewer.pop(at)
        feeds = {"s": items, "x": x, "at": ints(at)}
        assert_runs(session, feeds, more, fewer, item, ints(4), items)
    for at in [3, -4]:
        with pytest.raises(errors.InvalidArgument, match=f"3 tensors has no position {at}"):
            session.run(None, {"s": items, "x": x, "at": ints(at)})


def test_a_sequence_built_in_a_loop(backend):
    session = backend.session(
        parse("""g (int64 count, float[n] x) => (float[] y) {
            none = SequenceEmpty()
            rows = Loop(count, , none) <body = step (int64 i, bool go, seq(float[]) s)
                => (bool go, seq(float[]) longer) {
                factor = Cast<to = 1>(i)
                row = Mul(x, factor)
                longer = SequenceInsert(s, row)
            }>
            stacked = ConcatFromSequence<axis = -1, new_axis = 1>(rows)
            y = Neg(stacked)
        }""")
    )
    for count, n in [(3, 2), (500, 5), (1, 1)]:
        expected = -np.outer(floats(n), np.arange(count, dtype=np.float32))
        assert_runs(session, {"count": ints(count), "x": floats(n)}, expected)
    assert builds(session) == (2, 0)


def test_sequence_map_over_many_shapes(backend):
    session = backend.session(
        parse("""g (seq(float[n]) s, float k) => (seq(float[]) y) {
            y = SequenceMap(s, k) <body = f (float[] x, float c) => (float[] z) { z = Mul(x, c) }>
        }""")
    )
    items, k = [floats(n) for n in range(2, 9)], np.array(3, np.float32)
    assert_runs(session, {"s": items, "k": k}, [3 * x for x in items])
    assert_runs(session, {"s": [], "k": k}, [])
    assert builds(session) == (1, 0)


def test_an_optional_input_that_comes_and_goes(backend):
    session = backend.session(
        parse("""g (optional(float[n]) bias, float[n] x) => (float[] y, optional(float[]) bias) {
            given = OptionalHasElement(bias)
            y = If(given) <
                then_branch = a () => (float[] t) { b = OptionalGetElement(bias)  t = Add(x, b) },
                else_branch = b () => (float[] x) {}>
        }""")
    )
    x, bias = floats(3), floats(3, seed=1)
    assert_runs(session, {"x": x, "bias": bias}, x + bias, bias)
    assert_runs(session, {"x": x}, x, None)
    assert_runs(session, {"x": x, "bias": None}, x, None)


WORDS = strings([["pear", "", "fig"], ["süß", "fig", "apple"]])


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Transpose(x)", WORDS.T),
        ("y = Reshape(x, last)", WORDS.reshape(-1)),
        ("y = Gather<axis = 1>(x, last)", WORDS[:, -1:]),
        ("y = Concat<axis = 0>(x, x)", np.concatenate([WORDS, WORDS])),
        ("y = Equal(x, fig)", np.equal(WORDS, "fig")),
        ("e = Equal(x, fig)  y = Where(e, other, x)", np.where(WORDS == "fig", "?", WORDS)),
        ("y = Pad(x, pads)", np.pad(WORDS, [(0, 0), (1, 0)], constant_values="")),
        ("y = Shape(x)", ints([2, 3])),
        ("y = Unique(x)", np.unique(WORDS)),
        ("y = NonZero(x)", ints(np.nonzero(WORDS))),
        ("e = Equal(x, fig)  m = Reshape(e, last)  y = Compress(x, m)", strings(["fig", "fig"])),
        ("t = Transpose(x)  c = StringConcat(t, other)  y = Transpose(c)", WORDS + "?"),
        (
            "s = SplitToSequence<axis = 1>(x)  y = ConcatFromSequence<axis = 0>(s)",
            WORDS.T.reshape(6, 1),
        ),
    ],
)
def test_operators_that_move_strings(backend, nodes, expected):
    constants = """<int64[1] last = {-1}, int64[4] pads = {0, 1, 0, 0},
        string fig = {"fig"}, string other = {"?"}>"""
    model = parse(f"g (string[a, b] x) => (string[] y) {constants} {{ {nodes} }}")
    model.graph.output[0].ClearField("type")
    assert_runs(backend.session(model), {"x": WORDS}, expected)


def test_arithmetic_on_strings_is_refused(backend):
    with pytest.raises(errors.NotImplemented, match=r"Add.*strings"):
        backend.session(parse("g (string[2] x) => (string[] y) { y = Add(x, x) }"))


def run_node(backend, op, x, outputs=("y",), **attributes):
    model = make_model(helper.make_node(op, ["x"], outputs, **attributes), {"x": x}, outputs)
    return [y.tolist() for y in backend.session(model).run(None, {"x": x})]


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        (np.float32([0.1, -2.5, np.inf, -np.inf]), ["0.1", "-2.5", "INF", "-INF"]),
        (np.float64([1 / 3]), ["0.3333333333333333"]),
        (ints([2**63 - 1, -5]), ["9223372036854775807", "-5"]),
        (np.uint64([2**64 - 1]), ["18446744073709551615"]),
    ],
)
def test_numbers_to_strings_and_back(backend, numbers, text):
    assert run_node(backend, "Cast", numbers, to=TensorProto.STRING) == [text]
    to = helper.np_dtype_to_tensor_dtype(numbers.dtype)
    assert run_node(backend, "Cast", strings(text), to=to) == [numbers.tolist()]


def test_other_spellings_of_numbers(backend):
    (y,) = run_node(backend, "Cast", strings(["+inf", "1E2", " 3 ", "nan"]), to=TensorProto.FLOAT)
    np.testing.assert_array_equal(y, [np.inf, 100, 3, np.nan])
    assert run_node(backend, "Cast", strings(["100.5"]), to=TensorProto.INT32) == [[100]]
    with pytest.raises(errors.InvalidArgument, match='"twelve" is not a number'):
        run_node(backend, "Cast", strings(["twelve"]), to=TensorProto.FLOAT)


@pytest.mark.parametrize("delimiter", [None, ",", ", "])
@pytest.mark.parametrize("maxsplit", [None, 0, 1])
def test_string_split(backend, delimiter, maxsplit):
    texts = ["a, b,,c", "  one\ttwo  three", ",", "é"]
    rows = [text.split(delimiter, -1 if maxsplit is None else maxsplit) for text in texts]
    padded = [row + [""] * (max(map(len, rows)) - len(row)) for row in rows]
    attributes = {"delimiter": delimiter, "maxsplit": maxsplit}
    found = run_node(backend, "StringSplit", strings(texts), ["y", "n"], **attributes)
    assert found == [padded, [len(row) for row in rows]]


def test_string_normalizer_knows_more_than_ascii(backend):
    x = strings(["École", "ПРИВЕТ", "Über", "grüßen 𐐨"])
    attributes = {"case_change_action": "UPPER", "stopwords": ["привет"]}
    assert run_node(backend, "StringNormalizer", x, **attributes) == [["ÉCOLE", "ÜBER", "GRÜßEN 𐐀"]]


@pytest.mark.parametrize("pattern", [r"(a|b)*", r"(?i)\w+\.org", r".{3}", r"(a*)*c", r"\\p"])
def test_regex_full_match(backend, pattern):
    texts = ["abba", "ONNX.org", "süß", "", "\\p", "b" * 50_000]
    expected = [re.fullmatch(pattern, text, re.ASCII) is not None for text in texts]
    assert run_node(backend, "RegexFullMatch", strings(texts), pattern=pattern) == [expected]


@pytest.mark.parametrize("pattern", [r"\p{Greek}+", r"(?i)ΛΌΓΟΣ", r"\A\PN{5}\z"])
def test_regex_full_match_takes_all_of_re2(backend, pattern):
    found = run_node(backend, "RegexFullMatch", strings(["λόγος", "word"]), pattern=pattern)
    assert found == [[True, False]]


@pytest.mark.parametrize("pattern", [r"(a)\1", "(unclosed"])
def test_a_pattern_that_cannot_be_matched_is_an_error(backend, pattern):
    with pytest.raises(errors.Error, match="malformed"):
        run_node(backend, "RegexFullMatch", strings(["a"]), pattern=pattern)


@pytest.mark.parametrize(
    ("mode", "expected"), [("TF", [3, 2, 2]), ("IDF", [0.5, 2, 4]), ("TFIDF", [1.5, 4, 8])]
)
def test_tf_idf_on_strings(backend, mode, expected):
    found = run_node(
        backend,
        "TfIdfVectorizer",
        strings(["a", "a", "b", "a", "c", "c", "b"]),
        mode=mode,
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=1,
        pool_strings=["a", "b", "a", "b"],
        ngram_counts=[0, 2],
        ngram_indexes=[0, 1, 2],
        weights=[0.5, 2.0, 4.0],
    )
    assert found == [expected]
