"""What a model costs at one shape, counted from its ONNX graph and no runtime's plan of it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import onnx

#: Measured on an H100 80GB HBM3.
BYTES_PER_SECOND = 3.0e12
FLOPS_PER_SECOND = {"fp16": 798e12, "tf32": 399e12}


@dataclass(frozen=True)
class Value:
    dtype: int
    shape: tuple[int, ...]

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    def bytes(self, precision: str) -> int:
        if precision == "fp16" and self.dtype == onnx.TensorProto.FLOAT:
            return 2 * self.elements
        return self.elements * onnx.helper.tensor_dtype_to_np_dtype(self.dtype).itemsize


Values = Mapping[str, Value]


def stored_values(graph: onnx.GraphProto) -> dict[str, Value]:
    """The weights: initialisers, and tensors in Constant nodes."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    return {name: Value(it.data_type, tuple(it.dims)) for name, it in tensors.items()}


def flops(node: onnx.NodeProto, values: Values) -> int:
    """Only products count, at two for each multiply and add."""
    if node.op_type not in ("Conv", "ConvTranspose", "MatMul", "Gemm"):
        return 0
    x, weights, y = values[node.input[0]], values[node.input[1]], values[node.output[0]]
    match node.op_type:
        case "Conv":
            return 2 * y.elements * math.prod(weights.shape[1:])
        case "ConvTranspose":
            return 2 * x.elements * math.prod(weights.shape[1:])
        case "MatMul":
            return 2 * y.elements * x.shape[-1]
        case _:
            return 2 * x.elements * y.shape[1]


def least_bytes(graph: onnx.GraphProto, values: Values, precision: str) -> int:
    """Each input, output and weight moves once; of a table, only the rows that are looked up."""
    moved = {it.name: values[it.name].bytes(precision) for it in (*graph.input, *graph.output)}
    weights = stored_values(graph)
    for node in graph.node:
        for name in weights.keys() & node.input:
            read = weights[name].bytes(precision)
            if node.op_type == "Gather" and name == node.input[0]:
                read = min(read, values[node.output[0]].bytes(precision))
            moved[name] = max(moved.get(name, 0), read)
    return sum(moved.values())


def peak_activation_bytes(graph: onnx.GraphProto, values: Values, precision: str) -> int:
    """The most that is live at once of all that depends on an input, in the file's order."""
    last_use = {name: index for index, node in enumerate(graph.node) for name in node.input}
    last_use |= {output.name: len(graph.node) for output in graph.output}
    live = {it.name: values[it.name].bytes(precision) for it in graph.input}
    peak = 0
    for index, node in enumerate(graph.node):
        if live.keys() & node.input:
            live |= {name: values[name].bytes(precision) for name in node.output if name}
            peak = max(peak, sum(live.values()))
            live = {name: size for name, size in live.items() if last_use.get(name, 0) > index}
    return peak


def count(graph: onnx.GraphProto, values: Values, precision: str) -> dict[str, float]:
    work = sum(flops(node, values) for node in graph.node)
    moved = least_bytes(graph, values, precision)
    return {
        "flops": work,
        "least_bytes": moved,
        "floor": 1e3 * max(work / FLOPS_PER_SECOND[precision], moved / BYTES_PER_SECOND),
        "weight_bytes": sum(value.bytes(precision) for value in stored_values(graph).values()),
        "activation_bytes": peak_activation_bytes(graph, values, precision),
    }
