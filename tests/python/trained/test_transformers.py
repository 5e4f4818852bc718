"""An encoder in three forms, and two decoders with a key/value cache, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
import store

from one_node import assert_same
from peer import OnnxRuntime, variants

pytestmark = pytest.mark.heavy

SENTENCES = [
    "A man is playing a guitar on the stage.",
    "Someone performs music.",
    "The central bank raised its interest rate for the third time this year.",
]


def tokenizer(name):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(store.path(f"{name}_tokenizer.json")))


def embed(session, sentences):
    """The tokens' states, with zeros for padding."""
    words = tokenizer("minilm")
    words.enable_padding()
    encodings = words.encode_batch(sentences)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feed = {
        name: np.array([getattr(e, field) for e in encodings]) for name, field in fields.items()
    }
    return session.run(None, feed)[0] * feed["attention_mask"][..., None].astype(np.float32)


def directions(states):
    total = states.sum(1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


@pytest.mark.parametrize("form", ["minilm", "minilm_optimized", "minilm_quantized"])
def test_minilm_embeds_sentences(backend, form):
    model = store.model(f"{form}.onnx")
    ours, theirs = backend.session(model), OnnxRuntime.session(model)
    counts = set()
    for sentences in (SENTENCES[:1], SENTENCES[1:], SENTENCES):
        actual, expected = embed(ours, sentences), embed(theirs, sentences)
        if form == "minilm_quantized":
            # One rounding error can move a code by a whole step, and later layers spread that.
            assert (directions(actual) * directions(expected)).sum(1).min() > 0.995
        else:
            assert_same(actual, expected, atol=1e-4)
        counts.add(variants(ours))
    assert len(counts) == 1
    if store.is_trained(f"{form}.onnx"):
        _, music, bank = directions(actual) @ directions(actual)[0]
        assert music > bank + 0.2


def test_the_optimized_minilm_has_fused_operators():
    model = store.model("minilm_optimized.onnx")
    graph = (onnx.load if isinstance(model, str) else onnx.load_from_string)(model).graph
    assert {"Attention", "BiasGelu", "SkipLayerNormalization"} <= {n.op_type for n in graph.node}


def decode(session, prompt, context, count):
    """Greedily: each step's logits, as [batch, step, token]. `context` is given the step."""
    pasts = [i for i in session.get_inputs() if i.name.startswith("past.")]
    cache = [np.zeros((len(prompt), past.shape[1], 0, 64), np.float32) for past in pasts]
    ids, steps = prompt, []
    for step in range(count):
        feed = {past.name: array for past, array in zip(pasts, cache, strict=True)}
        logits, *cache = session.run(None, {"input_ids": ids, **context(step), **feed})
        steps.append(logits[:, -1])
        ids = logits[:, -1:].argmax(-1)
    return np.stack(steps, 1)


def same_tokens(actual, expected):
    assert_same(actual, expected, atol=1e-4 * abs(expected).max())
    assert_same(actual.argmax(-1), expected.argmax(-1))
    return actual.argmax(-1).tolist()


def test_distilgpt2_continues_two_prompts(backend):
    words = tokenizer("distilgpt2")
    words.enable_padding(direction="left")
    encodings = words.encode_batch(["Monday, Tuesday, Wednesday, Thursday,", "Once upon a"])
    prompt, mask = np.array([[e.ids, e.attention_mask] for e in encodings]).swapaxes(0, 1)

    def context(step):
        return {"attention_mask": np.pad(mask, [(0, 0), (0, step)], constant_values=1)}

    model = store.model("distilgpt2.onnx")
    ours, theirs = backend.session(model), OnnxRuntime.session(model)
    tokens = same_tokens(decode(ours, prompt, context, 12), decode(theirs, prompt, context, 12))
    assert variants(ours) == 0
    if store.is_trained("distilgpt2.onnx"):
        assert [words.decode(row[:1]) for row in tokens] == [" Friday", " time"]


def test_whisper_transcribes_a_sentence(backend):
    words = tokenizer("whisper")
    start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    prompt = np.array([[words.token_to_id(token) for token in start]])
    features = np.load(store.path("speech_features.npy"))
    encoder, decoder = store.model("whisper_encoder.onnx"), store.model("whisper_decoder.onnx")

    def transcribe(runtime):
        (states,) = runtime.session(encoder).run(None, {"features": features})
        return decode(runtime.session(decoder), prompt, lambda _: {"states": states}, 11)

    (tokens,) = same_tokens(transcribe(backend), transcribe(OnnxRuntime))
    if store.is_trained("whisper_decoder.onnx"):
        assert words.decode(tokens).strip() == store.SENTENCE
