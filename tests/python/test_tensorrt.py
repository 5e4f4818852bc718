"""Programs that ask for TensorRT first."""

import sys
import warnings

import numpy as np
import pytest
from onnx import helper

import subito
from models import make_model
from programs import EXAMPLE, run
from subito import errors
from text_models import floats

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
# Small whole numbers, which every precision multiplies and sums exactly.
W = np.round(floats(64, 32, seed=1))
MODEL = make_model(
    [
        helper.make_node("MatMul", ["x:0", "w"], ["product"]),
        helper.make_node("Add", ["product", "b"], ["y"]),
    ],
    {"x:0": (np.float32, ["n", 64]), "b": (np.float32, ["n", 1])},
    {"y": (np.float32, ["n", 32])},
    {"w": W},
).SerializeToString()


def open_session(tensorrt, cuda=None):
    """The session, and the warnings beyond the one that CUDA stands in."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        session = subito.InferenceSession(MODEL, None, [(TENSORRT, tensorrt), (CUDA, cuda or {})])
    told = [str(it.message) for it in caught]
    assert session.get_providers()[0] == CUDA
    x, b = np.round(floats(5, 64)), np.round(floats(5, 1))
    np.testing.assert_array_equal(session.run(None, {"x:0": x, "b": b})[0], x @ W + b)
    return session, [it for it in told if "no TensorRT provider" not in it]


OPENS_TWICE = """
import sys, subito
for _ in range(2):
    session = subito.InferenceSession(sys.argv[1], None, sys.argv[2:])
print(session.get_providers()[0])
"""


def test_one_warning_says_that_cuda_stands_in(mock_gpu):
    done = run(
        sys.executable, "-W", "always", "-c", OPENS_TWICE, EXAMPLE, TENSORRT, CUDA, **mock_gpu
    )
    assert (done.stdout.strip(), done.stderr.count("no TensorRT provider")) == (CUDA, 1)


def test_it_is_never_listed_as_available():
    assert TENSORRT not in subito.get_available_providers()


@pytest.mark.parametrize(
    ("tensorrt", "own", "precision"),
    [
        ({}, {}, "fp32"),
        ({"trt_fp16_enable": True}, {}, "fp16"),
        ({"trt_bf16_enable": "1"}, {}, "bf16"),
        ({"trt_fp16_enable": True}, {"precision": "fp32"}, "fp32"),
        ({"trt_max_workspace_size": 1 << 30, "trt_cuda_graph_enable": True}, {}, "fp32"),
    ],
)
def test_the_precision(cuda, tensorrt, own, precision):
    session, told = open_session(tensorrt, own)
    assert (session.get_provider_options()[CUDA]["precision"], told) == (precision, [])


def test_the_engine_cache_holds_the_kernels(cuda, tmp_path):
    options = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(tmp_path)}
    assert open_session(options)[0].counters()["kernels_compiled"] > 0
    assert open_session(options)[0].counters()["kernels_compiled"] == 0
    assert any(path.is_file() for path in tmp_path.rglob("*"))


@pytest.mark.parametrize(
    ("shapes", "count"),
    [("", 0), ("x:0:8x64", 1), ("x:0:8x64,b:8x1, x:0:300x64, b:300x1,", 2)],
)
def test_profiles_are_tuned(cuda, shapes, count):
    session, told = open_session({"trt_profile_opt_shapes": shapes})
    assert (session.counters()["shapes_tuned"], told) == (count, [])


@pytest.mark.parametrize(
    ("shapes", "message"), [("z:8x64", '"z", which is no input'), ("x:0:8x63", "[8,63]")]
)
def test_a_profile_that_does_not_fit_is_a_warning(cuda, shapes, message):
    _, (told,) = open_session({"trt_profile_opt_shapes": shapes})
    assert message in told


@pytest.mark.parametrize("shapes", ["8x64", "x:8,64", "x:8x", "x:-1x64", ":8"])
def test_a_malformed_profile_is_an_error(shapes):
    with pytest.raises(errors.InvalidArgument, match="trt_profile_opt_shapes has"):
        subito.InferenceSession(MODEL, None, [(TENSORRT, {"trt_profile_opt_shapes": shapes}), CUDA])
