"""Trained models do their tasks in TF32, the GPU's default, and in fp16, on long inputs too."""

import numpy as np
import pytest
import store
import tasks

from peer import OnnxRuntime

pytestmark = pytest.mark.parametrize("precision", ["fp32", "fp16"])


def sessions(backend, name, precision):
    model = store.model(name)
    return backend.session(model, precision=precision, use_tf32=True), OnnxRuntime.session(model)


def test_the_recognizer_reads_a_long_line(backend, precision):
    line = tasks.render([" ".join(tasks.LINES * 3)], 48, 3200, 32)[None]
    ours, theirs = (
        session.run(None, {"x": line})[0][0]
        for session in sessions(backend, "ocr_recognizer.onnx", precision)
    )
    sure = theirs.max(1) > 0.6
    assert (theirs.argmax(1)[sure] != 0).sum() > 100
    np.testing.assert_array_equal(ours.argmax(1)[sure], theirs.argmax(1)[sure])


def test_the_detector_marks_the_same_text_on_a_page(backend, precision):
    page = tasks.render(tasks.LINES * 5, 736, 640, 24)[None]
    ours, theirs = (
        session.run(None, {"x": page})[0] > 0.3
        for session in sessions(backend, "ocr_detector.onnx", precision)
    )
    assert theirs.mean() > 0.01
    assert (ours != theirs).sum() < 0.01 * theirs.sum()


@pytest.mark.heavy
def test_silero_does_not_drift_over_a_minute(backend, precision):
    sound = np.resize(tasks.speech(16000), (1, 60 * 16000))
    ours, theirs = (
        tasks.listen(session, sound, 16000)[0]
        for session in sessions(backend, "silero.onnx", precision)
    )
    assert ((ours > 0.5) != (theirs > 0.5)).mean() < 0.005
    assert abs(ours - theirs).mean() < 0.005
