"""Products of 8-bit codes, which are exact, against NumPy."""

import itertools

import numpy as np
import pytest

from one_node import Fixed, Node, assert_same, run

BYTES = [np.uint8, np.int8]


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape, dtype)


def product(a, b, a_zero=0, b_zero=0):
    return ((a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero)).astype(np.int32)


@pytest.mark.parametrize(("a_type", "b_type"), list(itertools.product(BYTES, BYTES)))
@pytest.mark.parametrize("given", [Fixed, np.asarray])
def test_matmul_with_each_kind_of_zero_point(backend, a_type, b_type, given):
    a, b = codes(a_type, 2, 7, 131), codes(b_type, 131, 37)
    middle = np.full(37, 128 if b_type == np.uint8 else 0, b_type)
    for a_zero, b_zero in [
        (None, None),
        (a_type(101), middle),
        (a_type(np.iinfo(a_type).min), b_type(77)),
        (codes(a_type, 2, 7, 1), codes(b_type, 37)),
    ]:
        zeros = [None if zero is None else given(zero) for zero in (a_zero, b_zero)]
        expected = product(a, b, *(zero for zero in (a_zero, b_zero) if zero is not None))
        assert_same(run(backend, "MatMulInteger", a, given(b), *zeros), expected)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 700, 45), (23, 1027, 300)])
def test_a_few_large_weights_side_by_side_do_not_saturate(backend, rows, depth, columns):
    a, b = codes(np.uint8, rows, depth) | 192, codes(np.int8, depth, columns) // 2
    b[:2, 0], b[510:514, 17], b[-3:, -1], b[6:8, 33] = 127, -128, 126, (65, 64)
    a[:, 6:8] = 255
    assert_same(run(backend, "MatMulInteger", a, Fixed(b)), product(a, b))


@pytest.mark.parametrize("level", ["none", "all"])
def test_one_matmul_serves_ragged_and_empty_sizes(backend, level):
    zeros = np.uint8(3), np.int8(-5)
    example = codes(np.uint8, 3, 2, 5), codes(np.int8, 3, 5, 4)
    node = Node(backend, "MatMulInteger", *example, *zeros, level=level)
    for m, k, n in [(1, 1, 1), (13, 1027, 3), (9, 6, 65), (2, 0, 3), (0, 4, 3), (50, 514, 530)]:
        a, b = codes(np.uint8, 3, m, k), codes(np.int8, 3, k, n)
        assert_same(node(a, b), product(a, b, *zeros))


def test_matmul_of_vectors_and_of_constant_left_operands(backend):
    a, b = codes(np.int8, 70, 90), codes(np.uint8, 90, 70)
    zeros = np.int8(9), np.uint8(200)
    for left, right in [(a[0], b), (a, b[:, 0]), (a[0], b[:, 0]), (a, np.stack([b, b[::-1]]))]:
        actual = run(backend, "MatMulInteger", Fixed(left), right, *map(Fixed, zeros))
        assert_same(actual, product(left, right, *zeros))


@pytest.mark.parametrize("weight", [-128, 127])
def test_the_largest_products_do_not_saturate_and_their_sum_wraps(backend, weight):
    a, b = np.full((3, 70_001), 255, np.uint8), np.full((70_001, 5), weight, np.int8)
    assert_same(run(backend, "MatMulInteger", a, Fixed(b)), product(a, b))
