"""A quantised model is as near to its float model as it is on ONNX Runtime, on real input."""

import numpy as np
import onnx
import pytest
import store
from onnxruntime import quantization
from PIL import Image
from sklearn.datasets import load_sample_images
from tasks import SENTENCES, embed

from peer import OnnxRuntime

pytestmark = pytest.mark.heavy

#: One rounding error can move a code by a step, so two right runtimes' distances differ this much.
NOISE = 1.05


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def views(side):
    """Squares from the corners of scikit-learn's two photographs, as ResNet takes them."""
    corners = [(x, y) for x in (0, 640 - side) for y in (0, 427 - side)]
    squares = [
        Image.fromarray(photo).crop((x, y, x + side, y + side)).resize((224, 224))
        for photo in load_sample_images().images
        for x, y in corners
    ]
    pixels = (np.stack(squares) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"pixels": np.float32(pixels).transpose(0, 3, 1, 2).copy()}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._feeds = map(views, [300, 420])

    def get_next(self):
        return next(self._feeds, None)


@pytest.fixture(scope="module")
def quantized_resnet(tmp_path_factory):
    model = store.model("resnet50.onnx")
    path = tmp_path_factory.mktemp("resnet") / "quantized.onnx"
    source = (onnx.load if isinstance(model, str) else onnx.load_from_string)(model)
    quantization.quantize_static(source, path, Calibration(), per_channel=True)
    return str(path)


def test_resnet50_classifies_photographs(backend, quantized_resnet):
    exact, ours, theirs = (
        session.run(None, views(380))[0]
        for session in (
            OnnxRuntime.session(store.model("resnet50.onnx")),
            backend.session(quantized_resnet),
            OnnxRuntime.session(quantized_resnet),
        )
    )
    assert distance(ours, exact) <= NOISE * distance(theirs, exact)


def test_minilm_embeds_sentences(backend):
    if not store.is_trained("minilm.onnx"):
        pytest.skip("random weights make two unrelated models")
    model = store.model("minilm_quantized.onnx")
    exact = embed(OnnxRuntime.session(store.model("minilm.onnx")), SENTENCES)
    ours, theirs = (embed(it.session(model), SENTENCES) for it in (backend, OnnxRuntime))
    assert distance(ours, exact) <= NOISE * distance(theirs, exact)
