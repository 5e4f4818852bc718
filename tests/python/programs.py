"""Where the checkout and the build are, and how tests run programs."""

import os
import subprocess
from pathlib import Path

import subito

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples" / "autoencoder.onnx"
BUILD = Path(subito.__file__).resolve().parents[2]
SUBITO = BUILD / "bin" / "subito"
COMPAT = BUILD / "compat"


def run(*command, status=0, cwd=None, timeout=300, **variables):
    """Runs a command and checks its status. Keywords set variables; None removes one."""
    # A test may change the directory, so a relative PYTHONPATH is not passed on.
    environment = os.environ | {"PYTHONPATH": BUILD / "python"} | variables
    done = subprocess.run(
        [str(word) for word in command],
        env={name: str(value) for name, value in environment.items() if value is not None},
        cwd=cwd,
        timeout=timeout,
        capture_output=True,
        text=True,
        errors="backslashreplace",
    )
    assert done.returncode == status, f"{done.args}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done
