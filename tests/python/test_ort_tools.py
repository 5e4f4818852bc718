"""ONNX Runtime's Python tools and onnxruntime-extensions, under `subito exec`."""

import sys

import numpy as np
import pytest

from programs import BUILD, EXAMPLE, SUBITO, run
from test_switching import job, on_both

HAS_THE_NAMES = """
import onnxruntime as ort
import onnxruntime.backend, onnxruntime.datasets, onnxruntime.tools
import onnxruntime.transformers.float16
import numpy as np

arena = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
memory = ort.OrtMemoryInfo("Cpu", arena, 0, ort.OrtMemType.DEFAULT)
ort.create_and_register_allocator(memory, ort.OrtArenaCfg(0, -1, -1, -1))
assert ort.OrtDevice.make("cuda", 1).device_id() == 1
prepared = ort.backend.prepare(ort.datasets.get_example("sigmoid.onnx"), ort.get_device())
assert (prepared.run(np.zeros((3, 4, 5), np.float32))[0] == 0.5).all()
assert prepared._session.counters()["runs"] == 1
assert isinstance(prepared._session.io_binding(), ort.SessionIOBinding)
ort.print_debug_info()
"""


def test_the_tools_and_the_names():
    assert run(SUBITO, "exec", sys.executable, "-c", HAS_THE_NAMES).stdout.startswith("Subito ")


@pytest.mark.parametrize("tool", ["quantization", "transformers.float16", "datasets"])
def test_without_onnx_runtime_the_error_says_so(tool, tmp_path):
    for package in ("numpy", "numpy.libs"):
        (tmp_path / package).symlink_to(f"{np.__path__[0]}/../{package}")
    path = f"{tmp_path}:{BUILD / 'python'}"
    done = run(
        SUBITO,
        "exec",
        sys.executable,
        "-Sc",
        f"import onnxruntime.{tool}",
        status=1,
        PYTHONPATH=path,
    )
    assert (
        "Subito takes from an installed" in done.stderr and "pip install onnxruntime" in done.stderr
    )


def test_static_quantization_calibrates_on_subito(tmp_path):
    (ours, scales), (theirs, their_scales) = on_both("calibrate", EXAMPLE, tmp_path / "model.onnx")
    np.testing.assert_allclose(scales, their_scales, rtol=1e-4)
    assert np.linalg.norm(np.subtract(ours, theirs)) < 0.05 * np.linalg.norm(theirs)


def test_the_block_quantizers_have_their_native_functions():
    ours, theirs = (job("quantize_to_four_bits", on_subito=it) for it in (True, False))
    assert ours["counted_runs"] == 1
    np.testing.assert_allclose(ours["result"], theirs["result"], atol=1e-4)


def test_a_tokenizer_of_onnxruntime_extensions_feeds_a_model():
    (ids, ours), (their_ids, theirs) = on_both("tokenize", "Nobody rewrites it")
    assert ids == their_ids == [2, 5, 6, 7, 1, 3]
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_an_operator_written_in_python():
    assert on_both("call_python", "abc") == (["cba"], ["cba"])
