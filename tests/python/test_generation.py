"""BeamSearch, GreedySearch and WhisperBeamSearch on small decoders, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import subito
from models import make_model
from one_node import assert_same, normal
from peer import OnnxRuntime

VOCABULARY, END, PAD = 24, 5, 0
TOKENS = {"eos_token_id": END, "pad_token_id": PAD}


def subgraph(text):
    """One head of 8 features. The weights are in the model's main graph."""
    graph = onnx.parser.parse_graph(text)
    for name, value in {"one": [1], "zero": [0], "two": [2]}.items():
        graph.initializer.append(numpy_helper.from_array(np.int64(value), name))
    return graph


# Each token's logits follow from it and from the sum of the cache, so a beam needs its own past.
GPT = """gpt (int32[b,s] input_ids, int32[b,s] position_ids, int32[b,t] attention_mask,
              float[2,b,1,p,8] past_0) => (float[b,s,24] logits, float[2,b,1,t,8] present_0) {
    words = Gather(table, input_ids)
    places = Gather(positions, position_ids)
    x = Add(words, places)
    head = Unsqueeze(x, one)
    half = Unsqueeze(head, zero)
    fresh = Concat<axis=0>(half, half)
    present_0 = Concat<axis=3>(past_0, fresh)
    both = ReduceSum<keepdims=0>(present_0, zero)
    keys = Squeeze(both, one)
    visible = Cast<to=1>(attention_mask)
    row = Unsqueeze(visible, one)
    context = MatMul(row, keys)
    mixed = Add(x, context)
    hidden = Sin(mixed)
    logits = MatMul(hidden, projection)
}"""

DECODER_STEP = """
    x = Gather(table, {tokens})
    fresh = Unsqueeze(x, one)
    present_key_self_0 = Concat<axis=2>({past}fresh)
    present_value_self_0 = Neg(present_key_self_0)
    own = ReduceSum<keepdims=0>(present_value_self_0, two)
    other = ReduceSum<keepdims=0>({cross}, two)
    context = Add(own, other)
    mixed = Add(x, context)
    hidden = Sin(mixed)
    logits = MatMul(hidden, projection)
"""
SELF = "float[b,1,{1},8] {0}_key_self_0, float[b,1,{1},8] {0}_value_self_0"
CROSS = "float[b,1,e,8] {0}_key_cross_0, float[b,1,e,8] {0}_value_cross_0"


def encoder(is_whisper, does_first_step):
    inputs = (
        "float[b,e,8] encoder_input_ids"
        if is_whisper
        else "int32[b,e] encoder_input_ids, int32[b,e] encoder_attention_mask"
    )
    body = (
        "encoder_hidden_states = Sin(encoder_input_ids)"
        if is_whisper
        else """
        words = Gather(table, encoder_input_ids)
        visible = Cast<to=1>(encoder_attention_mask)
        column = Unsqueeze(visible, two)
        encoder_hidden_states = Mul(words, column)"""
    )
    body += """
        present_key_cross_0 = Unsqueeze(encoder_hidden_states, one)
        present_value_cross_0 = Neg(present_key_cross_0)"""
    outputs = CROSS.format("present")
    if does_first_step:
        inputs += ", int32[b,s] decoder_input_ids"
        first = "float[b,s,24] logits, float[b,e,8] encoder_hidden_states"
        outputs = f"{first}, {SELF.format('present', 's')}, {outputs}"
        body += DECODER_STEP.format(
            tokens="decoder_input_ids", past="", cross="present_value_cross_0"
        )
    return subgraph(f"encoder ({inputs}) => ({outputs}) {{ {body} }}")


def decoder(is_whisper, tokens=1):
    mask = "" if is_whisper else "int32[b,e] encoder_attention_mask,"
    caches = f"{SELF.format('past', 'p')}, {CROSS.format('past')}"
    inputs = f"int32[b,{tokens}] input_ids, {mask} {caches}"
    outputs = f"float[b,{tokens},24] logits, {SELF.format('present', 't')}"
    body = DECODER_STEP.format(
        tokens="input_ids", past="past_key_self_0, ", cross="past_value_cross_0"
    )
    return subgraph(f"decoder ({inputs}) => ({outputs}) {{ {body} }}")


INPUTS = "input_ids max_length min_length num_beams num_return_sequences length_penalty"
INPUTS += " repetition_penalty vocab_mask prefix_vocab_mask attention_mask"
INPUTS += " decoder_input_ids logits_processor"


def search(op, given, outputs, **attributes):
    """The model and its feed."""
    feed = {name: np.array([it] if np.isscalar(it) else it) for name, it in given.items()}
    feed = {
        name: it.astype(np.float32 if it.dtype.kind == "f" else np.int32)
        for name, it in feed.items()
    }
    names = INPUTS.split()
    if op == "GreedySearch":
        names = names[:3] + names[6:10]
    inputs = [name if name in feed else "" for name in names]
    node = helper.make_node(op, inputs, outputs, domain="com.microsoft", **TOKENS, **attributes)
    weights = {
        "table": normal(VOCABULARY, 8),
        "positions": normal(40, 8),
        "projection": normal(8, VOCABULARY),
    }
    declared = {name: (it.dtype, [None] * it.ndim) for name, it in feed.items()}
    return make_model(node, declared, outputs, weights, opset=17), feed


