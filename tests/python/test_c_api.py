"""libonnxruntime.so.1, against ONNX Runtime's own headers and libraries."""

import ctypes
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from c_api import SLOTS, Api
from models import make_model
from programs import BUILD, COMPAT, EXAMPLE, ROOT, SUBITO, run

RELEASES = ["1.15.1", "1.24.2"]
# Holds each release, its client and what that prints. The last two are enough.
CACHE = Path(os.environ.get("SUBITO_TEST_ORT_DIR", BUILD / "onnxruntime")).resolve()


def installed(release):
    """The prefix of conda-forge's CPU build of a release."""
    prefix = CACHE / release
    if not (prefix / "lib" / "libonnxruntime.so").exists():
        conda = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
        if conda is None:
            pytest.skip("ONNX Runtime's headers come from conda-forge: install micromamba")
        package = f"onnxruntime-cpp={release}=*cpu*"
        run(
            conda,
            "create",
            "-qy",
            "-p",
            prefix,
            "--override-channels",
            "-c",
            "conda-forge",
            package,
        )
    return prefix


def headers(release):
    return f"-isystem{installed(release)}/include/onnxruntime/core/session"


@pytest.fixture(scope="module")
def model_paths(tmp_path_factory):
    def floats(name):
        return helper.make_tensor_sequence_value_info(name, TensorProto.FLOAT, None)

    def strings(name):
        return helper.make_tensor_value_info(name, TensorProto.STRING, ["count"])

    model = make_model(
        [
            helper.make_node("Identity", ["text"], ["same_text"]),
            helper.make_node("SequenceInsert", ["items", "extra"], ["more_items"]),
        ],
        [
            strings("text"),
            floats("items"),
            helper.make_tensor_value_info("extra", TensorProto.FLOAT, [1]),
        ],
        [strings("same_text"), floats("more_items")],
        {"extra": np.float32([7])},
        opset=17,
        producer_name="a producer",
        domain="a domain",
        doc_string="a description",
        model_version=3,
    )
    helper.set_model_props(model, {"labels": "cat,dog"})
    path = tmp_path_factory.mktemp("models") / "mixed.onnx"
    onnx.save(model, path)
    return EXAMPLE, path


@pytest.fixture(scope="module", params=RELEASES)
def client(request, model_paths, tmp_path_factory):
    """A program linked with the real library through an RPATH, and what it prints on that."""
    source = ROOT / "tests" / "ort" / "client.cpp"
    program = CACHE / f"client-{request.param}"
    printed = CACHE / f"client-{request.param}.txt"
    if (CACHE / request.param).exists() or not printed.exists():
        lib = installed(request.param) / "lib"
        linking = [f"-L{lib}", "-lonnxruntime", f"-Wl,-z,now,--disable-new-dtags,-rpath,{lib}"]
        run("c++", "-std=c++17", headers(request.param), source, "-o", program, *linking, "-ldl")
        done = run(program, *model_paths, cwd=tmp_path_factory.mktemp("real"))
        assert "Subito" not in done.stderr
        printed.write_text(done.stdout)
    return program, printed.read_text()


def assert_same_report(actual, expected, tolerance=2e-5):
    for got, wanted in zip(actual.splitlines(), expected.splitlines(), strict=True):
        if wanted.startswith("values"):
            numbers = [np.float64(line.split()[1:]) for line in (got, wanted)]
            np.testing.assert_allclose(*numbers, atol=tolerance)
        else:
            assert got == wanted


def test_exec_beats_an_rpath(client, model_paths, tmp_path):
    program, expected = client
    done = run(SUBITO, "exec", "--", program, *model_paths, cwd=tmp_path)
    assert_same_report(done.stdout, expected)
    assert "library: Subito" in done.stderr
    assert "log client: Subito runs the model on cpu" in done.stderr
    (trace,) = tmp_path.glob("trace_*.json")
    assert "layer0_kernel_time" in {event["name"] for event in json.loads(trace.read_text())}


def swapped(program, *arguments, **options):
    """Runs a program as if the real library had been replaced by ours."""
    loader = re.search(r"interpreter: (.*)]", run("readelf", "-l", program).stdout)[1]
    path = os.pathsep.join(filter(None, [str(COMPAT), os.environ.get("LD_LIBRARY_PATH")]))
    return run(loader, "--inhibit-rpath", "", program, *arguments, LD_LIBRARY_PATH=path, **options)


def test_only_the_library_is_swapped(client, model_paths, tmp_path):
    program, expected = client
    done = swapped(program, *model_paths, cwd=tmp_path)
    assert_same_report(done.stdout, expected)
    assert "library: Subito" in done.stderr
    assert "version" not in done.stderr  # The loader's complaints about symbol versions.


WAYS = ["cuda-function", "cuda-v1", "cuda-v2", "tensorrt"]


