"""Builds small ONNX models for tests."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def make_model(nodes, inputs, outputs, initializers=None, opset=21, **model_fields):
    """A model of `nodes`, which is one node or a list of them.

    `inputs` and `outputs` are lists of ValueInfoProtos or names, or dicts from a name to an
    example array, a `(dtype, shape)` pair, or None for no declared type. A dtype is NumPy's or
    ONNX's; a shape holds sizes, names and Nones, or is None for no declared rank.
    `initializers` is a dict of arrays or a list of TensorProtos. `opset` is the version of the
    default domain, or a dict by domain; other domains that the nodes use get version 1.
    """
    nodes = [nodes] if isinstance(nodes, onnx.NodeProto) else list(nodes)
    if isinstance(initializers, dict):
        initializers = [numpy_helper.from_array(np.asarray(v), k) for k, v in initializers.items()]
    graph = helper.make_graph(nodes, "test", _declare(inputs), _declare(outputs), initializers)
    versions = {node.domain: 1 for node in nodes if node.domain}
    versions |= opset if isinstance(opset, dict) else {"": opset}
    imports = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    # The oldest format that holds these opsets, so that ONNX Runtime loads the model too.
    oldest = max(helper.find_min_ir_version_for(imports, ignore_unknown=True), 7)
    model_fields.setdefault("ir_version", oldest)
    return helper.make_model(graph, opset_imports=imports, **model_fields)


def _declare(values):
    if isinstance(values, dict):
        return [_value_info(name, declared) for name, declared in values.items()]
    return [_value_info(value, None) if isinstance(value, str) else value for value in values]


def _value_info(name, declared):
    if declared is None:
        return helper.make_empty_tensor_value_info(name)
    dtype, shape = declared if isinstance(declared, tuple) else (declared.dtype, declared.shape)
    if not isinstance(dtype, int):
        dtype = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, dtype, shape)
