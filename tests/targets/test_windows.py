"""Windows, under wine."""

import importlib.util
import json
import os
import re
import shutil
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest

import stand_in_driver
from targets import EXAMPLE, TOOLS, example_answer, run

PYTHON = TOOLS / "windows-python3.12"
PACKAGES = PYTHON / "Lib/site-packages"
SYSTEM_DLLS = {"advapi32", "cfgmgr32", "kernel32", "msvcrt", "ntdll", "setupapi"}
# Wine's own lacks functions that NumPy calls.
MICROSOFTS_RUNTIME = {"WINEDLLOVERRIDES": os.environ.get("WINEDLLOVERRIDES", "") + ";ucrtbase=n,b"}


def test_the_library_has_orts_ordinals_and_needs_only_the_systems_dlls(target):
    headers = run("x86_64-w64-mingw32-objdump", "-p", target.library)
    assert re.search(r"Ordinal Base\s+1\n", headers)
    exported = re.findall(r"\[ +(\d+)\] (\w+)\n", headers.partition("[Ordinal/Name Pointer]")[2])
    assert exported[:2] == [
        ("0", "OrtGetApiBase"),
        ("1", "OrtSessionOptionsAppendExecutionProvider_CPU"),
    ]
    assert {it.lower() for it in re.findall(r"DLL Name: (.*)\.dll", headers)} <= SYSTEM_DLLS


@pytest.fixture
def site(target, folder):
    """The wheel, installed in a folder with an awkward name."""
    (wheel,) = (target.build / "wheel").glob("*-cp312-abi3-win_amd64.whl")
    options = "--no-deps", "--no-index", "--python-version=3.12", "--platform=win_amd64"
    run(sys.executable, "-m", "pip", "install", *options, "--target", folder / "site", wheel)
    return folder / "site"


def python(target, site, *arguments, **options):
    variables = {"PYTHONPATH": target.path(site), "PYTHONUTF8": 1} | MICROSOFTS_RUNTIME
    return target.run(PYTHON / "python", *arguments, timeout=300, **variables, **options)


RUN_HALVES = """import sys, numpy, {0}
session = {0}.InferenceSession(sys.argv[1])
print(session.run(None, {{"x": numpy.full((1, 80, 100), 0.5, "float32")}})[0].flat[0])"""


def test_the_wheel_runs_a_model_from_any_path(target, site, folder):
    model = Path(shutil.copy(EXAMPLE, folder / "réseau 一.onnx"))
    assert float(python(target, site, "-c", RUN_HALVES.format("subito"), model)) == example_answer()
    assert "output y" in python(target, site, "-m", "subito", "run", model)
    python(target, site, "-m", "subito", "run", "missing.onnx", status=1)
    switched = "exec", "--", PYTHON / "python.exe", "-c", RUN_HALVES.format("onnxruntime"), model
    assert float(python(target, site, "-m", "subito", *switched)) == example_answer()


def test_exec_passes_on_arguments_and_the_status(target):
    words = ["", "two words", 'a "quote"', "end\\", "both \\", '\\"', "é 模"]
    program = "import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(7)"
    printed = target.subito("exec", "--", PYTHON / "python.exe", "-c", program, *words, status=7)
    assert json.loads(printed) == words
    assert "cannot run" in target.subito("exec", "--", "no-such-program", status=127)


