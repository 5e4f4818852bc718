"""ONNX's own test suite, with its own tolerances."""

import functools
import itertools
import re

import numpy as np
import onnx
import pytest

from onnx_cases import load_cases
from onnx_exceptions import EXCEPTIONS, EXCEPTIONS_BY_BACKEND, RANDOM_VALUED

all_cases = functools.cache(load_cases)


def pytest_generate_tests(metafunc):
    if "case" in metafunc.fixturenames:
        metafunc.parametrize("case", all_cases(), ids=lambda case: case.name)
    if "node_case" in metafunc.fixturenames:
        cases = [c for c in all_cases() if c.name.startswith("node/") and not reasons_for(c, "cpu")]
        metafunc.parametrize("node_case", cases, ids=lambda case: case.name)


def reasons_for(case, backend_name):
    listed = EXCEPTIONS | EXCEPTIONS_BY_BACKEND.get(backend_name, {})
    return [reason for pattern, reason in listed.items() if re.fullmatch(pattern, case.name)]


def is_text(value):
    if isinstance(value, list):
        return any(is_text(item) for item in value)
    return value is not None and value.dtype.kind in "OSU"


def assert_matches(actual, expected, case):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list)
        for pair in zip(actual, expected, strict=True):
            assert_matches(*pair, case)
    elif is_text(expected):
        assert actual.shape == expected.shape
        assert actual.tolist() == expected.tolist()
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if not re.fullmatch(RANDOM_VALUED, case.name):
            assert_numbers_match(actual, expected, case)


def assert_numbers_match(actual, expected, case):
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(actual, expected)
        return
    # ONNX's runner allows bfloat16 two units in the last place.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    np.testing.assert_allclose(
        actual.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=case.atol
    )


def test_case(backend, case, request):
    for reason in reasons_for(case, backend.name):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    session = backend.session(case.model)
    has_text = False
    for feed, expected in case.data_sets:
        assert_matches(session.run(None, feed), expected, case)
        has_text |= is_text([*feed.values(), *expected])
    if backend.name == "cuda" and not has_text:
        assert session.counters()["host_nodes"] == 0


def test_case_unoptimised_with_symbolic_sizes_and_folded(cpu, node_case):
    feed, expected = node_case.data_sets[0]
    model = onnx.load_from_string(node_case.model)

    def check(level):
        assert_matches(cpu.session(model, level).run(None, feed), expected, node_case)

    check("none")
    tensors = [v for v in model.graph.input if v.name in feed and v.type.HasField("tensor_type")]
    for value in tensors:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    check("all")
    feed = dict(feed)
    for value in tensors:
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(feed.pop(value.name), value.name)
        )
        model.graph.input.remove(value)
    check("all")


@pytest.mark.parametrize(
    "pattern", [*EXCEPTIONS, *itertools.chain(*EXCEPTIONS_BY_BACKEND.values()), RANDOM_VALUED]
)
def test_every_listed_pattern_names_a_case(pattern):
    assert any(re.fullmatch(pattern, case.name) for case in all_cases())
