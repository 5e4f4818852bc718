"""Unmodified programs and third-party packages, switched from ONNX Runtime to Subito."""

import importlib.util
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import subito
from programs import EXAMPLE, SUBITO, run

JOBS = Path(__file__).parent / "clients" / "jobs.py"
SENTENCE = "Nobody rewrites an application to try a runtime."

USES_ONNX_RUNTIME = """
import importlib.util, sys
import numpy as np
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
from onnxruntime.transformers.io_binding_helper import TypeHelper

class Subclass(ort.InferenceSession):
    def __init__(self, path, **options):
        super().__init__(path, **options)

session = Subclass(sys.argv[1], providers=["CPUExecutionProvider"])
assert session._providers == ["CPUExecutionProvider"] == list(session._provider_options)
assert session._model_path == sys.argv[1]
assert TypeHelper.get_io_numpy_type_map(session) == {"x": np.float32, "y": np.float32}
assert tuple(map(int, ort.__version__.split("."))) >= (1, 30, 0)
assert importlib.util.find_spec("onnxruntime")
try:
    ort.InferenceSession("absent.onnx")
except NoSuchFile:
    print(ort.get_build_info())
"""


@pytest.mark.parametrize("package_is_on_path", [True, False])
def test_exec_redirects_the_import(package_is_on_path):
    variables = {} if package_is_on_path else {"PYTHONPATH": None}
    done = run(SUBITO, "exec", sys.executable, "-c", USES_ONNX_RUNTIME, EXAMPLE, **variables)
    assert done.stdout.startswith("Subito ")


@pytest.mark.parametrize("late", [False, True])
def test_replace_onnxruntime(late):
    replace = "import subito; subito.replace_onnxruntime(); subito.replace_onnxruntime()"
    program = "import onnxruntime; " * late + replace + USES_ONNX_RUNTIME
    done = run(sys.executable, "-c", program, EXAMPLE)
    assert done.stdout.startswith("Subito ")
    assert ("was imported before" in done.stderr) == late


FINDS_THE_LIBRARY = """
import ctypes, glob, importlib.util
folder = importlib.util.find_spec("onnxruntime").submodule_search_locations[0]
(path,) = glob.glob(folder + "/capi/libonnxruntime.so*")
base = ctypes.CDLL(path).OrtGetApiBase
base.restype = ctypes.POINTER(ctypes.CFUNCTYPE(ctypes.c_char_p))
print(base()[1]().decode())
"""


@pytest.mark.parametrize("first", ["", "import onnxruntime"])
def test_the_package_holds_the_c_library_where_genai_looks(first):
    done = run(SUBITO, "exec", sys.executable, "-c", first + FINDS_THE_LIBRARY)
    assert done.stdout.strip() == subito._core.ORT_VERSION != onnxruntime.__version__


def job(*arguments, on_subito, **variables):
    switch = [SUBITO, "exec", "--"] if on_subito else []
    return json.loads(
        run(*switch, sys.executable, JOBS, *arguments, **variables).stdout.splitlines()[-1]
    )


def on_both(*arguments):
    """A Python job's results on Subito and on ONNX Runtime, with proof of who did the work."""
    ours, theirs = job(*arguments, on_subito=True), job(*arguments, on_subito=False)
    assert ours["counted_runs"] > 0 and not ours["real_module_loaded"]
    assert theirs["counted_runs"] == 0 and theirs["real_module_loaded"]
    return ours["result"], theirs["result"]


def test_rapidocr_reads_an_image(tmp_path):
    from PIL import Image, ImageDraw, ImageFont

    lines = ["Subito reads", "Invoice 2048"]
    image = Image.new("RGB", (480, 200), "white")
    for row, line in enumerate(lines):
        ImageDraw.Draw(image).text((30, 30 + 80 * row), line, "black", ImageFont.load_default(48))
    image.save(tmp_path / "page.png")
    ours, theirs = on_both("read_image", tmp_path / "page.png")
    assert ours == theirs
    assert [text.replace(" ", "") for text, _ in ours] == [line.replace(" ", "") for line in lines]


@pytest.fixture(scope="module")
def speech():
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    hf_hub_download("rhasspy/piper-voices", voice + ".json")
    return on_both("speak", hf_hub_download("rhasspy/piper-voices", voice), SENTENCE)


@pytest.mark.heavy
def test_piper_speaks(speech):
    ours, theirs = map(np.array, speech)
    assert ours.shape == theirs.shape and len(ours) > 22050 and ours.std() > 0.01
    assert np.linalg.norm(ours - theirs) < 1e-3 * np.linalg.norm(theirs)


@pytest.fixture(scope="module")
def recording(speech, tmp_path_factory):
    """The sentence twice, at 16 kHz, with three seconds of silence around each."""
    spoken = np.array(speech[1])
    spoken = np.interp(np.arange(0, len(spoken), 22050 / 16000), np.arange(len(spoken)), spoken)
    silence = np.zeros(3 * 16000)
    path = tmp_path_factory.mktemp("audio") / "recording.npy"
    np.save(path, np.concatenate([silence, spoken, silence, spoken, silence]).astype(np.float32))
    return path


@pytest.mark.heavy
def test_faster_whisper_finds_speech(recording):
    ours, theirs = on_both("find_speech_with_faster_whisper", recording)
    assert ours == theirs and len(ours) == 2


@pytest.mark.heavy
def test_sherpa_finds_speech_through_the_c_api(recording, tmp_path):
    package = Path(importlib.util.find_spec("silero_vad").origin).parent
    arguments = "find_speech_with_sherpa", recording, package / "data" / "silero_vad.onnx"
    trace = {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": tmp_path / "trace"}
    ours = job(*arguments, on_subito=True, **trace)["result"]
    assert ours == job(*arguments, on_subito=False)["result"] and len(ours) == 2
    lines = [line for path in tmp_path.glob("trace.*") for line in path.read_text().splitlines()]
    bindings = [line for line in lines if "`OrtGetApiBase'" in line]
    assert bindings and all("libsubito_ort.so" in line.partition(" to ")[2] for line in bindings)
