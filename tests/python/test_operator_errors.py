"""A malformed node or a bad index gives an error that names the node and the cause."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from one_node import Fixed, Node, assert_same, ints, normal, run
from subito import errors

X = normal(2, 3)
IMAGE = normal(1, 3, 4, 4)
ONE = np.float32(1)
PAIR = helper.make_tensor("", TensorProto.FLOAT, [2], [1, 2])

MALFORMED = [
    ("Add", [X, X.T], {}, "do not broadcast"),
    ("Add", [X, X.astype(np.int32)], {}, "one type"),
    ("Sqrt", [X.astype(np.int32)], {}, "not defined for int32"),
    ("BitShift", [[1], [1]], {"direction": "UP"}, "direction"),
    ("BitShift", [[1], [1]], {}, "direction"),
    ("Clip", [X, X], {}, "min must have shape"),
    ("Gelu", [X], {"approximate": "fast"}, "approximate"),
    ("Softmax", [X], {"axis": 2}, "no axis 2"),
    ("Cast", [X], {"to": 99}, "99"),
    ("Cast", [X], {"to": TensorProto.FLOAT8E8M0, "round_mode": "odd"}, "round_mode"),
    ("BitCast", [X], {"to": TensorProto.INT64}, "32 bits"),
    ("Reshape", [X, ints(4, 2)], {}, "counts differ"),
    ("Reshape", [X, ints(4, -1)], {}, "counts differ"),
    ("Reshape", [X, ints(-1, -1)], {}, "only one"),
    ("Reshape", [X, ints(-2, -3)], {}, "negative"),
    ("Reshape", [X, ints(2, 3, 0)], {}, "lacks"),
    ("Reshape", [X[:0], ints(0, -1)], {"allowzero": 1}, "any size"),
    ("Reshape", [X, ints(2**40, 2**40)], {}, "64 bits"),
    ("Flatten", [X], {"axis": 3}, "no axis 3"),
    ("Squeeze", [X, ints(0)], {}, "size 1"),
    ("Unsqueeze", [X, ints(0, -4)], {}, "twice"),
    ("Transpose", [X], {"perm": [0]}, "perm has length 1"),
    ("Transpose", [X], {"perm": [1, 1]}, "twice"),
    ("Concat", [X, X.T], {"axis": 0}, "cannot concatenate"),
    ("Expand", [X, ints(-1, 3)], {}, "negative"),
    ("Tile", [X, ints(2)], {}, "repeats has length 1"),
    ("Tile", [X, ints(2, -1)], {}, "negative"),
    ("DepthToSpace", [IMAGE], {"blocksize": 2}, "multiple of 4"),
    ("SpaceToDepth", [IMAGE], {"blocksize": 0}, "positive"),
    ("SpaceToDepth", [X], {"blocksize": 1}, "rank 4"),
    ("Slice", [X, ints(0), ints(1), ints(0), ints(0)], {}, "step is 0"),
    ("Slice", [X, ints(0), ints(1, 1)], {}, "ends has length 2"),
    ("Slice", [X, ints(0, 0, 0), ints(1, 1, 1)], {}, "starts has length 3"),
    ("Split", [X, ints(1, 2)], {"outputs": 2}, "cannot split"),
    ("Split", [X, ints(3, -1)], {"outputs": 2}, "negative"),
    ("Split", [X], {"outputs": 2, "axis": 1, "opset": 13}, "cannot split"),
    ("Split", [X], {"outputs": 2, "num_outputs": 3}, "num_outputs"),
    ("Pad", [X, ints(1, 1)], {}, "pads has length 2"),
    ("Pad", [X, ints(-2, 0, -1, 0)], {}, "remove more"),
    ("Pad", [X, ints(1, 1, 1, 1)], {"mode": "mirror"}, "mode"),
    ("Pad", [X[:0], ints(1, 0, 0, 0)], {"mode": "edge"}, "empty axis"),
    ("CenterCropPad", [X, ints(1)], {}, "shape has length 1"),
    ("ConstantOfShape", [ints(-1)], {}, "negative"),
    ("ConstantOfShape", [ints(1)], {"value": PAIR}, "2 elements"),
    ("Range", [0, 5, 0], {}, "delta is 0"),
    ("Range", [[0, 1], 5, 1], {}, "start must have shape"),
    ("OneHot", [[0], Fixed(-2), Fixed([0, 1])], {}, "negative"),
    ("OneHot", [[0], Fixed(2), Fixed([0])], {}, "values must have shape"),
    ("Trilu", [X[0]], {}, "rank 2"),
    ("Gather", [X, Fixed(2)], {}, "out of range"),
    ("Gather", [X, Fixed(-(2**63))], {}, "out of range"),
    ("Gather", [X, ONE], {}, "int32 or int64"),
    ("GatherElements", [X, np.zeros((1, 4), int)], {}, "do not fit"),
    ("GatherND", [X, [[0, 0, 0]]], {}, "do not fit"),
    ("GatherND", [X, [[0]]], {"batch_dims": 1}, "do not fit"),
    ("ScatterND", [X, [[0]], X], {}, "updates must have shape"),
    ("ScatterElements", [X, [[0]], X[:1, :1]], {"reduction": "mean"}, "reduction"),
    ("ReverseSequence", [X, [1, 1, 1]], {"time_axis": 1}, "time_axis"),
    ("ReduceSum", [X, ints(2)], {}, "no axis 2"),
    ("ArgMax", [X[:0]], {}, "is empty"),
    ("CumSum", [X, ints(0, 1)], {}, "axis must have shape"),
    ("TopK", [X, ints(4)], {"outputs": 2}, "cannot take 4"),
    ("TopK", [X, ints(-1)], {"outputs": 2}, "cannot take -1"),
    ("MatMul", [X, X], {}, "cannot multiply"),
    ("Gemm", [X, X.T, X], {}, "broadcast"),
    ("Det", [X], {}, "must have shape"),
    ("Einsum", [X], {"equation": "ij,jk"}, "2 operands"),
    ("Einsum", [X], {"equation": "ijk"}, "does not fit"),
    ("Einsum", [X], {"equation": "i1"}, "only letters"),
    ("Einsum", [X], {"equation": "ij->ii"}, "repeats"),
    ("Einsum", [X], {"equation": "ii"}, "broadcast"),
    ("Conv", [X, X], {}, "rank 3"),
    ("ConvTranspose", [X, X], {}, "rank 3"),
    ("MaxPool", [X], {"kernel_shape": [1]}, "rank 3"),
    ("Col2Im", [normal(1, 1, 1), ints(), ints()], {}, "one spatial axis"),
    ("QuantizeLinear", [X, X[:, 0]], {}, "per-axis"),
    ("QuantizeLinear", [X, X], {"block_size": 2}, "blocked"),
    ("QuantizeLinear", [X, ONE, np.int8(0)], {"output_dtype": TensorProto.UINT8}, "zero point"),
    ("RandomNormal", [], {"shape": [-1]}, "negative"),
    ("RandomUniform", [], {"shape": [1], "dtype": TensorProto.INT32}, "float"),
]
USER_ERRORS = (errors.InvalidArgument, errors.InvalidGraph, errors.NotImplemented)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"), MALFORMED, ids=[row[0] for row in MALFORMED]
)
def test_a_malformed_node_is_refused(cpu, op, inputs, attributes, cause):
    with pytest.raises(USER_ERRORS, match=f'{op} "the node".*{cause}'):
        run(cpu, op, *inputs, **attributes)


def test_a_sequence_length_out_of_range_fails_only_that_run(backend):
    node = Node(backend, "ReverseSequence", X, [0, 1, 0])
    for length in [3, -3, 2**32, -(2**63), 2**63 - 1]:
        with pytest.raises(errors.InvalidArgument, match="ReverseSequence"):
            node(X, [0, length, 0])
        assert_same(node(), X)


def test_nothing_can_be_gathered_from_an_empty_tensor(backend):
    with pytest.raises(errors.InvalidArgument, match="Gather"):
        run(backend, "Gather", X[:0], [0])


def test_a_constant_index_is_checked_against_each_size(backend):
    node = Node(backend, "Gather", X, Fixed(1))
    assert_same(node(X), X[1])
    with pytest.raises(errors.InvalidArgument, match="out of range"):
        node(X[:1])
    assert_same(node(X), X[1])


def test_compress_takes_a_long_condition_only_if_the_excess_is_false(backend):
    node = Node(backend, "Compress", X, [False, True, False], axis=0)
    assert_same(node(), X[1:])
    with pytest.raises(errors.InvalidArgument, match="Compress"):
        node(X, [False, True, True])