def test_an_output_is_saved_under_a_name_that_windows_allows(target, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[2] x) => (float[2] y) { y = Neg(x) }""")
    model.graph.output[0].name = model.graph.node[0].output[0] = "é:0"
    onnx.save(model, tmp_path / "model.onnx")
    target.subito("run", tmp_path / "model.onnx", "--output", tmp_path)
    assert np.load(tmp_path / "é_0.npy").shape == (2,)


def save_speech(path):
    """A sentence twice, at 16 kHz, with two seconds of silence around each."""
    run("espeak-ng", "-w", path, "The quick brown fox jumps over the lazy dog")
    with wave.open(str(path)) as file:
        spoken = np.frombuffer(file.readframes(file.getnframes()), np.int16)
        times = np.arange(0, len(spoken), file.getframerate() / 16000)
    spoken = np.interp(times, np.arange(len(spoken)), spoken)
    silence = np.zeros(2 * 16000)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.concatenate([silence, spoken] * 2 + [silence]).astype(np.int16))


def test_sherpa_built_by_msvc_finds_speech(target, tmp_path):
    save_speech(tmp_path / "speech.wav")
    model = Path(importlib.util.find_spec("silero_vad").origin).parent / "data/silero_vad.onnx"
    program = Path(shutil.copy(PACKAGES / "Scripts/sherpa-onnx-vad.exe", tmp_path))

    def find_speech(library):
        """The spans, and whether Subito compiled the model."""
        shutil.copy(library, tmp_path)
        arguments = f"--silero-vad-model={target.path(model)}", "speech.wav", "kept.wav"
        printed = target.run(program, *arguments, cwd=tmp_path, timeout=300)
        dump = target.run(program, *arguments, cwd=tmp_path, timeout=300, SUBITO_DUMP="graph")
        return re.findall(r"^([\d.]+) -- ([\d.]+)$", printed, re.M), "= conv" in dump

    spans, is_ours = find_speech(PACKAGES / "sherpa_onnx/lib/onnxruntime.dll")
    assert len(spans) == 2 and not is_ours
    assert find_speech(target.library) == (spans, True)


def test_without_a_driver_cuda_is_an_error_that_names_the_cause(target):
    printed = target.subito("run", EXAMPLE, "--device=cuda", status=1)
    assert "the NVIDIA driver (nvcuda.dll), version 525 or later, was not found" in printed
    assert "nvidia.com/drivers" in printed and "sudo" not in target.subito("doctor", status=1)


@pytest.fixture
def driver(target, tmp_path):
    """A stand-in, where the real one lies."""
    stand_in_driver.build(target, tmp_path / "nvcuda.dll")
    installed = Path(os.environ["WINEPREFIX"]) / "drive_c/windows/system32/nvcuda.dll"
    yield Path(shutil.move(tmp_path / "nvcuda.dll", installed))
    installed.unlink(missing_ok=True)


def test_a_cuda_session_compiles_its_kernels_with_the_toolkits_nvrtc(target, driver, tmp_path):
    (cache,) = Path(os.environ["WINEPREFIX"]).glob("drive_c/users/*/AppData/Local")
    shutil.rmtree(cache / "subito", ignore_errors=True)
    toolkit = tmp_path / "CUDA é"
    (toolkit / "bin").mkdir(parents=True)
    (toolkit / "bin/x64").symlink_to(TOOLS / "windows-nvrtc/nvidia/cu13/bin/x86_64")
    variables = {"WINEPATH": "", "CUDA_PATH": target.path(toolkit)}
    stand_in_driver.assert_compiles(target, tmp_path, 89, **variables)
    assert any(b"\x7fELF" in it.read_bytes() for it in (cache / "subito").glob("*/*"))


@pytest.mark.parametrize("place", ["nvidia/cu13/bin/x86_64", "torch/lib"])
def test_the_wheel_finds_nvrtc_in_other_packages(target, driver, site, folder, place):
    (site / place).parent.mkdir(parents=True)
    (site / place).symlink_to(TOOLS / "windows-nvrtc/nvidia/cu13/bin/x86_64")
    program = "import subito, sys; subito.InferenceSession(sys.argv[1], None, sys.argv[2:])"
    arguments = "-c", program, stand_in_driver.save_model(folder), "CUDAExecutionProvider"
    variables = {"WINEPATH": "", "SUBITO_CACHE_DIR": target.path(folder), "STAND_IN_ARCH": 86}
    assert "a cubin for sm_86" in python(target, site, *arguments, **variables)


def test_no_library_comes_from_the_current_folder(target, driver, tmp_path):
    nvrtc = TOOLS / "windows-nvrtc/nvidia/cu13/bin/x86_64"
    arguments = "run", EXAMPLE, "--device=cuda"
    options = {"status": 1, "WINEPATH": ".", "CUDA_PATH": ".", "STAND_IN_ARCH": 89}
    assert "nvrtc64_130_0.dll and nvrtc64_120_0.dll were not found" in target.subito(
        *arguments, cwd=nvrtc, **options
    )
    shutil.move(driver, tmp_path)
    assert "(nvcuda.dll)" in target.subito(*arguments, cwd=tmp_path, **options)
