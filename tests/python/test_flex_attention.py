"""What ONNX's own cases of FlexAttention leave out."""

import numpy as np
import pytest
from onnx import helper

from models import make_model
from one_node import assert_same, normal
from subito import errors


def flex_model(modifier, modifier_inputs=("scores",)):
    inputs, outputs = (
        [helper.make_empty_tensor_value_info(name) for name in names]
        for names in (modifier_inputs, modifier.output)
    )
    score_mod = helper.make_graph([modifier], "score_mod", inputs, outputs)
    node = helper.make_node(
        "FlexAttention", ["q", "k", "k"], ["y"], domain="ai.onnx.preview", score_mod=score_mod
    )
    declared = {
        "q": (np.float32, [1, 4, "queries", 8]),
        "k": (np.float32, [1, 2, "keys", 8]),
        "bias": (np.float32, ["keys"]),
    }
    return make_model(node, declared, ["y"])


def feed_for(queries, keys):
    return {"q": normal(1, 4, queries, 8), "k": normal(1, 2, keys, 8), "bias": normal(keys)}


def test_a_modifier_reads_the_outer_graph_at_any_length(backend):
    session = backend.session(flex_model(helper.make_node("Add", ["scores", "bias"], ["biased"])))
    for lengths in [(3, 5), (1, 6), (7, 1)]:
        feed = feed_for(*lengths)
        k = feed["k"].repeat(2, 1)
        weights = np.exp(feed["q"] @ k.swapaxes(2, 3) / 8**0.5 + feed["bias"])
        expected = weights / weights.sum(3, keepdims=True) @ k
        assert_same(session.run(None, feed)[0], expected, rtol=1e-5, atol=1e-5)
    assert session.counters()["variants_built"] == 0


def test_a_malformed_modifier_is_refused(cpu):
    with pytest.raises(errors.InvalidGraph, match="score_mod needs one input"):
        cpu.session(flex_model(helper.make_node("Neg", ["bias"], ["negated"]), []))
    reduces = flex_model(helper.make_node("ReduceSum", ["scores"], ["total"]))
    with pytest.raises(errors.InvalidArgument, match="modifier's result must have shape"):
        cpu.session(reduces).run(None, feed_for(3, 5))
