"""ONNX Runtime as a back end, for operators that it alone defines."""

import onnx
import onnxruntime

from one_node import assert_same, run


class OnnxRuntime:
    @staticmethod
    def session(model, level="none"):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        if level == "none":
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def assert_as_in_ort(backend, op, *inputs, tolerance=2e-5, opset=22, **options):
    expected = run(OnnxRuntime, op, *inputs, opset=opset, level="none", **options)
    assert_same(run(backend, op, *inputs, opset=opset, **options), expected, tolerance, tolerance)


def variants(session):
    return session.counters()["variants_built"]
