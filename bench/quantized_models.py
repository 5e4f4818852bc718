"""Quantised copies of the models of workloads.py.

`python quantized_models.py FOLDER NAME KIND...` reads FOLDER/NAME.onnx, and writes
FOLDER/NAME_KIND.onnx.
"""

import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, version_converter
from onnxruntime import quantization

from cases import CASES, Array

Feed = dict[str, Array]


class OneBatch(quantization.CalibrationDataReader):
    def __init__(self, feed: Feed) -> None:
        self._feeds = iter([feed])

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


def symmetric(source: Path, target: Path, feed: Feed) -> None:
    """Int8 Q/DQ as ModelOpt places it: before weighted operators, and a convolution's residual."""
    has_convolutions = sum(node.op_type == "Conv" for node in onnx.load(source).graph.node) > 1
    operators = ["Conv", "MatMul", "Gemm"] + ["Add"] * has_convolutions
    options = {
        "ActivationSymmetric": True,
        "QuantizeBias": False,
        "MatMulConstBOnly": True,
        "OpTypesToExcludeOutputQuantization": operators,
    }
    quantization.quantize_static(
        source,
        target,
        OneBatch(feed),
        per_channel=True,
        op_types_to_quantize=operators,
        extra_options=options,
    )


def default(source: Path, target: Path, feed: Feed) -> None:
    quantization.quantize_static(source, target, OneBatch(feed))


def dynamic(source: Path, target: Path, feed: Feed) -> None:
    quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QInt8)


def fp8(source: Path, target: Path, feed: Feed) -> None:
    """E4M3 Q/DQ on both operands of each MatMul with weights, which stay floats in the file."""
    model = version_converter.convert_version(onnx.load(source), 19)
    weights = {it.name: it for it in model.graph.initializer}
    nodes, rounded = [], {}
    model.graph.initializer.append(helper.make_tensor("zero", TensorProto.FLOAT8E4M3FN, [], [0]))

    def through_fp8(name: str, largest: float) -> str:
        if name not in rounded:
            scale, codes, rounded[name] = (f"{name}/{part}" for part in ("scale", "codes", "fp8"))
            model.graph.initializer.append(
                numpy_helper.from_array(np.float32(largest / 448), scale)
            )
            nodes.append(helper.make_node("QuantizeLinear", [name, scale, "zero"], [codes]))
            nodes.append(
                helper.make_node("DequantizeLinear", [codes, scale, "zero"], [rounded[name]])
            )
        return rounded[name]

    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[1] in weights:
            largest = abs(numpy_helper.to_array(weights[node.input[1]])).max()
            # A float's range is wide, so the activations need no calibration.
            node.input[:] = through_fp8(node.input[0], 32), through_fp8(node.input[1], largest)
        nodes.append(node)
    graph = helper.make_graph(
        nodes, "fp8", model.graph.input, model.graph.output, model.graph.initializer
    )
    onnx.save(helper.make_model(graph, opset_imports=model.opset_import, ir_version=9), target)


KINDS: dict[str, Callable[[Path, Path, Feed], None]] = {
    it.__name__: it for it in (symmetric, default, dynamic, fp8)
}

if __name__ == "__main__":
    folder, name = Path(sys.argv[1]), sys.argv[2]
    feed = {"x": CASES[name].make_input(4, CASES[name].points[0][1])}
    for kind in sys.argv[3:]:
        # The quantiser writes files beside its source.
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(shutil.copy(folder / f"{name}.onnx", scratch))
            KINDS[kind](source, folder / f"{name}_{kind}.onnx", feed)
