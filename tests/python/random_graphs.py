"""Seeded random ONNX graphs over inputs with symbolic sizes.

A graph is grown one operator at a time. Each value carries its array for every request of a
sequence, computed with NumPy in float64, so an operator is kept only if it suits them all.
"""

from dataclasses import dataclass

import numpy as np
from onnx import helper

from models import make_model

# The (n, m) of the requests. A size of 1 or two equal sizes tempt a compiler into assumptions.
SIZES = [(2, 3), (3, 5), (1, 4), (4, 4), (2, 1)]
INPUT_SHAPES = [("n", 4, "m"), ("n", 4, "m"), ("n", 2, "m", 6), ("m", 4), (4, 6), ("n", 1, 1)]
MOST_ELEMENTS = 4000


class UnsuitableError(Exception):
    """The operator does not fit the values that were drawn."""


def require(condition):
    if not condition:
        raise UnsuitableError


@dataclass(frozen=True)
class Value:
    name: str
    arrays: list

    @property
    def rank(self):
        return self.arrays[0].ndim

    def size(self, axis):
        """The size of an axis, or None if it differs between requests."""
        sizes = {array.shape[axis] for array in self.arrays}
        return sizes.pop() if len(sizes) == 1 else None


class RandomGraph:
    def __init__(self, seed, length):
        self.random = np.random.default_rng(seed)
        self.nodes, self.initializers, self.declared = [], {}, {}
        self.inputs = [self._input(self.choose(INPUT_SHAPES)) for _ in range(2)]
        self.values = list(self.inputs)
        while len(self.values) < len(self.inputs) + length:
            self._grow()
        used = {name for node in self.nodes for name in node.input}
        self.outputs = [
            value
            for value in self.values[len(self.inputs) :]
            if value.name not in used or self.random.random() < 0.1
        ]

    def model(self):
        outputs = {value.name: (np.float32, None) for value in self.outputs}
        return make_model(self.nodes, self.declared, outputs, self.initializers)

    def requests(self):
        """Pairs of a feed and its expected outputs."""
        for i in range(len(SIZES)):
            feed = {value.name: value.arrays[i].astype(np.float32) for value in self.inputs}
            yield feed, [value.arrays[i] for value in self.outputs]

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def pick(self):
        """A value, most often the last, so that chains form."""
        return self.values[-1] if self.random.random() < 0.6 else self.choose(self.values)

    def axis(self, x):
        require(x.rank > 0)
        return int(self.random.integers(x.rank))

    def constant(self, array):
        array = np.asarray(array)
        name = f"c{len(self.initializers)}"
        self.initializers[name] = array.astype(np.float32) if array.dtype.kind == "f" else array
        return Value(name, [array] * len(SIZES))

    def weights(self, *shape):
        require(None not in shape)
        return self.constant(self._normal(shape) / 2)

    def add(self, op, inputs, function, **attributes):
        """Adds a node, whose result is `function` of its inputs' arrays."""
        try:
            requests = zip(*(value.arrays for value in inputs), strict=True)
            arrays = [np.asarray(function(*operands)) for operands in requests]
        except (ValueError, IndexError) as error:
            raise UnsuitableError from error
        require(all(0 < array.size <= MOST_ELEMENTS and array.ndim <= 5 for array in arrays))
        require(all(np.abs(array).max() < 30 for array in arrays if array.dtype.kind == "f"))
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [x.name for x in inputs], [name], **attributes))
        return Value(name, arrays)

    def _normal(self, shape):
        return self.random.standard_normal(shape).astype(np.float32).astype(np.float64)

    def _input(self, shape):
        name = f"x{len(self.declared)}"
        self.declared[name] = (np.float32, shape)
        shapes = [[{"n": n, "m": m}.get(size, size) for size in shape] for n, m in SIZES]
        return Value(name, [self._normal(sizes) for sizes in shapes])

    def _grow(self):
        count = len(self.nodes)
        try:
            self.values.append(self.choose(OPERATORS)(self, self.pick()))
        except UnsuitableError:
            del self.nodes[count:]


