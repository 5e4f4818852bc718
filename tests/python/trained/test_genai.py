"""onnxruntime-genai, unchanged, on SmolLM2-135M-Instruct as its own builder makes it."""

import json
import sys

import pytest
import store

from programs import COMPAT, ROOT, SUBITO, run

pytestmark = pytest.mark.heavy


def generate(name, *launcher):
    script = ROOT / "bench" / "genai.py"
    return json.loads(
        run(*launcher, sys.executable, script, store.path(name), "--tokens", 40).stdout
    )


def on_subito(name):
    result = generate(name, SUBITO, "exec", "--")
    assert result["library"] == str(COMPAT / "libonnxruntime.so")
    return result


def test_float32_gives_the_text_of_onnx_runtime():
    assert on_subito("smollm2_fp32")["text"] == generate("smollm2_fp32")["text"]


def test_the_default_int4_build_answers():
    # Activations are rounded to bytes, so later tokens may go another way.
    ours, theirs = on_subito("smollm2_int4"), generate("smollm2_int4")
    assert "Paris" in ours["text"]
    assert ours["tokens"][:6] == theirs["tokens"][:6]
