"""A model without its large weights, of which only the mean and the spread are kept."""

import zlib

import numpy as np
import onnx
from onnx import helper, numpy_helper

LARGEST_KEPT = 4096


def strip(path):
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        weights = numpy_helper.to_array(tensor)
        if weights.size > LARGEST_KEPT:
            summary = f"{weights.mean(dtype=float)} {weights.std(dtype=float)}"
            fields = {"name": tensor.name, "dims": weights.shape, "data_type": tensor.data_type}
            tensor.CopyFrom(onnx.TensorProto(**fields, doc_string=summary))
    return zlib.compress(model.SerializeToString())


def refill(skeleton):
    model = onnx.load_from_string(zlib.decompress(skeleton))
    rng = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if np.prod(tensor.dims) > LARGEST_KEPT:
            mean, spread = map(float, tensor.doc_string.split())
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            weights = mean + spread * rng.standard_normal(tuple(tensor.dims), np.float32)
            if dtype.kind in "iu":
                weights = weights.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
            tensor.raw_data = weights.astype(dtype).tobytes()
    return model.SerializeToString()
