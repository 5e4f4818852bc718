"""optimum, fastembed and Ultralytics, with ONNX Runtime's tools, on both runtimes."""

import json
import site
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

from programs import BUILD, ROOT, SUBITO, run

pytestmark = pytest.mark.heavy

JOBS = Path(__file__).parent / "clients" / "applications.py"


@pytest.fixture(scope="module")
def python():
    """An environment on top of this one, from which it takes PyTorch and ONNX Runtime."""
    folder = BUILD / "applications"
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    (next(folder.glob("lib/*/site-packages")) / "below.pth").write_text(site.getsitepackages()[0])
    wanted = ROOT / "requirements" / "applications.txt"
    run(folder / "bin/python", "-m", "pip", "install", "--no-compile", "-qr", wanted, timeout=1800)
    return folder / "bin/python"


def job(python, folder, *arguments, switch=()):
    folder.mkdir(exist_ok=True)
    offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": folder}
    done = run(*switch, python, JOBS, *arguments, cwd=folder, timeout=900, **offline)
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture
def on_both(python, tmp_path):
    def results(*arguments):
        ours = job(python, tmp_path / "ours", *arguments, switch=[SUBITO, "exec", "--"])
        theirs = job(python, tmp_path / "theirs", *arguments)
        assert ours["counted_runs"] > 0 and theirs["counted_runs"] == 0
        return ours["result"], theirs["result"]

    return results


@pytest.fixture(scope="module")
def encoder(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    job(python, folder, "export_encoder", folder)
    return folder


def test_optimums_quantizer(on_both, encoder):
    (operators, ours), (their_operators, theirs) = on_both("quantize", encoder)
    assert operators == their_operators and "MatMulInteger" in operators
    # A last digit can move an activation to the next of its 256 levels.
    assert np.linalg.norm(np.subtract(ours, theirs)) < 0.1 * np.linalg.norm(theirs)


def test_optimums_optimizer(on_both, encoder):
    (operators, ours), (_, theirs) = on_both("optimize", encoder)
    assert {"SkipLayerNormalization", "BiasGelu"} <= {*operators}
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_optimums_generate(on_both):
    ours, theirs = on_both("generate")
    assert ours == theirs and len(ours[0]) > 12


def test_fastembed(on_both):
    np.testing.assert_allclose(*on_both("embed_with_fastembed"), atol=1e-5)


def test_ultralytics_exports_in_half_precision(on_both):
    (types, ours), (_, theirs) = on_both("export_a_detector_in_half_precision")
    assert TensorProto.FLOAT16 in types
    np.testing.assert_allclose(ours, theirs, rtol=1e-2, atol=1e-2)
