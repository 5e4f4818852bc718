"""A product, a convolution or a pool among the nodes that are folded into it, against ONNX Runtime.

Operands are small integers, so each arithmetic must be right to the last bit that it keeps.
"""

import os
import random

import numpy as np
import pytest
from onnx.helper import make_node

from kernel_checks import ARITHMETIC, check, integers

SEEDS = range(int(os.environ.get("SUBITO_RANDOM_KERNELS", "40")))
# By the number of spatial axes: a request that leaves the GPU idle, and one that fills it.
LENGTHS = {1: [(40, 99), (9000, 30000)], 2: [(20, 33), (70, 150)], 3: [(20, 23), (24, 30)]}


class Chain:
    """Each node reads the one before."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.nodes, self.weights, self.last = [], {}, "x"

    def choose(self, *options):
        return self.random.choice(options)

    def some_of(self, steps, *counts):
        for step in self.random.sample(steps, self.choose(*counts)):
            step()

    def add(self, op, *operands, **attributes):
        names = [self.last]
        for operand in operands:
            names.append(operand if isinstance(operand, str) else f"w{len(self.weights)}")
            if not isinstance(operand, str):
                self.weights[names[-1]] = np.asarray(operand)
        self.last = f"v{len(self.nodes)}"
        self.nodes.append(make_node(op, names, [self.last], **attributes))

    def relu(self):
        self.add("Relu")

    def residual(self):
        other = self.last
        self.add("Abs")
        self.add("Add", other)

    def join_along(self, axis):
        other = self.last
        self.add("Neg")
        self.add("Concat", other, axis=axis)


class RandomProduct(Chain):
    def __init__(self, seed):
        super().__init__(seed)
        self.inputs = {}
        self.requests = [
            {"n": self.choose(1, 3), "m": self.random.randint(2, 70)},
            {"n": self.choose(2, 7), "m": self.random.randint(900, 3000)},
        ]
        depth = self.choose(1, 7, 16, 40, 64, 100, 256, 777)
        self.width = self.choose(1, 6, 24, 64, 96, 130, 384)
        if self.choose(False, True):
            other = integers([depth, self.width])
        else:
            other = self.operand("z", self.choose([], [1], ["n"]), depth, self.width)
        self.operand("x", ["n"], "m", depth)
        self.add("MatMul", other)
        self.some_of([self.bias, self.crop, self.join, self.relu, self.residual], 0, 1, 2, 3)
        self.some_of([self.heads, self.transpose, self.pad, self.largest], 0, 1)

    def operand(self, name, batch, rows, columns):
        """An input that is stored as it is, transposed, or inside a wider one."""
        self.last, rank = name, len(batch) + 2
        form = self.choose("plain", "transposed", "inside", "strided")
        if form == "transposed":
            self.inputs[name] = [*batch, columns, rows]
            self.add("Transpose", perm=[*range(rank - 2), rank - 1, rank - 2])
        elif form == "plain":
            self.inputs[name] = [*batch, rows, columns]
        else:
            start, step = self.choose(0, 1, 4, 8), 2 if form == "strided" else 1
            end = start + step * columns
            self.inputs[name] = [*batch, rows, end + self.choose(0, 3, 8)]
            self.add("Slice", [start], [end], [-1], [step])
        if self.choose(False, True):
            self.relu()
        return self.last

    def bias(self):
        self.add(self.choose("Add", "Mul"), integers([self.width]))

    def crop(self):
        start = self.width // 3
        self.add("Slice", [self.choose(0, 1), start], [2**31, 2**31], [1, 2])
        self.width -= start

    def join(self):
        self.join_along(2)
        self.width *= 2

    def heads(self):
        count = self.choose(*[count for count in (1, 2, 3, 4) if self.width % count == 0])
        self.add("Reshape", [0, 0, count, -1])
        self.add("Transpose", perm=self.choose([0, 2, 1, 3], [0, 2, 3, 1]))

    def transpose(self):
        self.add("Transpose", perm=self.choose([0, 2, 1], [1, 0, 2]))

    def pad(self):
        self.add("Pad", [0, 1, 3, 0, 2, 0])

    def largest(self):
        self.add("ReduceMax", [self.choose(0, 1, 2)])


class RandomWindow(Chain):
    def __init__(self, seed):
        super().__init__(seed)
        self.spatial = self.choose(1, 2, 2, 2, 3)
        self.channels = self.choose(1, 2, 3, 4, 8, 13, 16, 32, 40, 64, 128)
        if self.spatial == 3:
            self.channels = min(self.channels, 16)
        self.axes = ["d", "h", "w"][-self.spatial :]
        self.requests = [self._request(*lengths) for lengths in LENGTHS[self.spatial]]
        if self.choose(False, False, True):
            fixed = self.choose(*self.requests)
            self.axes = [fixed[axis] for axis in self.axes]
            self.requests = [{"n": self.choose(1, 2)}, {"n": 5}]
        self.inputs = {"x": ["n", self.channels, *self.axes]}
        before = [self.channels_last, self.pad, self.pad, self.crop, self.join, self.relu]
        self.some_of(before, 0, 1, 1, 2)
        self.choose(self.conv, self.conv, self.conv, self.transposed_conv, self.pool)()
        after = [self.bias, self.crop, self.join, self.pad, self.relu, self.residual]
        self.some_of(after, 0, 1, 2, 3)

    def _request(self, least, most):
        sizes = {axis: self.random.randint(least, most) for axis in self.axes}
        return {"n": self.choose(1, 2, 3), **sizes}

    def each_axis(self, *options):
        if self.choose(False, True):
            return [self.choose(*options)] * self.spatial
        return [self.choose(*options) for _ in range(self.spatial)]

    def channels_last(self):
        if self.last == "x":
            self.inputs = {"x": ["n", *self.axes, self.channels]}
            self.add("Transpose", perm=[0, self.spatial + 1, *range(1, self.spatial + 1)])

    def pad(self):
        self.add("Pad", [0, 0, *self.each_axis(0, 0, 0, 1, 3), 0, 0, *self.each_axis(0, 1, 2, 3)])

    def crop(self):
        starts, ends = self.each_axis(0, 0, 1), self.each_axis(2**31, 2**31, -1)
        self.add("Slice", starts, ends, range(2, 2 + self.spatial), self.each_axis(1, 1, 1, 2))

    def join(self):
        self.join_along(1)
        self.channels *= 2

    def bias(self):
        self.add(self.choose("Add", "Mul"), integers([self.channels] + [1] * self.spatial))

    def window(self):
        taps = self.each_axis(1, 2, 3, 3, 4)
        strides = self.choose(taps, self.each_axis(1, 1, 1, 2, 3))
        pads = [self.random.randrange(size) for size in taps * 2]
        padding = self.choose({}, {"pads": pads}, {"pads": [size // 2 for size in taps * 2]})
        return {"kernel_shape": taps, "strides": strides, **padding}

    def convolution(self):
        """The weights' two leading sizes as in a Conv, and the attributes."""
        inputs = self.channels
        groups = self.choose(1, 1, 1, *[count for count in (2, 4, inputs) if inputs % count == 0])
        self.channels = groups * self.choose(*([1, 2, 8] if groups > 1 else [3, 16, 32, 72, 128]))
        attributes = {"group": groups, "dilations": self.each_axis(1, 1, 1, 2), **self.window()}
        return inputs, groups, attributes

    def conv(self):
        inputs, groups, attributes = self.convolution()
        shape = [self.channels, inputs // groups, *attributes["kernel_shape"]]
        self.add("Conv", integers(shape), **attributes)

    def transposed_conv(self):
        inputs, groups, attributes = self.convolution()
        attributes["strides"] = [min(stride, 5 - self.spatial) for stride in attributes["strides"]]
        shape = [inputs, self.channels // groups, *attributes["kernel_shape"]]
        self.add("ConvTranspose", integers(shape), **attributes)

    def pool(self):
        if self.choose(False, True):
            self.add("MaxPool", **self.window())
        else:
            self.add("AveragePool", count_include_pad=self.choose(0, 1), **self.window())


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [RandomProduct, RandomWindow])
def test_random_kernels(backend, kind, seed):
    case = kind(seed)
    case.nodes[-1].output[0] = "y"
    arithmetic = list(ARITHMETIC)[seed % len(ARITHMETIC)]
    check(backend, arithmetic, case.nodes, case.inputs, case.weights, case.requests)