def unary(g, x):
    op, function = g.choose(
        [
            ("Relu", lambda a: np.maximum(a, 0)),
            ("LeakyRelu", lambda a: np.where(a < 0, a * 0.01, a)),
            ("Tanh", np.tanh),
            ("Neg", np.negative),
            ("Sigmoid", lambda a: 1 / (1 + np.exp(-a))),
        ]
    )
    return g.add(op, [x], function)


def binary(g, x, y=None):
    op, function = g.choose(
        [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply), ("Max", np.maximum)]
    )
    y = y or g.choose(g.values)
    return g.add(op, g.choose([[x, y], [y, x]]), function)


def with_constant(g, x):
    shape = [g.choose([1, x.size(axis) or 1]) for axis in range(x.rank)]
    return binary(g, x, g.choose([g.weights(*shape), g.constant(g.choose([0.0, 1.0, 0.5]))]))


def transpose(g, x):
    require(x.rank > 1)
    order = g.random.permutation(x.rank).tolist()
    return g.add("Transpose", [x], lambda a: a.transpose(order), perm=order)


def shape_of(g, x, start=0, end=None):
    end = x.rank if end is None else end
    return g.add("Shape", [x], lambda a: np.array(a.shape[start:end]), start=start, end=end)


def regroup(g, x):
    """Merges two axes, or splits one."""
    axis = g.axis(x)
    middle, end = g.choose([([-1], axis + 2), ([2, -1], axis + 1), ([-1, 2], axis + 1)])
    require(end <= x.rank)
    parts = [g.constant(middle)]
    if axis > 0:
        parts.insert(0, shape_of(g, x, 0, axis))
    if end < x.rank:
        parts.append(shape_of(g, x, end))
    shape = g.add("Concat", parts, lambda *sizes: np.concatenate(sizes), axis=0)
    return g.add("Reshape", [x, shape], np.reshape)


def reshape_like(g, x):
    other = g.choose(g.values)
    require(other.rank > 0)
    return g.add("Reshape", [x, shape_of(g, other)], np.reshape)


def expand(g, x):
    axis = int(g.random.integers(x.rank + 1))
    x = g.add("Unsqueeze", [x, g.constant([axis])], lambda a, _: np.expand_dims(a, axis))
    shape = g.constant([2 if i == axis else 1 for i in range(x.rank)])
    return g.add("Expand", [x, shape], lambda a, _: np.repeat(a, 2, axis))


def slice_axis(g, x):
    axis = g.axis(x)
    start, end, step = g.choose([(0, 2, 1), (1, 99, 1), (0, 99, 2), (-1, -99, -1), (-1, 99, 1)])
    index = (slice(None),) * axis + (slice(start, end, step),)
    bounds = [g.constant([number]) for number in (start, end, axis, step)]
    return g.add("Slice", [x, *bounds], lambda a, *_: a[index])


def concat(g, x):
    axis = g.axis(x)
    others = [g.choose([x, g.choose(g.values), unary(g, x)]) for _ in range(g.choose([1, 2]))]
    parts = g.choose([[x, *others], [*others, x]])
    require(all(part.rank == x.rank for part in parts))
    return g.add("Concat", parts, lambda *arrays: np.concatenate(arrays, axis), axis=axis)


def pad(g, x):
    require(x.rank > 0)
    pads = g.random.choice([0, 0, 0, 1, 2], (2, x.rank))
    mode = g.choose(["constant", "constant", "edge"])
    inputs = [x, g.constant(pads.ravel())]
    return g.add("Pad", inputs, lambda a, _: np.pad(a, pads.T, mode), mode=mode)


def gather(g, x):
    axis = g.axis(x)
    indices = g.constant(g.choose([0, -1, [1, 0, 1], [[0, -1], [-1, 0]]]))
    return g.add("Gather", [x, indices], lambda a, i: np.take(a, i, axis), axis=axis)


