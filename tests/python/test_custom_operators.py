"""Custom operators, from a library that ONNX Runtime loads too."""

import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import custom_library
import subito
from models import make_model
from one_node import assert_same, normal
from programs import run


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return custom_library.build(tmp_path_factory.mktemp("custom"))


def custom(op, inputs, output="y", **attributes):
    return helper.make_node(op, inputs, [output], op, domain=custom_library.DOMAIN, **attributes)


def open_with(runtime, library, model, provider="CPUExecutionProvider"):
    options = runtime.SessionOptions()
    options.register_custom_ops_library(str(library))
    return runtime.InferenceSession(model.SerializeToString(), options, [provider])


def between_kernels(node, dtype=np.float32, weights=None):
    """`node` reads "a" and gives "b"."""
    nodes = [
        helper.make_node("Add", ["x", "x"], ["a"]),
        node,
        helper.make_node("Neg", ["b"], ["y"]),
    ]
    return make_model(nodes, {"x": (dtype, ["n"])}, {"y": (dtype, ["n"])}, weights)


@pytest.fixture(scope="module")
def expected(library, tmp_path_factory):
    """ONNX Runtime's results. It has a copy of the library, which keeps one table of functions."""
    copy = shutil.copy(library, tmp_path_factory.mktemp("theirs"))
    return lambda model, feed: open_with(onnxruntime, copy, model).run(None, feed)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_cpu_operator_runs_on_the_host(backend, library, expected, dtype):
    model = between_kernels(custom("Stretch", ["a"], "b", factor=3.0, offsets=[1, 4]), dtype)
    session = open_with(subito, library, model, backend.provider)
    for size in (5, 0, 3000):
        feed = {"x": np.arange(size, dtype=dtype)}
        assert_same(session.run(None, feed), expected(model, feed))
    assert session.counters()["host_nodes"] == (3 if backend.name == "cuda" else 0)
    (node,) = [it for it in session.explain()["nodes"] if it["op_type"] == "Stretch"]
    assert (node["role"], node["provider"]) == ("host", "CPUExecutionProvider")
    assert "custom operator" in node["reason"]


def test_the_first_generation_with_strings(backend, library, expected):
    model = make_model(
        custom("Append", ["x"], suffix="é!"), {"x": (object, [2])}, {"y": (object, [2])}
    )
    feed = {"x": np.array(["a", ""], object)}
    (y,) = open_with(subito, library, model, backend.provider).run(None, feed)
    assert y.tolist() == expected(model, feed)[0].tolist() == ["aé!", "é!"]


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_an_output_takes_the_type_of_its_input(backend, library, dtype):
    model = between_kernels(custom("First", ["a"], "b", factor=1.0), dtype)
    session = open_with(subito, library, model, backend.provider)
    assert_same(session.run(None, {"x": np.array([3, 4], dtype)}), [np.array(-6, dtype)])


def test_a_failure_is_that_requests_error(backend, library):
    model = between_kernels(custom("Stretch", ["a"], "b", factor=1.0))
    session = open_with(subito, library, model, backend.provider)

    def request(number):
        try:
            return session.run(None, {"x": np.float32([number])})[0].item()
        except subito.errors.Fail as error:
            return str(error)

    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(request, [1, -1] * 20))
    assert results == [-2, 'Stretch "Stretch": a number is negative'] * 20


def test_what_does_not_fit_the_operator_is_refused(library):
    with pytest.raises(subito.errors.InvalidArgument, match=r'Axpy.*no attribute "factor"'):
        open_with(subito, library, between_kernels(custom("Axpy", ["a", "a"], "b")))
    with pytest.raises(subito.errors.InvalidGraph, match="input 1 is missing"):
        open_with(subito, library, between_kernels(custom("Axpy", ["a"], "b", factor=1.0)))
    model = between_kernels(custom("Stretch", ["a"], "b", factor=1.0), np.float64)
    with pytest.raises(subito.errors.InvalidGraph, match="no inputs of the types float64"):
        open_with(subito, library, model).run(None, {"x": np.ones(1)})


def test_a_bad_library_is_named(tmp_path):
    with pytest.raises(subito.errors.NoSuchFile, match=r"absent\.so.*no such file"):
        subito.SessionOptions().register_custom_ops_library(tmp_path / "absent.so")
    with pytest.raises(subito.errors.InvalidArgument, match="no function RegisterCustomOps"):
        subito.SessionOptions().register_custom_ops_library(subito._core.__file__)


def test_what_a_library_lacks_is_named(tmp_path):
    (tmp_path / "ops.c").write_text("extern int elsewhere; int* needed = &elsewhere;")
    run("cc", "-shared", "-fPIC", tmp_path / "ops.c", "-o", tmp_path / "ops.so")
    with pytest.raises(subito.errors.NoSuchFile, match="undefined symbol: elsewhere"):
        subito.SessionOptions().register_custom_ops_library(tmp_path / "ops.so")


def test_a_pickled_session_loads_its_library_again(library):
    session = open_with(subito, library, between_kernels(custom("Stretch", ["a"], "b", factor=2.0)))
    assert pickle.loads(pickle.dumps(session)).run(None, {"x": np.float32([1])})[0] == -4


def test_only_a_request_calls_a_gpu_kernel(library, mock_gpu, tmp_path):
    (tmp_path / "model.onnx").write_bytes(
        between_kernels(custom("Abort", ["a"], "b", factor=1.0)).SerializeToString()
    )
    program = """import subito, sys
options = subito.SessionOptions()
options.register_custom_ops_library(sys.argv[1])
session = subito.InferenceSession(sys.argv[2], options, ["CUDAExecutionProvider"])
print(*(node["provider"] for node in session.explain()["nodes"]))"""
    done = run(sys.executable, "-c", program, library, tmp_path / "model.onnx", **mock_gpu)
    assert done.stdout.split() == ["CUDAExecutionProvider"] * 3


def test_a_cuda_kernel_works_on_the_sessions_stream(cuda, expected, tmp_path):
    weights = {"w": normal(5000)}
    model = between_kernels(custom("Axpy", ["a", "w"], "b", factor=0.5), weights=weights)
    session = open_with(subito, custom_library.build(tmp_path, for_gpu=True), model, cuda.provider)
    for step in range(20):
        feed = {"x": normal(5000) + step}
        assert_same(session.run(None, feed), expected(model, feed), 1e-6, 1e-6)
    assert session.counters()["host_nodes"] == session.counters()["readbacks"] == 0
    (node,) = [it for it in session.explain()["nodes"] if it["op_type"] == "Axpy"]
    assert node["provider"] == cuda.provider
