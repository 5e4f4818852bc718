"""Silero's voice detector and a Piper voice, against ONNX Runtime."""

import numpy as np
import pytest
import store

from one_node import assert_same
from peer import OnnxRuntime, variants

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("rate", [16000, 8000])
def test_silero_carries_its_state_across_chunks(backend, rate):
    sound = np.load(store.path("speech.npy")).astype(np.float32)[:: 16000 // rate]
    rows, hop, context = np.stack([sound, sound[::-1]]), rate * 32 // 1000, rate * 4 // 1000

    def listen(session):
        state, heard = np.zeros((2, 2, 128), np.float32), []
        for start in range(context, len(sound) - hop, hop):
            chunk = rows[:, start - context : start + hop]
            speech, state = session.run(
                None, {"input": chunk, "state": state, "sr": np.array(rate)}
            )
            heard.append(speech)
        return np.concatenate(heard, 1), state

    heard, state = listen(backend.session(store.model("silero.onnx")))
    assert_same([heard, state], listen(OnnxRuntime.session(store.model("silero.onnx"))), 1e-3, 1e-4)
    assert heard[0, :20].max() < 0.5 < np.median(heard[0, 40:-40])


def test_piper_says_phrases_of_any_length(backend):
    model = store.model("piper.onnx")
    ours, theirs = backend.session(model), OnnxRuntime.session(model)
    counts = set()
    for words in (3, 9, 2, 5):
        ids = np.array([store.phoneme_ids(" ".join(store.PHONEMES.split()[:words]))])
        without_noise = np.float32([0, 1, 0])
        feed = {"input": ids, "input_lengths": np.array([ids.size]), "scales": without_noise}
        (expected,) = theirs.run(None, feed)
        assert expected.std() > 0
        assert_same(ours.run(None, feed)[0], expected, atol=2e-3 * abs(expected).max())
        counts.add(variants(ours))
    assert len(counts) == 1