def check(backend, op, given, outputs=("sequences", "sequences_scores"), **attributes):
    model, feed = search(op, given, list(outputs), **attributes)
    expected = OnnxRuntime.session(model).run(None, feed)
    assert_same(backend.session(model).run(None, feed), expected, 1e-4, 1e-4)
    return expected[0]


PROMPTS = [[PAD, PAD, 7, 9], [3, 11, 2, 20], [PAD, 6, 6, 6]]
BEAMS = {"max_length": 14, "min_length": 0, "num_beams": 4, "num_return_sequences": 3}
BEAMS["length_penalty"] = 1.0
RULES = [
    {},
    {"min_length": 9, "repetition_penalty": 1.7},
    {"vocab_mask": np.arange(VOCABULARY) % 3 != 1},
    {"prefix_vocab_mask": normal(3, VOCABULARY) > 0},
    {"attention_mask": [[0, 1, 1, 1], [1, 0, 1, 1], [1, 1, 1, 1]]},
]


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("ngram", [0, 2])
def test_greedy_search(backend, rules, ngram):
    given = {"input_ids": PROMPTS, "max_length": 10, "min_length": 0, **rules}
    check(
        backend,
        "GreedySearch",
        given,
        ["sequences"],
        decoder=subgraph(GPT),
        no_repeat_ngram_size=ngram,
    )


@pytest.mark.parametrize("rules", [*RULES, {"length_penalty": 0.3}, {"length_penalty": 2.0}])
@pytest.mark.parametrize("early_stopping", [0, 1])
def test_beam_search(backend, rules, early_stopping):
    given = {"input_ids": PROMPTS, **BEAMS, **rules}
    check(
        backend,
        "BeamSearch",
        given,
        decoder=subgraph(GPT),
        early_stopping=early_stopping,
        no_repeat_ngram_size=3,
    )


def test_the_scores_of_each_step(backend):
    given = {"input_ids": PROMPTS, **BEAMS, "max_length": 7}
    check(
        backend,
        "BeamSearch",
        given,
        ["sequences", "sequences_scores", "scores"],
        decoder=subgraph(GPT),
    )


@pytest.mark.parametrize("does_first_step", [False, True])
def test_t5(backend, does_first_step):
    graphs = {"encoder": encoder(False, does_first_step), "decoder": decoder(False)}
    given = {"input_ids": [[PAD, 4, 9, PAD], [3, 11, 2, 20]], **BEAMS}
    outputs = ["sequences", "sequences_scores"]
    model, feed = search(
        "BeamSearch", given, outputs, model_type=1, decoder_start_token_id=1, **graphs
    )
    # In a batch, ONNX Runtime judges by one prompt's scores whether the next is done.
    theirs = OnnxRuntime.session(model)
    alone = [theirs.run(None, feed | {"input_ids": row[None]}) for row in feed["input_ids"]]
    expected = [np.concatenate(it) for it in zip(*alone, strict=True)]
    assert_same(backend.session(model).run(None, feed), expected, 1e-4, 1e-4)


@pytest.mark.parametrize("timestamps", [0, 1])
@pytest.mark.parametrize("tokens", [1, "all"])
def test_whisper(backend, timestamps, tokens):
    graphs = {"encoder": encoder(True, True), "decoder": decoder(True, tokens)}
    special = {"decoder_start_token_id": 6, "translate_token_id": 7, "transcribe_token_id": 8}
    special |= {
        "start_of_lm_token_id": 9,
        "no_timestamps_token_id": 11,
        "beginning_timestamp_token_id": 12,
    }
    given = {
        "input_ids": normal(2, 5, 8),
        **BEAMS,
        "decoder_input_ids": [[6, 8], [6, 7]],
        "logits_processor": timestamps,
    }
    check(
        backend,
        "WhisperBeamSearch",
        given,
        model_type=2,
        no_speech_token_id=10,
        **special,
        **graphs,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_length": 4}, "the prompt has 4 tokens"),
        ({"num_return_sequences": 5}, "must be 1 to 4"),
        ({"num_beams": 0}, "num_beams is 0"),
        ({"vocab_mask": [1, 1]}, "needs 24"),
        ({"input_ids": [[99]]}, "Gather"),
    ],
)
def test_a_bad_request_is_an_error(backend, change, message):
    good = {"input_ids": PROMPTS, **BEAMS, "vocab_mask": [1] * VOCABULARY}
    model, feed = search("BeamSearch", good, ["sequences"], decoder=subgraph(GPT))
    session = backend.session(model)
    with pytest.raises(subito.errors.InvalidArgument, match=message):
        session.run(None, search("BeamSearch", good | change, ["sequences"])[1])
    assert session.run(None, feed)[0].shape == (3, 3, 14)
