"""How to build and run a program for each system."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "build-tools"
EXAMPLE = ROOT / "examples" / "autoencoder.onnx"
COMPILERS = {
    "windows": ["x86_64-w64-mingw32-gcc-posix", "-municode"],
    "aarch64": ["aarch64-linux-gnu-gcc"],
    "manylinux": [TOOLS / "manylinux/bin/x86_64-conda-linux-gnu-gcc"],
}
EMULATORS = {"windows": ["wine"], "aarch64": ["qemu-aarch64"], "manylinux": []}


def run(*command, status=0, cwd=None, timeout=3600, **variables):
    """Returns all that a command prints, and checks its status. Keywords set variables."""
    done = subprocess.run(
        [str(word) for word in command],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        cwd=cwd,
        timeout=timeout,
        input="",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="backslashreplace",
    )
    failures = re.sub(r"(?m)^ok .*\n", "", done.stdout)
    assert done.returncode == status, f"{done.args}\n{failures[-4000:]}"
    return done.stdout


def example_answer():
    """The first element of the example's result, for an input of halves."""
    x = np.full((1, 80, 100), 0.5, np.float32)
    first = onnxruntime.InferenceSession(EXAMPLE).run(None, {"x": x})[0].flat[0]
    return pytest.approx(first, abs=1e-5)


@dataclass(frozen=True)
class Target:
    name: str

    @property
    def build(self):
        return ROOT / f"build-{self.name}"

    @property
    def library(self):
        file = "onnxruntime.dll" if self.name == "windows" else "libonnxruntime.so.1"
        return self.build / "compat" / file

    def program(self, path):
        return path.with_suffix(".exe") if self.name == "windows" else path

    def path(self, path):
        """A path of this machine, as the target's programs name it."""
        return "Z:" + str(path).replace("/", "\\") if self.name == "windows" else str(path)

    def compile(self, *arguments):
        run(*COMPILERS[self.name], *arguments)

    def run(self, program, *arguments, **options):
        words = [self.path(it) if isinstance(it, Path) else it for it in arguments]
        return run(*EMULATORS[self.name], self.program(program), *words, **options)

    def subito(self, *arguments, **options):
        return self.run(self.build / "bin" / "subito", *arguments, **options)
