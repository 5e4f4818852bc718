"""A NonMaxSuppression stops at the rows that the model reads."""

import re

import numpy as np
import onnx
import pytest

from peer import OnnxRuntime
from programs import SUBITO, run
from text_models import assert_runs, floats, ints, parse

SELECT = """rows = NonMaxSuppression(boxes, scores, all, half)
  column = Gather<axis = 1>(rows, two)  kept = Squeeze(column, one)"""
BRANCH = f"""found = If(p) <then_branch = a () => (none) {{ none = Identity(two) }},
  else_branch = b () => (kept) {{ {SELECT} }}>"""
#: Each with the limit that it leaves.
MODELS = {
    "first rows": (f"{SELECT} y = Slice(kept, zero, five)", 5),
    "out of a branch": (f"{BRANCH} y = Slice(found, zero, five, zero, one)", 5),
    "the longer of two": (
        f"{SELECT} a = Slice(kept, zero, two)  b = Slice(kept, zero, five)"
        "  y = Concat<axis = 0>(a, b)",
        5,
    ),
    "later rows": (f"{SELECT} y = Slice(kept, two, five)", None),
    "all but the last": (f"{SELECT} y = Slice(kept, zero, last)", None),
    "first columns": (f"{SELECT} y = Slice(rows, zero, two, one)", None),
    "one row": (f"{SELECT} a = Gather(rows, five)  y = Slice(a, zero, two)", None),
    "their count too": (
        f"{BRANCH} a = Slice(found, zero, five)  n = Shape(found)  y = Add(a, n)",
        None,
    ),
}


def model(name):
    numbers = {"zero": 0, "one": 1, "two": 2, "five": 5, "last": -1, "all": 2**63 - 1}
    weights = {key: ints([value]) for key, value in numbers.items()}
    header = "g (float[2, n, 4] boxes, float[2, 3, n] scores, bool p) => (int64[] y)"
    return parse(f"{header} {{ {MODELS[name][0]} }}", half=np.float32([0.5]), **weights)


@pytest.mark.parametrize("name", MODELS)
def test_the_rows_are_the_same(backend, name):
    ours, theirs = backend.session(model(name)), OnnxRuntime.session(model(name))
    for count in (2, 300):
        feed = {"boxes": floats(2, count, 4), "scores": floats(2, 3, count), "p": np.array(False)}
        assert_runs(ours, feed, *theirs.run(None, feed))


@pytest.mark.parametrize("name", MODELS)
def test_the_kernel_has_room_for_no_more(name, tmp_path):
    onnx.save(model(name), tmp_path / "model.onnx")
    command = SUBITO, "explain", "--device=cpu", tmp_path / "model.onnx"
    schedule = run(*command, SUBITO_DUMP="schedule").stderr
    (room,) = set(re.findall(r"^nms.* -> b\d+\[2,3,(.*?)\]@", schedule, re.MULTILINE))
    limit = MODELS[name][1]
    assert re.fullmatch(rf"min\(s\d,{limit}\)" if limit else r"s\d", room)