@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_ask_for_the_gpu(cuda, client, model_paths, way, tmp_path):
    program, expected = client
    done = swapped(program, *model_paths, way, cwd=tmp_path)
    # Only the V2 keys can turn TF32 off, and one result has been through the model three times.
    assert_same_report(done.stdout, expected, 2e-5 if way == "cuda-v2" else 1e-2)
    assert "runs the model on cuda:0" in done.stderr
    assert "runs the model on cpu" not in done.stderr
    assert "bound in Cuda" in done.stderr
    assert done.stderr.count("no TensorRT provider") == (way == "tensorrt")


@pytest.mark.parametrize("way", WAYS)
def test_asking_for_a_missing_gpu_is_an_error(client, model_paths, way):
    done = swapped(client[0], *model_paths, way, status=1, CUDA_VISIBLE_DEVICES="")
    assert "failed with code 11: CUDA is not usable" in done.stderr


def test_slots_and_signatures_are_those_of_the_real_header(tmp_path):
    sources = sorted((ROOT / "src" / "ort" / "c_api").glob("*.cpp"))
    # table.cpp gives OrtGetApiBase a type of its own, and defines no slot.
    together = tmp_path / "together.cpp"
    together.write_text("".join(f'#include "{s}"\n' for s in sources if s.name != "table.cpp"))
    check = ["c++", "-std=c++20", "-fsyntax-only", headers(RELEASES[-1]), '-DSUBITO_VERSION=""']
    includes = [f"-I{ROOT}/src", f"-I{ROOT}/include"]
    run(*check, f"-I{ROOT}/tests/ort/real_abi", *includes, together)
    run(*check, *includes, ROOT / "tests" / "ort" / "layouts.cpp")


@pytest.fixture(scope="module")
def api():
    return Api(40)


def test_what_is_missing_says_so(api):
    assert api.error("CreateLoraAdapter") == (9, "Subito does not implement CreateLoraAdapter")
    assert api.error(len(SLOTS) + 50)[0] == 9
    assert api.call("GetTrainingApi") is None


def test_versions(api):
    assert re.fullmatch(r"1\.\d+\.\d+", api.version)
    assert ctypes.string_at(api.call("GetBuildInfoString")).startswith(b"Subito ")


def test_releasing_null_is_harmless(api):
    for slot in SLOTS:
        if slot.startswith("Release"):
            api.call(slot, None, 0)
    assert api.make("CreateSessionOptions")


def test_there_is_one_environment(api):
    first, second = (api.make("CreateEnv", 2, b"id") for _ in range(2))
    assert first == second
    api.call("ReleaseEnv", first)
    api.call("ReleaseEnv", second)


def test_cuda_options_are_checked_and_listed(api):
    def update(key, value):
        keys, values = (ctypes.c_char_p * 1)(key), (ctypes.c_char_p * 1)(value)
        return "UpdateCUDAProviderOptions", options, keys, values, 1

    options = api.make("CreateCUDAProviderOptions")
    assert api.call(*update(b"gpu_mem_limit", b"1024")) is None
    code, message = api.error(*update(b"use_tf32", b"maybe"))
    assert code == 2 and 'use_tf32 is "maybe"' in message
    api.call("UpdateCUDAProviderOptionsWithValue", options, b"user_compute_stream", 4096)
    assert api.make("GetCUDAProviderOptionsByName", options, b"user_compute_stream") == 4096
    allocator = api.make("GetAllocatorWithDefaultOptions")
    text = ctypes.string_at(api.make("GetCUDAProviderOptionsAsString", options, allocator))
    assert {b"gpu_mem_limit=1024", b"use_tf32=1", b"has_user_compute_stream=1"} <= {
        *text.split(b";")
    }


def test_tensorrt_alone_is_an_error(api):
    options = api.make("CreateSessionOptions")
    tensorrt = api.make("CreateTensorRTProviderOptions")
    assert api.call("SessionOptionsAppendExecutionProvider_TensorRT_V2", options, tensorrt) is None
    code, message = api.error("CreateSession", None, bytes(EXAMPLE), options, None)
    assert code == 11 and "no TensorRT provider" in message


def test_the_verbose_log_places_the_nodes(api, capfd):
    options = api.make("CreateSessionOptions")
    assert api.call("SetSessionLogSeverityLevel", options, 0) is None
    api.call("ReleaseSession", api.make("CreateSession", None, bytes(EXAMPLE), options))
    assert capfd.readouterr().err.splitlines()[-2:] == [
        "subito: Node placements",
        "subito:  All nodes placed on [CPUExecutionProvider]. Number of nodes: 10",
    ]


def test_only_the_entry_points_are_exported():
    listing = run("nm", "-D", "--defined-only", COMPAT / "libonnxruntime.so.1").stdout
    exported = {line.split()[-1] for line in listing.splitlines() if " A " not in line}
    append = "OrtSessionOptionsAppendExecutionProvider_"
    assert exported == {"OrtGetApiBase", append + "CPU", append + "CUDA", append + "Tensorrt"}