def scatter(g, x):
    """Writes a function of the first row over the last."""
    require(x.rank > 0)
    row = g.add("Gather", [x, g.constant([0])], lambda a, i: a[i], axis=0)
    inputs = [x, g.constant([[-1]]), unary(g, row)]
    return g.add("ScatterND", inputs, lambda a, _, updates: np.concatenate([a[:-1], updates]))


def reduce(g, x):
    op, function = g.choose([("ReduceSum", np.sum), ("ReduceMean", np.mean), ("ReduceMax", np.max)])
    axes = tuple({g.axis(x), g.axis(x)})
    keep = g.choose([True, True, False])
    inputs = [x, g.constant(axes)]
    y = g.add(op, inputs, lambda a, _: function(a, axes, keepdims=keep), keepdims=int(keep))
    return binary(g, x, y) if g.random.random() < 0.5 else y


def softmax(g, x):
    axis = g.axis(x)
    return g.add(
        "Softmax", [x], lambda a: np.exp(a) / np.exp(a).sum(axis, None, None, True), axis=axis
    )


def layer_norm(g, x):
    require(x.rank > 0)

    def normalize(a, scale):
        return (a - a.mean(-1, keepdims=True)) / np.sqrt(a.var(-1, keepdims=True) + 0.125) * scale

    return g.add("LayerNormalization", [x, g.weights(x.size(-1))], normalize, epsilon=0.125)


def running_sum(g, x):
    return g.add("CumSum", [x, g.constant(g.axis(x))], np.cumsum)


def matmul(g, x):
    require(x.rank > 0)
    other = g.choose(g.values) if g.random.random() < 0.5 else g.weights(x.size(-1), 4)
    require(other.rank > 0)
    return g.add("MatMul", [x, other], np.matmul)


def attention(g, x):
    require(x.rank > 1)
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    keys = g.add("Transpose", [unary(g, x)], lambda a: a.transpose(order), perm=order)
    scores = g.add("MatMul", [x, keys], np.matmul)
    weights = softmax(g, g.choose([binary, with_constant])(g, scores))
    return g.add("MatMul", [weights, x], np.matmul)


def windows(a, taps, stride, fill):
    """[N, C, output..., taps...], padded by taps // 2."""
    spatial = a.ndim - 2
    a = np.pad(a, [(0, 0)] * 2 + [(taps // 2, taps // 2)] * spatial, constant_values=fill)
    patches = np.lib.stride_tricks.sliding_window_view(a, [taps] * spatial, range(2, a.ndim))
    return patches[(slice(None),) * 2 + (slice(None, None, stride),) * spatial]


def sliding(g, x):
    require(x.rank in (3, 4))
    spatial, taps, stride = x.rank - 2, g.choose([1, 3]), g.choose([1, 1, 2])
    window = {
        "kernel_shape": [taps] * spatial,
        "pads": [taps // 2] * 2 * spatial,
        "strides": [stride] * spatial,
    }
    tap_axes = tuple(range(x.rank, x.rank + spatial))
    if g.random.random() < 0.25:
        return g.add(
            "MaxPool", [x], lambda a: windows(a, taps, stride, -99).max(tap_axes), **window
        )

    def convolve(a, w, bias):
        y = np.tensordot(windows(a, taps, stride, 0), w, [(1, *tap_axes), range(1, w.ndim)])
        return np.moveaxis(y + bias, -1, 1)

    channels = g.choose([2, 4])
    inputs = [x, g.weights(channels, x.size(1), *[taps] * spatial), g.weights(channels)]
    return g.add("Conv", inputs, convolve, **window)


OPERATORS = [
    *[unary, binary, binary, binary, with_constant, transpose, transpose, regroup, regroup],
    *[reshape_like, expand, slice_axis, concat, concat, pad, gather, scatter, reduce, reduce],
    *[softmax, layer_norm, running_sum, matmul, matmul, attention, sliding, sliding, sliding],
]
